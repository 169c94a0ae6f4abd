sources: [{format: text, paths: digits.txt, pattern: "{sample}/{label}"}]
features:
  sample: {type: int64, shape: [5]}
  label: {type: int64}
