"""Parses whatever a PCollection holds into rows to write: Blocks, Arrow batches or dicts."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.errors import ConfigError, DataError
from shardmill.sources import nesting, source_name_places, to_read
from shardmill.sources.base import ChunkSize, Rows, Wanted, describe_row
from shardmill.sources.nesting import paths_by_name
from shardmill.sources.python.gathering import Gatherer
from shardmill.sources.python.needed import NeededColumns
from shardmill.sources.python.parts import Part, parse_part
from shardmill.sources.python.values import name_of
from shardmill.spec.columns import columns_in, object_columns, resolve_columns
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.steps.read.blocks import Block, ParsedRows, chunk_of, parse_block
from shardmill.steps.read.columns import cells_in
from shardmill.steps.read.lookups import Lookups
from shardmill.steps.read.reading import ranges_in
from shardmill.steps.usercode.transform import UserTransform
from shardmill.versions.stored_config import Reading

Element: TypeAlias = Block | Part | pa.RecordBatch

_MOST_DICTS = 1 << 14


def _keys_of(features: Features) -> dict[str, list[str]]:
    """Finds the columns that each feature reads. A dict has no header, so a key that it lacks is a missing value."""
    resolved = resolve_columns(features, [], "a dict", any_absent=True)
    for name, columns in resolved.items():
        if ranges := [column for column in columns if ".." in column]:
            raise ConfigError(f"Feature {name!r} reads {ranges[0]!r}, but a dict's keys have no order. List them.")
    return resolved


class Batcher:
    """Collects the needed values of dicts into Parts, and passes Blocks and Arrow batches on."""

    def __init__(self, features: Features, size: ChunkSize) -> None:
        self._features, self._size = features, size
        self._gatherer: Gatherer | None = None
        self._rows = 0

    @functools.cached_property
    def _needed(self) -> NeededColumns:
        resolved = _keys_of(self._features)
        return NeededColumns(columns_in(resolved), object_columns(resolved, self._features))

    def add(self, element: Any) -> Iterator[Element]:
        if isinstance(element, Mapping):
            self._gatherer = self._gatherer or Gatherer(self._needed)
            for key, value in element.items():
                self._gatherer.add(self._rows, name_of(key), value)
            self._rows += 1
            if self._rows >= min(self._size.rows, _MOST_DICTS) or self._gatherer.bytes >= self._size.bytes:
                yield from self.flush()
        elif isinstance(element, pa.Table):
            yield from element.to_batches()
        elif isinstance(element, Block | pa.RecordBatch):
            yield element
        else:
            raise DataError(f"WriteDataset takes dicts, Arrow batches or Blocks, and not {type(element).__name__}.")

    def flush(self) -> Iterator[Element]:
        if self._gatherer:
            part, self._gatherer, self._rows = self._gatherer.finish(self._rows), None, 0
            yield part


@dataclass(frozen=True)
class RowParser:
    """Parses an element of any kind, for the features that a stage needs."""

    config: Config
    transform: UserTransform | None
    """The config's `transform`, unless the Blocks have been through it already."""
    lookups: Lookups

    def parse(self, element: Element, features: Features) -> ParsedRows:
        """Gives each of the features its cells, from the rows or from a look-up. An `sql` feature has none."""
        read, lookups = to_read(features, self.config), self.lookups.timed_by(features)
        if isinstance(element, Block):
            parsed = parse_block(element, read, self.config, self.transform, lookups)
            parsed = dataclasses.replace(parsed, source_name=self.config.sources[chunk_of(element).source].name)
        elif isinstance(element, Part):
            parsed = self._parse_dicts(element, read)
        else:
            parsed = self._parse_batch(element, read)
        found = lookups.find_all(parsed.cells)
        cells = parsed.cells | lookups.cells_for(features, found)
        for name, feature in features.items():
            for place in source_name_places(name, feature, self.config):
                own, names = (
                    cells.get(name, []),
                    pa.repeat(pa.scalar(parsed.source_name, pa.string()), len(parsed.rows.positions)),
                )
                cells[name] = [*own[:place], names, *own[place:]]
        if self.config.transform and len(parsed.rows.positions):  # Its result has the look-ups' columns already.
            found = lookups.find_for(pa.record_batch(parsed.rows.columns), parsed.rows.describe())
        matched = {name: arrow.flags(rows.is_valid()) for name, rows in found.items()}
        return dataclasses.replace(
            parsed, cells={name: cells[name] for name in features if name in cells}, matched=matched
        )

    def _parse_dicts(self, part: Part, features: Features) -> ParsedRows:
        resolved = _keys_of(features)
        rows = parse_part(part, Wanted.of(resolved, features), None, self.config.folder)
        cells = {name: [rows.columns[item] for item in names] for name, names in resolved.items()}
        seen = {item for column in part.columns for item in (column.name, *nesting.find_path(column.name, {})[:1])}
        pairs = ((name, item) for name, names in resolved.items() for item in names)
        unseen = frozenset(pair for pair in pairs if seen.isdisjoint([pair[1], *nesting.find_path(pair[1], {})[:1]]))
        return ParsedRows(rows, cells, unseen=unseen)

    def _parse_batch(self, batch: pa.RecordBatch, features: Features) -> ParsedRows:
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        cells = cells_in(batch, features, "The PCollection") if len(batch) else {}
        reading = Reading(ranges=ranges_in(list(paths_by_name(batch.schema)), features) if cells else {})
        positions, text = np.arange(len(batch)), functools.partial(describe_row, columns)
        rows = Rows(columns, positions, lambda _: "", np.zeros_like(positions), text, self.config.folder)
        return ParsedRows(rows, cells, reading=reading)
