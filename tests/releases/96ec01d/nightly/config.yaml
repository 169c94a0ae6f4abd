name: visits
sources: {format: csv, paths: "days/*.csv"}
features:
  id: int64
  pet: label
  when: timestamp
  tokens: {type: int64, shape: [null]}
key: id
splits: {train: 0.8, test: 0.2}
shards: 2
max_rejects: 2
keep: 2
output: out
