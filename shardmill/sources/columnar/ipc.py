"""Arrow's own files and streams, which include Feather and what Hugging Face's `save_to_disk` writes."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from shardmill import storage
from shardmill.sources.base import ChunkSize, File
from shardmill.sources.columnar.tables import OpenTable, TableFormat
from shardmill.spec.sources import ArrowSource

_END_OF_STREAM = bytes(4)


def _saved_files(folder: str) -> set[str] | None:
    """Names the files of a dataset that Hugging Face saved in a folder. It leaves its caches beside them."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        state = json.loads(storage.read_if_there(os.path.join(folder, "state.json")) or b"")
        return {os.path.join(folder, item["filename"]) for item in state["_data_files"]}
    return None


def _reader(stored: BinaryIO, fields: list[int] | None = None) -> Any:
    stored.seek(0)
    is_file = stored.read(6) == b"ARROW1"
    stored.seek(0)
    options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
    return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stored, options=options)


def _read(stored: BinaryIO, schema: pa.Schema, fields: list[str], size: ChunkSize) -> Iterator[pa.RecordBatch]:
    wanted = set(fields)
    reader = _reader(stored, [index for index, name in enumerate(schema.names) if name in wanted])
    is_stream = isinstance(reader, pa.RecordBatchReader)
    end = stored.tell()
    for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
        batch.validate(full=True)  # Nothing else checks the offsets, and a wrong one would end the process.
        end = stored.tell()
        yield batch
    if is_stream and stored.tell() - end < len(_END_OF_STREAM):
        raise pa.ArrowInvalid("it has no mark at its end, so it was cut, or its writer was not closed.")


class ArrowFormat(TableFormat[ArrowSource]):
    extensions = (".arrow", ".arrows", ".feather", ".ipc")
    title = "Arrow"

    def pick(self, named: list[str], in_folders: list[str]) -> list[str]:
        """In a folder that `save_to_disk` wrote, it chooses all of the files that the dataset has, and no others."""
        paths = super().pick(named, in_folders)
        saved = {folder: _saved_files(folder) for folder in set(map(os.path.dirname, in_folders))}
        for path in sorted(path for files in saved.values() for path in files or ()):
            storage.entry_of(path)
        return [path for path in paths if path in (saved.get(os.path.dirname(path)) or [path])]

    def open(self, stored: BinaryIO, file: File) -> OpenTable:
        if stored.read(4) == b"FEA1":
            raise pa.ArrowInvalid("it is in the first version of Feather, which Arrow has replaced.")
        schema = _reader(stored).schema
        return OpenTable(schema, functools.partial(_read, stored, schema))
