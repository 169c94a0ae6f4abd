# Raw daily logs to a nightly dataset: the last week's events, with yesterday held out.
sources: {format: jsonl, paths: "data/logs/{date}.jsonl.gz", days: [-7, -1]}
lookups:
  items: {format: csv, paths: data/items.csv, key: item_id, column: item}
features:
  event: {type: string, store: false}
  time: {type: timestamp, format: iso, store: false}
  agent: {type: string, store: false}
  price: {type: float32, column: items.price, optional: true, store: false}
  user: {type: string, hash_buckets: 1000}
  category: {type: label, column: items.category, default: unknown}
  hour: {type: int64, sql: hour(time)}
  log_price: {type: float32, sql: ln(1 + price), default: 0}
  clicked: bool
key: event
where: agent not ilike '%bot%'
dedupe: {by: event, keep: last}    # An event is logged again when its click arrives.
split_where:
  test: time >= _date - INTERVAL 1 DAY
checks:
  class_share: {clicked: {true: [5%, 60%]}}
  min_records: {test: 10}
