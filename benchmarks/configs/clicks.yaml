sources: [{format: csv, paths: clicks.csv}]
features:
  label: int64
  i0: {type: int64, default: 0}
  i1: {type: int64, default: 0}
  i2: {type: int64, default: 0}
  i3: {type: int64, default: 0}
  i4: {type: int64, default: 0}
  i5: {type: int64, default: 0}
  i6: {type: int64, default: 0}
  i7: {type: int64, default: 0}
  i8: {type: int64, default: 0}
  i9: {type: int64, default: 0}
  i10: {type: int64, default: 0}
  i11: {type: int64, default: 0}
  i12: {type: int64, default: 0}
  c0: string
  c1: string
  c2: string
  c3: string
  c4: string
  c5: string
  c6: string
  c7: string
  c8: string
  c9: string
  c10: string
  c11: string
  c12: string
  c13: string
  c14: string
  c15: string
  c16: string
  c17: string
  c18: string
  c19: string
  c20: string
  c21: string
  c22: string
  c23: string
  c24: string
  c25: string
