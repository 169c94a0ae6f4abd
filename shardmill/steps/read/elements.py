"""Parses whatever a PCollection holds into rows to write: Blocks, Arrow batches or dicts."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.reasons import Reason
from shardmill.sources import to_read
from shardmill.sources.base import ChunkSize, Rows, Unreadable, describe_row
from shardmill.sources.nesting import paths_by_name
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.steps.read.blocks import Block, ParsedRows, parse_block
from shardmill.steps.read.columns import cells_in
from shardmill.steps.read.dicts import DictRows, DictSorter, columns_of
from shardmill.steps.read.lookups import Lookups
from shardmill.steps.read.reading import ranges_in
from shardmill.steps.usercode.transform import UserTransform
from shardmill.versions.stored_config import Reading

Element: TypeAlias = Block | DictRows | pa.RecordBatch

_MOST_DICTS = 1 << 14


class Batcher:
    """Collects dicts into groups of rows, and passes Blocks and Arrow batches on."""

    def __init__(self, features: Features, size: ChunkSize) -> None:
        self._features, self._size = features, size
        self._sorter: DictSorter | None = None

    def add(self, element: Any) -> Iterator[Element]:
        if isinstance(element, Mapping):
            self._sorter = self._sorter or DictSorter(self._features)
            self._sorter.add(element)
            if self._sorter.rows >= min(self._size.rows, _MOST_DICTS) or self._sorter.bytes >= self._size.bytes:
                yield from self.flush()
        elif isinstance(element, pa.Table):
            yield from element.to_batches()
        elif isinstance(element, Block | pa.RecordBatch):
            yield element
        else:
            raise DataError(f"WriteDataset takes dicts, Arrow batches or Blocks, and not {type(element).__name__}.")

    def flush(self) -> Iterator[Element]:
        sorter, self._sorter = self._sorter, None
        if sorter:
            yield from sorter.groups


def _rows_of(columns: dict[str, pa.Array], count: int, unfit: Sequence[tuple[str, str]], folder: str) -> Rows:
    """Makes rows that have no file and no line. The `unfit` ones, each a reason and a text, come last."""

    def text(row: int) -> bytes:
        return describe_row(columns, row) if row < count else unfit[row - count][1].encode(errors="replace")

    unreadable = [Unreadable(row, Reason(reason)) for row, (reason, _) in enumerate(unfit, count)]
    lines = np.zeros(count + len(unfit), np.int64)
    return Rows(columns, np.arange(count), lambda _: "", lines, text, folder, unreadable)


@dataclass(frozen=True)
class RowParser:
    """Parses an element of any kind, for the features that a stage needs."""

    config: Config
    transform: UserTransform | None
    """The config's `transform`, unless the Blocks have been through it already."""
    lookups: Lookups

    def parse(self, element: Element, features: Features) -> ParsedRows:
        """Gives each of the features its cells, from the rows or from a look-up. An `sql` feature has none."""
        read = to_read(features, self.config)
        if isinstance(element, Block):
            parsed = parse_block(element, read, self.config, self.transform, self.lookups)
        elif isinstance(element, DictRows):
            parsed = self._parse_dicts(element, read)
        else:
            parsed = self._parse_batch(element, read)
        cells = parsed.cells | self.lookups.cells_for(features, parsed.cells)
        return dataclasses.replace(parsed, cells={name: cells[name] for name in features if name in cells})

    def _parse_dicts(self, dicts: DictRows, features: Features) -> ParsedRows:
        resolved = columns_of(features)
        columns = dicts.columns([name for names in resolved.values() for name in names])
        cells = {name: [columns[item] for item in names] for name, names in resolved.items()}
        unseen = frozenset((name, item) for name, names in resolved.items() for item in names if item not in dicts.seen)
        return ParsedRows(_rows_of(columns, len(dicts.rows), dicts.unfit, self.config.folder), cells, unseen=unseen)

    def _parse_batch(self, batch: pa.RecordBatch, features: Features) -> ParsedRows:
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        cells = cells_in(batch, features, "The PCollection") if len(batch) else {}
        reading = Reading(ranges=ranges_in(list(paths_by_name(batch.schema)), features) if cells else {})
        return ParsedRows(_rows_of(columns, len(batch), (), self.config.folder), cells, reading=reading)
