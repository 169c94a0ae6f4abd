# A record for each query, with its documents' features and grades.
sources: {format: libsvm, paths: data/queries.txt, width: 4}
features:
  qid:   int64
  label: float32
  dense: {type: float32, shape: [4], scale: standard}
group: {by: qid}
splits: {train: 0.8, test: 0.2}
