sources: [{format: images, paths: photos}]
features:
  image: image
  label: label
