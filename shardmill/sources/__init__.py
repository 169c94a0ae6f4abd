"""One module for each input format: bytes in, Arrow columns and row positions out."""

from __future__ import annotations

from typing import Any

from shardmill.sources.base import Format
from shardmill.sources.csv import CsvFormat
from shardmill.sources.images import ImagesFormat
from shardmill.sources.text import TextFormat
from shardmill.spec.sources import AnySource

_FORMATS: dict[str, type[Format[Any, Any]]] = {"csv": CsvFormat, "images": ImagesFormat, "text": TextFormat}


def format_of(source: AnySource) -> Format[Any, Any]:
    return _FORMATS[source.format](source)
