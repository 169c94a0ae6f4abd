"""What Delta and Iceberg share. Their libraries read the metadata, and our Parquet reader the rows."""

from __future__ import annotations

import abc
import importlib
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, ClassVar, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from shardmill import messages, storage
from shardmill.codec import arrow
from shardmill.codec.data import Flags
from shardmill.errors import ConfigError, DataError, ShardmillError
from shardmill.sources import nesting
from shardmill.sources.base import ChunkSize, File
from shardmill.sources.columnar.batches import ROW_NUMBER
from shardmill.sources.columnar.parquet import open_parquet
from shardmill.sources.columnar.tables import OpenTable, TableFormat
from shardmill.sources.lakes.schemas import Aliases, Finder, conform
from shardmill.spec.sources import LakeSource

LakeT = TypeVar("LakeT", bound=LakeSource)
_THREADS = 16
_SCHEMES = {"s3a://": "s3://", "s3n://": "s3://", "file://": "", "file:": ""}


class DataFile(NamedTuple):
    """A current file, as a table's metadata describes it."""

    path: str
    constants: dict[str, pa.Scalar]
    """The values of the columns that it may not store, such as those that partition the table."""
    is_deleted: Flags | None = None
    """Which of its first rows have been deleted."""


class Snapshot(NamedTuple):
    folder: str
    schema: pa.Schema
    files: list[DataFile]
    """In the order in which they were committed."""
    aliases: Aliases


class View(NamedTuple):
    """All that a worker needs to know of a table to read one of its files. It travels as `File.view`."""

    schema: bytes
    constants: bytes
    deleted: bytes


def plain_path(uri: str) -> str:
    """Spells a URI from Hadoop's world as our paths are."""
    return next((new + uri.removeprefix(old) for old, new in _SCHEMES.items() if uri.startswith(old)), uri)


def _views(snapshot: Snapshot) -> Iterator[View]:
    schema = snapshot.schema.with_metadata({"aliases": json.dumps(snapshot.aliases)}).serialize().to_pybytes()
    for _, constants, is_deleted in snapshot.files:
        row = pa.record_batch({name: pa.repeat(value, 1) for name, value in constants.items()})
        deleted = b"" if is_deleted is None else zlib.compress(np.packbits(is_deleted).tobytes())
        yield View(schema, bytes(arrow.to_file(row)) if constants else b"", deleted)


def _entries(paths: Iterable[str]) -> dict[str, storage.Entry]:
    with ThreadPoolExecutor(_THREADS) as pool:
        listings = pool.map(storage.entries, set(map(os.path.dirname, paths)))
        return {entry.path: entry for listing in listings for entry in listing if not entry.is_folder}


def _schema_of(file: File) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(View(*file.view).schema))


class LakeFormat(TableFormat[LakeT]):
    """A subclass defines `snapshot`."""

    extensions = ()
    title = "Parquet"
    library: ClassVar[str]

    @abc.abstractmethod
    def snapshot(self, path: str) -> Snapshot:
        """Reads the metadata of the table at one of the source's `paths`."""

    def require_allowed(self, path: str, table: str) -> str:
        """Refuses a file that a table names outside its own folder, since someone else may have written the table."""
        folders = [table, *(storage.join(self.folder, item) for item in self.limits.files_under or ())]
        whole = storage.absolute(path)
        if not whole.startswith(tuple(os.path.join(storage.absolute(folder), "") for folder in folders)):
            raise DataError(
                f"The table {messages.path(table)} names {messages.path(whole)}, which is outside its folder.\n"
                "If you trust the table, list that file's folder under `limits.files_under`."
            )
        return whole

    def _checked_snapshot(self, path: str) -> Snapshot:
        kind = self.source.format
        try:
            importlib.import_module(self.library)
        except ImportError as error:
            raise ConfigError(
                f"`format: {kind}` needs the `{kind}` extra ({error}).\n"
                f"Install it with `pip install '.[{kind}]'` in Shardmill's folder."
            ) from None
        try:
            return self.snapshot(path)
        except Exception as error:  # The libraries' errors have no base in common.
            if getattr(error, "errno", None) or isinstance(error, ShardmillError):
                raise
            problem = messages.printable(messages.shorten(" ".join(str(error).split()), 400))
            raise DataError(
                f"{self.library} cannot read the table {messages.path(path)}: {problem}\n"
                "If it was copied, copy it again. Otherwise upgrade that library, or export the rows as Parquet."
            ) from None

    def own_files(self) -> list[File]:
        files = []
        for written in self.source.paths:
            snapshot = self._checked_snapshot(storage.absolute(storage.join(self.folder, written)).rstrip("/"))
            paths = [self.require_allowed(file.path, snapshot.folder) for file in snapshot.files]
            if not paths:
                raise DataError(f"The table {messages.path(snapshot.folder)} has no rows.\nWait for its writer.")
            entries = _entries(paths)
            if lost := [path for path in paths if path not in entries]:
                raise DataError(
                    f"The table {messages.path(snapshot.folder)} lacks {messages.paths(lost)}, which its metadata "
                    "has as current.\nIf it was copied, copy it again."
                )
            for path, view in zip(paths, _views(snapshot), strict=True):
                files.append(File(path, snapshot.folder, entries[path].size, entries[path].stamp, view=tuple(view)))
        return files

    def constants(self, file: File) -> dict[str, pa.Scalar]:
        return {}  # They are part of the table's schema, so `open` adds them.

    def header(self, file: File) -> Sequence[str]:
        return list(nesting.paths_by_name(_schema_of(file)))

    def open(self, stored: BinaryIO, file: File) -> OpenTable:
        view, schema, own = View(*file.view), _schema_of(file), open_parquet(stored)
        aliases = json.loads(schema.metadata[b"aliases"])
        constants = arrow.from_file(view.constants) if view.constants else pa.record_batch({})
        is_deleted = np.unpackbits(np.frombuffer(view.deleted and zlib.decompress(view.deleted), np.uint8))
        finder = Finder(list(own.schema), aliases)
        sources = {field.name: own.schema.names[n] for field in schema if (n := finder.index_of(field)) is not None}

        def column(batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
            if field.name in sources:
                return conform(batch[sources[field.name]], field.type, aliases)
            if field.name in constants.schema.names:
                return pa.repeat(constants[field.name][0], len(batch))
            return conform(pa.nulls(len(batch), field.type), field.type, aliases)

        def read(names: list[str], size: ChunkSize) -> Iterator[pa.RecordBatch]:
            start = 0
            for batch in own.read([sources[name] for name in names if name in sources] or own.schema.names[:1], size):
                numbers = np.arange(start + 1, start + 1 + len(batch))
                rows = pa.record_batch(
                    {name: column(batch, schema.field(name)) for name in names} | {ROW_NUMBER: numbers}
                )
                deleted = np.flatnonzero(is_deleted[start : start + len(batch)])
                yield rows.take(np.delete(np.arange(len(batch)), deleted)) if len(deleted) else rows
                start += len(batch)

        return OpenTable(schema, read)
