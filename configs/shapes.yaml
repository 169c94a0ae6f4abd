# A folder of images for each class. The classes are the folders' names.
name: shapes
sources:
  - {format: images, paths: data/shapes}
features:
  image: {type: image, resize: [32, 32]}
  label: {type: label}
  path:  {type: string}
key: path
output: ../out/shapes
