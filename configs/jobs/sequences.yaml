# A record for each user, with the last two items held out.
sources: {format: csv, paths: data/views.csv}
features:
  ts:   {type: timestamp, store: false}
  user: string
  item: {type: int64, vocabulary: true}
time: ts
min_rows: {item: 5, user: 5}
split_last: {by: user, rows: {validation: 1, test: 1}}
group: {by: user, last: 200}
