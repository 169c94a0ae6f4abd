# Chats of several turns. The tokenizer's folder has the chat template.
sources: {format: jsonl, paths: data/chats.jsonl}
features:
  ids:
    type: tokens
    chat: messages
    tokenizer: data    # or hf:HuggingFaceTB/SmolLM2-135M-Instruct
    max_length: 256
    too_long: drop
