"""The only use of pyiceberg, which reads a table's metadata and manifests through our own storage."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from pyiceberg.io import FileIO, InputFile
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import FileFormat, ManifestContent
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import DataScan
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import IdentityTransform

from shardmill import storage
from shardmill.codec import arrow
from shardmill.codec.data import Flags, Integers
from shardmill.sources.lakes.base import DataFile, Snapshot, plain_path


class _Input(InputFile):
    def __len__(self) -> int:
        return storage.entry_of(self.location).size

    def exists(self) -> bool:
        return storage.is_file(self.location)

    def open(self, seekable: bool = True) -> Any:
        return storage.open_file(self.location)


class _ReadOnly(FileIO):
    def __init__(self, locate: Callable[[str], str]) -> None:
        super().__init__()
        self._locate = locate

    def new_input(self, location: str) -> InputFile:
        return _Input(self._locate(location))

    def new_output(self, location: str) -> NoReturn:
        raise PermissionError("a source is never written to")

    def delete(self, location: Any) -> NoReturn:
        self.new_output(location)


def _aliases(fields: Sequence[Any]) -> Iterator[tuple[str, list[str]]]:
    for field in fields:
        yield str(field.field_id), field.names
        yield from _aliases(field.fields)


def _positions_in(path: str, format: FileFormat) -> dict[str, Integers]:
    """Reads a file of deletes. It gives the deleted rows of each data file, by that file's URI."""
    if format == FileFormat.PUFFIN:
        vectors = deletion_vectors_from_puffin_file(PuffinFile(storage.read(path)))
        return {vector.referenced_data_file: vector.to_vector().to_numpy() for vector in vectors}
    with storage.open_file(path) as file:
        table = pyarrow.parquet.ParquetFile(file).read(["file_path", "pos"])
    groups = table.group_by("file_path").aggregate([("pos", "list")])
    pairs = zip(groups["file_path"].to_pylist(), groups["pos_list"], strict=True)
    return {uri: arrow.numbers(rows.values) for uri, rows in pairs}


def _constants(file: Any, metadata: Any, schema: pa.Schema) -> dict[str, pa.Scalar]:
    """Gives the defaults of the columns that were added later, and the values that partition a file."""
    fields = metadata.schema().fields
    values = {field.field_id: field.initial_default for field in fields if field.initial_default is not None}
    for index, field in enumerate(metadata.specs()[file.spec_id].fields):
        if isinstance(field.transform, IdentityTransform):
            values[field.source_id] = file.partition[index]
    typed = ((field, schema.field(field.name).type) for field in fields if field.field_id in values)
    return {field.name: pa.scalar(values[field.field_id], kind) for field, kind in typed}


def read_snapshot(path: str, require_allowed: Callable[[str, str], str]) -> Snapshot:
    """Reads the current snapshot of a metadata file. The table may have been moved since that was written."""
    metadata = FromInputFile.table_metadata(_Input(path))
    folder, origin = os.path.dirname(os.path.dirname(path)), plain_path(metadata.location).rstrip("/")

    def locate(uri: str) -> str:
        written = plain_path(uri)
        return require_allowed(folder + written[len(origin) :] if written.startswith(f"{origin}/") else written, folder)

    io, schema, snapshot = _ReadOnly(locate), schema_to_pyarrow(metadata.schema()), metadata.current_snapshot()
    if snapshot is None:
        return Snapshot(folder, schema, [], {})
    manifests = (item for item in snapshot.manifests(io) if item.content == ManifestContent.DATA)
    entries = (entry for manifest in manifests for entry in manifest.fetch_manifest_entry(io))
    commits = {entry.data_file.file_path: entry.sequence_number or 0 for entry in entries}
    tasks = sorted(DataScan(metadata, io).plan_files(), key=lambda t: (commits[t.file.file_path], t.file.file_path))
    delete_files = {item.file_path: item.file_format for task in tasks for item in task.delete_files}
    positions = {uri: _positions_in(locate(uri), format) for uri, format in delete_files.items()}

    def deleted_in(task: Any) -> Flags | None:
        if not task.delete_files:
            return None
        is_deleted = np.zeros(task.file.record_count, np.bool_)
        for item in task.delete_files:
            is_deleted[positions[item.file_path].get(task.file.file_path, [])] = True
        return is_deleted

    if others := {task.file.file_format.name for task in tasks} - {"PARQUET"}:
        raise ValueError(f"it has data files in {min(others)}, and only those in Parquet are read.")
    files = [DataFile(locate(t.file.file_path), _constants(t.file, metadata, schema), deleted_in(t)) for t in tasks]
    mapping = metadata.name_mapping()
    return Snapshot(folder, schema, files, dict(_aliases(mapping.root)) if mapping else {})
