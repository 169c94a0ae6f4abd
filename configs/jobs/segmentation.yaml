# Each image is paired with the mask of the same name.
sources: {format: images, paths: data/photos}
features:
  image: {type: image}
  mask:  {type: mask, path: "data/masks/{stem}.png"}
