"""Validated, globally shuffled, reproducible TFRecord shards, and a reader that needs no TensorFlow."""

import importlib
from typing import TYPE_CHECKING

from shardmill.errors import CheckError, ConfigError, DataError, DataLossError, OutOfRangeError, ShardmillError

__version__ = "0.1.0"

__all__ = [
    "AUTOTUNE",
    "CheckError",
    "ConfigError",
    "DataError",
    "DataLossError",
    "Dataset",
    "DatasetIterator",
    "FeedableIterator",
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "FixedLengthRecordDataset",
    "OutOfRangeError",
    "Ragged",
    "ShardmillError",
    "TFRecordDataset",
    "TextLineDataset",
    "VarLenFeature",
    "build",
    "decode_csv",
    "decode_image",
    "decode_raw",
    "decode_wav",
    "load",
    "multi_hot",
    "one_hot",
    "parse_example",
    "parse_sequence_example",
    "parse_single_example",
    "parse_single_sequence_example",
    "read_file",
    "resize_image",
    "tf_feature_spec",
]

if TYPE_CHECKING:
    from shardmill.media.audio import decode_wav
    from shardmill.pipelines.nightly import build
    from shardmill.reader.dataset import Dataset
    from shardmill.reader.decoding import (
        decode_csv,
        decode_image,
        decode_raw,
        multi_hot,
        one_hot,
        read_file,
        resize_image,
    )
    from shardmill.reader.elements.ragged import Ragged
    from shardmill.reader.frameworks.tensorflow import tf_feature_spec
    from shardmill.reader.iterator import DatasetIterator, FeedableIterator
    from shardmill.reader.opening import FixedLengthRecordDataset, TextLineDataset, TFRecordDataset, load
    from shardmill.reader.parsing import (
        FixedLenFeature,
        FixedLenSequenceFeature,
        VarLenFeature,
        parse_example,
        parse_sequence_example,
        parse_single_example,
        parse_single_sequence_example,
    )
    from shardmill.reader.threads import AUTOTUNE
else:
    _MODULES = {
        "pipelines.nightly": ("build",),
        "media.audio": ("decode_wav",),
        "reader.dataset": ("Dataset",),
        "reader.decoding": (
            "decode_csv",
            "decode_image",
            "decode_raw",
            "multi_hot",
            "one_hot",
            "read_file",
            "resize_image",
        ),
        "reader.iterator": ("DatasetIterator", "FeedableIterator"),
        "reader.opening": ("FixedLengthRecordDataset", "TextLineDataset", "TFRecordDataset", "load"),
        "reader.parsing": (
            "FixedLenFeature",
            "FixedLenSequenceFeature",
            "VarLenFeature",
            "parse_example",
            "parse_sequence_example",
            "parse_single_example",
            "parse_single_sequence_example",
        ),
        "reader.elements.ragged": ("Ragged",),
        "reader.frameworks.tensorflow": ("tf_feature_spec",),
        "reader.threads": ("AUTOTUNE",),
    }

    def __getattr__(name: str) -> object:
        """Imports each part on first use, so that the command line starts quickly."""
        if name == "queues":
            return importlib.import_module("shardmill.queues")
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"shardmill.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'shardmill' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
