"""Validated, globally shuffled, reproducible TFRecord shards, and a reader that needs no TensorFlow."""

import lazy_loader

__version__ = "0.2.0"

# __init__.pyi lists the public names. Each is imported on first use, so that the command line starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("queues")  # It is there as an attribute, but `import *` does not load it.
