name: orders
sources: {format: csv, paths: "days/*.csv"}
lookups:
  shops: {format: csv, paths: shops.csv, key: shop}
transform: prepare:add_initial
watch: []
features:
  id:       int64
  user:     {type: string, vocabulary: true}
  initial:  {type: string, hash_buckets: 100}
  size:     {type: label, classes: [small, large]}
  price:    {type: float32, missing: [-200], fill: median, scale: standard}
  discount: {type: float32, scale: standard}
  views:    int64
  rate:     {type: float32, sql: id / views, default: 0}
  ts:       timestamp
  hour:     {type: int64, sql: "hour(ts AT TIME ZONE 'Asia/Tokyo')"}
  sent:     {type: timestamp, format: epoch}
  items:    {type: string, shape: [null]}
  rent:     {type: int64, column: shops.rent, default: -1}
  ids:      {type: tokens, column: answer, prompt: "{user}?", tokenizer: tokenizer.json}
split_by: id
splits: {train: 0.8, test: 0.2}
output: out
