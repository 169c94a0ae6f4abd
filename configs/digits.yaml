# Lines such as `5 6 8 6 1/1`: five digits, then a label.
name: digits
sources:
  - {format: text, paths: data/digits.txt, pattern: "{sample}/{label}"}
features:
  sample: {type: int64, shape: [5], min: 0, max: 9}
  label:  {type: int64, min: 0, max: 1}
shards: 2
compression: gzip
output: ../out/digits
