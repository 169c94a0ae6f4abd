# A corpus for pretraining: no short pages, no copies, and none of a benchmark's questions.
sources:
  - {format: jsonl, paths: data/corpus/*.jsonl, split: train}
  - {format: jsonl, paths: data/problems.jsonl, split: test}
features:
  text:     {type: string, optional: true, store: false}
  question: {type: string, optional: true, store: false}
  ids:
    type: tokens
    sql: coalesce(text, question)
    default: ""                       # so that `where` drops an empty page
    tokenizer: data/tokenizer.json    # or hf:openai-community/gpt2
    eos: <|endoftext|>
  wording:    # The same for texts that differ only in case, spaces and punctuation.
    type: string
    sql: md5(regexp_replace(lower(ids), '[^\pL\pM\pN]+', '', 'g'))
    store: false
where: _split = 'test' or length(ids) >= 20
dedupe: {by: wording, prefer: test}
checks: {max_overlap: {by: wording, share: 0}}
