"""Validated, globally shuffled, reproducible TFRecord shards, and a reader that needs no TensorFlow."""

import importlib
from typing import TYPE_CHECKING

from shardmill.errors import ConfigError, DataError, DataLossError, OutOfRangeError, ShardmillError

__version__ = "0.1.0"

__all__ = [
    "AUTOTUNE",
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
    from shardmill.reader.audio import decode_wav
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
    from shardmill.reader.ragged import Ragged
    from shardmill.reader.tensorflow import tf_feature_spec
    from shardmill.reader.threads import AUTOTUNE
else:
    _READER_MODULES = {
        "audio": ("decode_wav",),
        "dataset": ("Dataset",),
        "decoding": ("decode_csv", "decode_image", "decode_raw", "multi_hot", "one_hot", "read_file", "resize_image"),
        "iterator": ("DatasetIterator", "FeedableIterator"),
        "opening": ("FixedLengthRecordDataset", "TextLineDataset", "TFRecordDataset", "load"),
        "parsing": (
            "FixedLenFeature",
            "FixedLenSequenceFeature",
            "VarLenFeature",
            "parse_example",
            "parse_sequence_example",
            "parse_single_example",
            "parse_single_sequence_example",
        ),
        "ragged": ("Ragged",),
        "tensorflow": ("tf_feature_spec",),
        "threads": ("AUTOTUNE",),
    }

    def __getattr__(name: str) -> object:
        """Imports the reader on first use, so that the command line starts quickly."""
        if name == "queues":
            return importlib.import_module("shardmill.queues")
        for module, names in _READER_MODULES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"shardmill.reader.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'shardmill' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
