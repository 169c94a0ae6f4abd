"""Features whose values are files: images, masks, and `bytes` with a `path`."""
