# Clicks with each user's history. A sale counts in that history only from when it was made.
sources: {format: csv, paths: data/views.csv}
features:
  ts:      timestamp
  sold_at: {type: timestamp, optional: true, store: false}
  user:    {type: string, store: false}
  item:    {type: int64, vocabulary: true}
  clicked: bool
  recent:  {type: int64, shape: [null], sql: list(item), past: {by: user, where: clicked, last: 50}, fit_with: item}
  sales:   {type: float32, sql: count(*), past: {by: user, within: 7d, known_at: sold_at}, scale: standard}
  returns: {type: bool, sql: count(*) > 0, future: {by: user, within: 1d}}
time: ts
qualify: ts >= '2026-03-08'    # The first week serves only as history.
split_where: {validation: ts >= '2026-03-18'}
