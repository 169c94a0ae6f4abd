"""Delta Lake."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import tempfile
import urllib.parse
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from shardmill import messages, storage
from shardmill.codec import arrow
from shardmill.codec.data import Flags
from shardmill.errors import ConfigError
from shardmill.sources.lakes.base import DataFile, LakeFormat, Snapshot, plain_path
from shardmill.spec.sources import DeltaSource
from shardmill.storage.globbing import Walker

LOG = "_delta_log"
_THREADS = 16


def _copy(paths: Iterable[str], table: str, copy: str) -> None:
    def copy_one(path: str) -> None:
        target = copy + path[len(table) :]
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with storage.open_file(path) as source, open(target, "wb") as file:
            shutil.copyfileobj(source, file)

    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(copy_one, paths))


def _needed_log_files(log: str) -> list[str]:
    """Lists the files of a log from its last checkpoint on."""
    first = 0
    with contextlib.suppress(ValueError, KeyError):
        first = json.loads(storage.read_if_there(f"{log}/_last_checkpoint") or b"")["version"]
    own = [name for name in storage.names_in(log) if re.match(r"\d{20}\.", name) and int(name[:20]) >= first]
    return [f"{log}/{name}" for name in own] + [entry.path for entry in storage.entries(f"{log}/_sidecars")]


def _deletion_vectors(table: str) -> list[str]:
    entries = Walker().below(storage.Entry(table, is_folder=True), []).in_folders
    return [entry.path for entry in entries if os.path.basename(entry.path).startswith("deletion_vector_")]


def _locate(uri: str, folder: str) -> str:
    return storage.join(folder, plain_path(urllib.parse.unquote(uri)))


class DeltaFormat(LakeFormat[DeltaSource]):
    library = "deltalake"

    def snapshot(self, path: str) -> Snapshot:
        """Has the library read a copy of the log. So only our own clients ever reach a bucket, or an archive."""
        import deltalake

        if not storage.is_folder(f"{path}/{LOG}"):
            raise ConfigError(
                f"{messages.path(path)} is no Delta table, since it has no folder {LOG}.\n"
                "Give the table's own folder in `paths`. To choose partitions, use `where`."
            )
        with tempfile.TemporaryDirectory(prefix="shardmill-") as scratch:
            copy = os.path.realpath(scratch)
            _copy(_needed_log_files(f"{path}/{LOG}"), path, copy)
            table = deltalake.DeltaTable(copy)
            deleted: dict[str, Flags] = {}
            if "deletionVectors" in (table.protocol().reader_features or ()):
                _copy(_deletion_vectors(path), path, copy)
                for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
                    for uri, is_kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
                        deleted[_locate(uri.as_py(), copy)] = ~arrow.flags(is_kept.values)
            actions, schema = pa.table(table.get_add_actions(flatten=False)), pa.schema(table.schema().to_arrow())
        actions = actions.sort_by([("modification_time", "ascending"), ("path", "ascending")])
        partitions = actions["partition"] if "partition" in actions.schema.names else [{}] * len(actions)
        files = [
            DataFile(_locate(uri, path), dict(values.items()), deleted.pop(_locate(uri, copy), None))
            for uri, values in zip(actions["path"].to_pylist(), partitions, strict=True)
        ]
        if deleted:
            raise ValueError(f"it gives deleted rows for {min(deleted).removeprefix(copy)}, which is no current file.")
        return Snapshot(path, schema, files, {})
