# A table with a key, gaps, vectors and two splits. Its rows are synthetic.
name: clicks
sources:
  - format: csv
    paths: data/clicks.csv
features:
  id:      {type: int64}
  user:    {type: string, column: User ID}
  age:     {type: int64, min: 0, max: 130, optional: true}
  price:   {type: float32, default: 0}
  clicked: {type: label, classes: [no, yes]}
  history: {type: int64, shape: [null]}
key: id
splits: {train: 0.9, validation: 0.1}
split_by: user          # No user is in both splits.
output: ../out/clicks
