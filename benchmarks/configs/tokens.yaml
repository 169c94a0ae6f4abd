sources: [{format: jsonl, paths: tokens.jsonl}]
features:
  ids: {type: int64, shape: [null]}
  label: int64
