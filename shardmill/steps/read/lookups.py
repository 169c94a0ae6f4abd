"""Joins a config's look-ups to its rows."""

from __future__ import annotations

import re
import threading
from dataclasses import dataclass, field, replace

import pyarrow as pa

from shardmill import storage
from shardmill.codec import arrow
from shardmill.sources import join_columns, join_name
from shardmill.sources.base import File
from shardmill.sources.files import changed_error
from shardmill.spec.choosing.dependencies import lookup_of
from shardmill.spec.choosing.sections import written_columns
from shardmill.spec.columns import columns_in, resolve_columns, without_indices
from shardmill.spec.config import Config
from shardmill.spec.features import AnyFeature, Features, String, as_read
from shardmill.steps.read.columns import cells_in
from shardmill.steps.read.listing import list_sources
from shardmill.steps.read.lookup_table import LookupTable, key_features
from shardmill.steps.read.side_tables import as_source, read_table
from shardmill.steps.usercode.watching import Digests, digest_of
from shardmill.validation.table import Cells
from shardmill.versions.draft import Draft

_loading = threading.Lock()
_loaded: dict[str, tuple[object, LookupTable]] = {}
"""The table that this process last read for each name, with what it was read from."""


def _as_in_its_files(name: str, feature: AnyFeature, lookup: str) -> AnyFeature:
    """Takes the look-up's name off a feature's columns. It may lack them for now: that is reported later."""
    prefix = re.compile(rf"(^|(?<=\.\.)){re.escape(lookup)}\.", re.IGNORECASE)
    columns = tuple(prefix.sub("", column) for column in written_columns(name, feature))
    return feature.model_copy(update={"column": columns, "optional": True})


def _digests(files: list[File], folder: str) -> Digests:
    return {
        storage.relative(file.path, folder): digest_of(storage.entry_of(file.path)) + (file.view_digest or "")
        for file in files
    }


@dataclass(frozen=True)
class LookupJoiner:
    """Joins look-ups to rows."""

    config: Config
    tables: dict[str, LookupTable] = field(default_factory=dict, kw_only=True)

    def _table(self, name: str) -> LookupTable:
        return self.tables[name]

    def _own_features(self, name: str, features: Features) -> Features:
        own = {item: feature for item, feature in features.items() if lookup_of(item, feature, self.config) == name}
        return as_read(own)

    def _own_cells(self, name: str, features: Features) -> Cells:
        """Finds the whole columns of the features that read from one look-up."""
        own = self._own_features(name, features)
        return cells_in(self._table(name).batch, own, f"The look-up {name!r}") if own else {}

    def _find(self, name: str, cells: Cells) -> pa.Array:
        count = len(self.config.lookups[name].key)
        return self._table(name).find([cells[join_name(name, index)][0] for index in range(count)])

    def cells_for(self, features: Features, cells: Cells) -> Cells:
        """Makes the cells of the features that read from a look-up, given those of the columns that are joined on."""
        joined = {}
        for name in self.config.lookups:
            if join_name(name, 0) in cells:
                rows = self._find(name, cells)
                for item, columns in self._own_cells(name, features).items():
                    joined[item] = [column.take(rows) for column in columns]
        return joined

    def joined_to(self, batch: pa.RecordBatch, place: str) -> pa.RecordBatch:
        """Adds every column of every look-up to a batch, for a `transform`."""
        cells = cells_in(batch, join_columns(self.config, self.config.lookups), place) if self.config.lookups else {}
        for name in self.config.lookups:
            found = self._table(name).batch.take(self._find(name, cells))
            for column in found.schema.names:
                batch = batch.append_column(column, found[column])
        return batch


@dataclass(frozen=True)
class Lookups(LookupJoiner):
    """The files of each look-up. Each process reads them once, when it first needs them."""

    files: dict[str, list[File]]
    digests: dict[str, Digests]
    copies: dict[str, str] = field(default_factory=dict)
    """Where the launcher has saved the tables that it read from its own disk."""

    @classmethod
    def of(cls, config: Config) -> Lookups:
        files = {
            name: next(list_sources(as_source(item.table, {}, config), ())).files
            for name, item in config.lookups.items()
        }
        return cls(config, files, {name: _digests(found, config.folder) for name, found in files.items()})

    def _table(self, name: str) -> LookupTable:
        lookup, files = self.config.lookups[name], self.files[name]
        own = self._own_features(name, self.config.features).items()
        read = {item: _as_in_its_files(item, feature, name) for item, feature in own if not feature.reads_files}
        features = read | key_features(name, lookup.key)
        origin = (
            lookup,
            self.config.limits,
            files,
            self.digests[name],
            repr(features),
            self.config.transform,
            self.config.date,
        )
        with _loading:
            if name not in _loaded or _loaded[name][0] != origin:
                _loaded[name] = origin, self._read(name, features)
            return _loaded[name][1]

    def _read(self, name: str, features: Features) -> LookupTable:
        key, files = self.config.lookups[name].key, self.files[name]
        if name in self.copies:
            return LookupTable(name, key, arrow.from_file(storage.read(self.copies[name])))
        own = as_source(self.config.lookups[name].table, features, self.config)
        table = LookupTable.of_parts(name, key, read_table(f"the look-up {name!r}", own))
        if _digests(files, self.config.folder) != self.digests[name]:
            raise changed_error(files[0].path)
        return table

    def copied_into(self, draft: Draft) -> Lookups:
        """Saves the tables that are on a disk among a draft's scratch files, so that workers need not see that disk."""
        on_disk = [name for name, files in self.files.items() if not all(storage.is_url(file.path) for file in files)]
        return replace(
            self, copies={name: draft.save_part(arrow.to_file(self._table(name).unprefixed)) for name in on_disk}
        )

    def check(self) -> None:
        """Reads each table, so that a mistake in one is reported before any work."""
        for name in self.files:
            self._table(name)
            if not self.config.transform:
                self._own_cells(name, self.config.features)

    def used_columns(self, name: str) -> pa.RecordBatch:
        """Gives a table's key and the columns that features read, or every column if there is a `transform`."""
        batch = self._table(name).batch
        if not self.config.transform:
            features = self._own_features(name, self.config.features)
            for index, column in enumerate(self.config.lookups[name].key):
                features[join_name(name, index)] = String(type="string", column=f"{name}.{column}")
            used = {without_indices(item) for item in columns_in(resolve_columns(features, batch.schema.names, name))}
            batch = batch.select([column for column in batch.schema.names if without_indices(column) in used])
        return batch.rename_columns([column.removeprefix(f"{name}.") for column in batch.schema.names])
