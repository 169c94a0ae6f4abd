"""Replays a Delta table's log, to find its current files."""

from __future__ import annotations

import json
import os
import re
import urllib.parse
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill import messages, storage
from shardmill.errors import DataError

LOG = "_delta_log"

_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")
_KNOWN_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "vacuumProtocolCheck"}
"""The first two matter only where they are used, which is checked."""

Action = dict[str, Any]


class _Unsupported(Exception):
    """The files alone do not give the table's rows. The message is a predicate of the table."""


def _newest_checkpoint(names: list[str]) -> tuple[int, list[str]]:
    """Finds the version and the files of the newest checkpoint that has all its parts. With none, it is -1."""
    parts: dict[tuple[int, int], list[str]] = {}
    for match in filter(None, map(_CHECKPOINT.fullmatch, names)):
        parts.setdefault((int(match[1]), int(match[2] or 1)), []).append(match[0])
    return max(((version, files) for (version, count), files in parts.items() if len(files) == count), default=(-1, []))


def _actions(log: str) -> Iterator[Action]:
    """Yields the actions that make the newest version, in order."""
    names = storage.names_in(log)
    start, checkpoint = _newest_checkpoint(names)
    commits = [name for name in names if _COMMIT.fullmatch(name) and int(name[:20]) > start]
    if commits and int(commits[-1][:20]) != start + len(commits):
        raise _Unsupported("has gaps in its log")
    for name in checkpoint:
        file = pq.ParquetFile(pa.BufferReader(storage.read(os.path.join(log, name))))
        for batch in file.iter_batches(columns=["add.path", "add.deletionVector", "metaData", "protocol", "sidecar"]):
            yield from batch.to_pylist()
    for name in commits:
        yield from map(json.loads, filter(bytes.strip, storage.read(os.path.join(log, name)).splitlines()))


def _check_readable(protocol: Action, description: Action, files: dict[str, Action]) -> None:
    if not protocol or not description:
        raise _Unsupported("has a log that does not describe it")
    if unknown := set(protocol.get("readerFeatures") or ()) - _KNOWN_FEATURES:
        raise _Unsupported(f"uses {messages.listing(sorted(unknown))}")
    if dict(description.get("configuration") or {}).get("delta.columnMapping.mode", "none") != "none":
        raise _Unsupported("has other names for its columns than its files have")
    if any(file.get("deletionVector") for file in files.values()):
        raise _Unsupported("has deleted rows that are still in its current files")


def _replay(log: str) -> dict[str, Action]:
    """Gives the action that added each current file, by the file's URI."""
    files: dict[str, Action] = {}
    protocol: Action = {}
    description: Action = {}
    for action in _actions(log):
        protocol, description = action.get("protocol") or protocol, action.get("metaData") or description
        if added := action.get("add"):
            files[added["path"]] = added
        elif removed := action.get("remove"):
            # One commit may add a file with a deletion vector, and then remove that file as it was without.
            has_other_rows = files.get(removed["path"], {}).get("deletionVector") != removed.get("deletionVector")
            if not has_other_rows:
                files.pop(removed["path"], None)
    _check_readable(protocol, description, files)
    if any(uri.startswith("/") or urllib.parse.urlsplit(uri).scheme for uri in files):
        raise _Unsupported("refers to files elsewhere")
    return files


def current_files(table: str) -> set[str]:
    """Lists the files of a table's newest version. Raises DataError unless their rows are exactly the table's."""
    try:
        return {os.path.join(table, urllib.parse.unquote(uri)) for uri in _replay(os.path.join(table, LOG))}
    except _Unsupported as error:
        problem = str(error)
    except (ValueError, KeyError, AttributeError) as error:
        problem = f"has a log that cannot be read ({error})"
    raise DataError(
        f"{messages.path(table)} is a Delta table that {problem}.\nExport its current rows as plain Parquet."
    )
