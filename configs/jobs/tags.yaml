# Photos listed in a CSV, each with any number of tags and with its split.
sources: {format: csv, paths: data/tags.csv}
features:
  photo: {type: image, resize: [32, 32]}
  tags:  {type: label, shape: [null], separator: "|"}
split_from: split
