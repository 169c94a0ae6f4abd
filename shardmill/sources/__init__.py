"""One module for each input format: bytes in, Arrow columns and row positions out."""

from __future__ import annotations

from typing import Any

from shardmill.sources import csv, fixed, idx, images, jsonl, numpy, parquet, text, tfrecord
from shardmill.sources.base import Format
from shardmill.spec.config import Config
from shardmill.spec.features import Features, String

FORMATS: dict[str, type[Format[Any, Any]]] = {
    "csv": csv.CsvFormat,
    "fixed": fixed.FixedFormat,
    "idx": idx.IdxFormat,
    "images": images.ImagesFormat,
    "jsonl": jsonl.JsonlFormat,
    "numpy": numpy.NumpyFormat,
    "parquet": parquet.ParquetFormat,
    "text": text.TextFormat,
    "tfrecord": tfrecord.TfrecordFormat,
}


SPLIT_FROM = "`split_from`"


def split_column(config: Config) -> Features:
    """Describes the column that names each row's split, as a feature that is read and not stored."""
    return {SPLIT_FROM: String(type="string", column=config.split_from)} if config.split_from else {}


def format_of(config: Config, source: int, has_user_step: bool = False) -> Format[Any, Any]:
    """Makes the Format that reads one of a config's sources.

    With a `transform` or a user's step, the features say nothing certain about the source's own columns, so the
    format is not told them.
    """
    options = config.sources[source]
    features: Features | None
    if config.transform or has_user_step:
        features = None
    elif options.split:
        features = config.features
    else:
        features = config.features | split_column(config)
    return FORMATS[options.format](options, features, config.limits, config.folder)
