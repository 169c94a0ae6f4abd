# A CSV with a column for each pixel. `shardmill init` proposes this feature.
sources: {format: csv, paths: data/pixels.csv}
features:
  image: {type: raw, dtype: uint8, shape: [28, 28], column: pixel0..pixel783}
  label: {type: int64, min: 0, max: 9}
