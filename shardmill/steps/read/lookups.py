"""Joins a config's look-ups to its rows."""

from __future__ import annotations

import collections
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa

from shardmill import storage
from shardmill.codec import arrow
from shardmill.sources import JOIN_TIME, join_columns, join_name
from shardmill.sources.base import File
from shardmill.sources.files import changed_error
from shardmill.spec.choosing.dependencies import lookup_of
from shardmill.spec.choosing.sections import written_columns
from shardmill.spec.columns import columns_in, resolve_columns, without_indices
from shardmill.spec.config import Config
from shardmill.spec.features import AnyFeature, Features, String, as_read
from shardmill.steps.read.as_of import Times
from shardmill.steps.read.columns import cells_in
from shardmill.steps.read.exclusions import excluded_texts, source_of_exclusion
from shardmill.steps.read.listing import list_sources
from shardmill.steps.read.lookup_table import LookupTable, as_of_feature, key_features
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

    def timed_by(self, features: Features) -> Self:
        """Has `as_of` read times as these features do, since the order of their dates may have been inferred."""
        if self.config.time not in features:
            return self
        fitted = self.config.features | {self.config.time: features[self.config.time]}
        return replace(self, config=self.config.model_copy(update={"features": fitted}))

    def table(self, name: str) -> LookupTable:
        return self.tables[name]

    def _own_features(self, name: str, features: Features) -> Features:
        own = {item: feature for item, feature in features.items() if lookup_of(item, feature, self.config) == name}
        return as_read(own)

    def _own_cells(self, name: str, features: Features) -> Cells:
        """Finds the whole columns of the features that read from one look-up."""
        own = self._own_features(name, features)
        return cells_in(self.table(name).batch, own, f"The look-up {name!r}") if own else {}

    def _find(self, name: str, cells: Cells) -> pa.Array:
        lookup, time = self.config.lookups[name], self.config.time
        times = Times(cells[JOIN_TIME][0], self.config.features[time]) if lookup.as_of and time else None
        return self.table(name).find([cells[join_name(name, index)][0] for index in range(len(lookup.key))], times)

    def find_all(self, cells: Cells) -> dict[str, pa.Array]:
        """Finds each row's match, or null, in each look-up whose joined columns are among the cells."""
        return {name: self._find(name, cells) for name in self.config.lookups if join_name(name, 0) in cells}

    def find_for(self, batch: pa.RecordBatch, place: str) -> dict[str, pa.Array]:
        """Does so for every look-up, from all of a source's columns."""
        return (
            self.find_all(cells_in(batch, join_columns(self.config, self.config.lookups), place))
            if self.config.lookups
            else {}
        )

    def cells_for(self, features: Features, found: Mapping[str, pa.Array]) -> Cells:
        """Makes the cells of the features that read from a look-up, given what `find_all` gave."""
        return {
            item: [column.take(rows) for column in columns]
            for name, rows in found.items()
            for item, columns in self._own_cells(name, features).items()
        }

    def joined_to(self, batch: pa.RecordBatch, place: str) -> pa.RecordBatch:
        """Adds every column of every look-up to a batch, for a `transform`."""
        for name, rows in self.find_for(batch, place).items():
            found = self.table(name).batch.take(rows)
            for column in found.schema.names:
                batch = batch.append_column(column, found[column])
        return batch


@dataclass(frozen=True)
class Lookups(LookupJoiner):
    """The files of each look-up. Each process reads them once, when it first needs them."""

    files: dict[str, list[File]]
    digests: dict[str, Digests]
    """Those of each look-up's files, and of each table that `exclude` names."""
    copies: dict[str, str] = field(default_factory=dict)
    """Where the launcher has saved the tables that it read from its own disk."""

    @classmethod
    def of(cls, config: Config) -> Lookups:
        files = {
            name: next(list_sources(as_source(item.table, {}, config), ())).files
            for name, item in config.lookups.items()
        }
        excluded = {
            f"`exclude.{name}`": next(list_sources(source_of_exclusion(name, config), ())).files
            for name in config.exclude
        }
        return cls(config, files, {name: _digests(found, config.folder) for name, found in (files | excluded).items()})

    def table(self, name: str) -> LookupTable:
        lookup, files = self.config.lookups[name], self.files[name]
        own = self._own_features(name, self.config.features).items()
        read = {item: _as_in_its_files(item, feature, name) for item, feature in own if not feature.reads_files}
        features = read | key_features(name, lookup.key) | as_of_feature(name, lookup)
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
        lookup, files = self.config.lookups[name], self.files[name]
        if name in self.copies:
            return LookupTable(name, lookup, arrow.from_file(storage.read(self.copies[name])))
        own = as_source(lookup.table, features, self.config)
        table = LookupTable.of_parts(name, lookup, read_table(f"the look-up {name!r}", own))
        if _digests(files, self.config.folder) != self.digests[name]:
            raise changed_error(files[0].path)
        return table

    def copied_into(self, draft: Draft) -> Lookups:
        """Saves the tables that are on a disk among a draft's scratch files, so that workers need not see that disk."""
        on_disk = [name for name, files in self.files.items() if not all(storage.is_url(file.path) for file in files)]
        return replace(
            self, copies={name: draft.save_part(arrow.to_file(self.table(name).unprefixed)) for name in on_disk}
        )

    def check(self) -> None:
        """Reads each table, so that a mistake in one is reported before any work."""
        for name in self.config.exclude:
            collections.deque(excluded_texts(name, self.config), maxlen=0)
        for name in self.files:
            self.table(name)
            if not self.config.transform:
                self._own_cells(name, self.config.features)

    def used_columns(self, name: str) -> pa.RecordBatch:
        """Gives a table's key and the columns that features read, or every column if there is a `transform`."""
        batch = self.table(name).batch
        if not self.config.transform:
            features = self._own_features(name, self.config.features)
            lookup = self.config.lookups[name]
            for index, column in enumerate(filter(None, [*lookup.key, lookup.as_of])):
                features[join_name(name, index)] = String(type="string", column=f"{name}.{column}")
            used = {without_indices(item) for item in columns_in(resolve_columns(features, batch.schema.names, name))}
            batch = batch.select([column for column in batch.schema.names if without_indices(column) in used])
        return batch.rename_columns([column.removeprefix(f"{name}.") for column in batch.schema.names])
