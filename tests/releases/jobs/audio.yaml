# Labelled clips, listed in a CSV. Each file is stored as it is.
sources: {format: csv, paths: data/clips.csv}
features:
  wav:   {type: bytes, path: "data/clips/{clip}.wav"}
  label: {type: label}
