sources: {format: csv, paths: data.csv}
features:
  id: int64
  pet: label
splits: {train: 0.7, test: 0.3}
shards: 2
max_rejects: 1
output: plain
