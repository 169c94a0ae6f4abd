# Pairs of a better and a worse answer to one prompt.
sources: {format: jsonl, paths: data/preferences.jsonl}
features:
  chosen:   {type: tokens, chat: [prompt, chosen],   train_on: last, tokenizer: data}
  rejected: {type: tokens, chat: [prompt, rejected], train_on: last, tokenizer: data}
