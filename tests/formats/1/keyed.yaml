sources: {format: csv, paths: data.csv}
features:
  id: int64
  name: {type: string, optional: true}
  bucket: {type: string, column: pet, hash_buckets: 100}
  score: {type: float32, default: -1}
  ok: bool
  pet: label
  when: timestamp
  ids: {type: int64, shape: [null, 2]}
  pair: {type: raw, dtype: uint8, shape: [2]}
  photo: image
key: id
splits: {train: 0.7, test: 0.3}
seed: 7
shard_size: 2500
max_rejects: 1
reuse: false
output: keyed
