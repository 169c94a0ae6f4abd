# A folder for each class, with the feature names that TensorFlow's ImageNet code expects.
sources: {format: images, paths: data/imagenet/train}
features:
  image/encoded:     {type: image, column: image, encoding: jpeg}
  image/height:      {type: int64, column: image/encoded.height}
  image/width:       {type: int64, column: image/encoded.width}
  image/filename:    {type: string, column: path}
  image/class/label: {type: label, column: label, classes_file: data/imagenet/synsets.txt, first_id: 1}
