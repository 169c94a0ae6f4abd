# Tokenized documents of any length. The reader packs them into windows.
sources: {format: jsonl, paths: data/tokens.jsonl}
features:
  ids: {type: int64, shape: [null], min: 1, max: 99}
