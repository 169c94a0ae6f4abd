# A corpus for pretraining, from three sources: no short pages, no copies, and none of a benchmark's questions.
sources:
  - {name: web,   format: jsonl, paths: data/corpus/web.jsonl}
  - {name: code,  format: jsonl, paths: data/corpus/code.jsonl, rename: {content: text}}
  - {name: books, format: text,  paths: data/corpus/books.txt}
features:
  ids:
    type: tokens
    column: text
    default: ""                       # so that `where` drops an empty page
    tokenizer: data/tokenizer.json    # or hf:openai-community/gpt2
    eos: <|endoftext|>
  corpus: {type: label, column: _source}
where: {long_enough: length(ids) >= 20, no_filler: "ids not ilike '%lorem ipsum%'"}
exclude:
  problems: {format: jsonl, paths: data/problems.jsonl, column: question, from: ids, words: 6}
dedupe: {by: ids, near: 0.8}
