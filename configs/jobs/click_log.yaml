# Headerless TSV: a label, 13 counters and 26 categories. Every feature is a number, so a whole batch can go to the GPU.
sources:
  format: csv
  paths: data/day_0.tsv
  columns: [label, i1, i2, i3, i4, i5, i6, i7, i8, i9, i10, i11, i12, i13,
            c1, c2, c3, c4, c5, c6, c7, c8, c9, c10, c11, c12, c13,
            c14, c15, c16, c17, c18, c19, c20, c21, c22, c23, c24, c25, c26]
transform: click_log:add_activity
features:
  label:      {type: int64, min: 0, max: 1}
  counters:   {type: float32, column: i1..i13, shape: [13], default: 0}
  categories: {type: string, column: c1..c26, shape: [26], default: "", hash_buckets: 10000}
  activity:   {type: float32, default: 0}
