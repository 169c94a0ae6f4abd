"""One module for each input format: bytes in, Arrow columns and row positions out."""

from __future__ import annotations

from typing import Any

from shardmill.sources import csv, fixed, idx, images, jsonl, numpy, parquet, text, tfrecord
from shardmill.sources.base import Format
from shardmill.spec.config import Config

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


def format_of(config: Config, source: int) -> Format[Any, Any]:
    return FORMATS[config.sources[source].format](config.sources[source], config.features, config.limits, config.folder)
