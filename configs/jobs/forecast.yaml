# For each station and hour, the 96 readings before and the 24 after.
sources: {format: csv, paths: data/readings.csv}
features:
  ts:      timestamp
  station: label
  load:    {type: float32, scale: standard}
  before:  {type: float32, shape: [96], sql: list(load), past: {by: station, last: 96}, fit_with: load}
  after:   {type: float32, shape: [24], sql: list(load), future: {by: station, first: 24}, fit_with: load}
  seen:    {type: int64, sql: count(*), past: {by: station, within: 96h}, store: false}
time: ts
qualify: seen = 96    # Only windows with no gap in their past.
split_where: {test: ts >= '2026-03-08'}
