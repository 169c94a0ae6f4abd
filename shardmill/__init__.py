"""Validated, globally shuffled, reproducible TFRecord shards."""

from shardmill.errors import ConfigError, DataError, DataLossError, ShardmillError

__version__ = "0.1.0"

__all__ = ["ConfigError", "DataError", "DataLossError", "ShardmillError"]
