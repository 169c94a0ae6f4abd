"""Reads the notes in which Spark's streams, and Databricks' jobs, say which files they have committed."""

from __future__ import annotations

import contextlib
import json
import os
import re
import urllib.parse
from collections.abc import Callable, Iterator

from shardmill import storage

STREAM_LOG = "_spark_metadata"

_BATCH = re.compile(r"(\d+)(\.compact)?")
_JOB = re.compile(r"-tid-(\d+)-")


def _objects(path: str) -> Iterator[dict[str, object]]:
    """Yields the JSON objects among a file's lines."""
    for line in storage.read(path).splitlines():
        if line.startswith(b"{"):
            with contextlib.suppress(ValueError):
                yield json.loads(line)


def committed_by_stream(folder: str) -> Callable[[str], bool]:
    """Makes a check of whether a stream's log has a file. It goes by name, since the folder may have been moved."""
    log = os.path.join(folder, STREAM_LOG)
    batches = {int(match[1]): match[0] for match in filter(None, map(_BATCH.fullmatch, storage.names_in(log)))}
    start = max((number for number, name in batches.items() if name.endswith(".compact")), default=0)
    names = {
        os.path.basename(urllib.parse.unquote(str(entry["path"])))
        for number, name in batches.items()
        if number >= start
        for entry in _objects(os.path.join(log, name))
        if "path" in entry
    }
    return lambda path: not names or os.path.basename(path) in names


def committed_by_jobs(entries: list[storage.Entry]) -> Callable[[str], bool]:
    """Makes a check of whether a file among a folder's entries is of a job that ended, and has not been replaced."""
    notes = {os.path.basename(entry.path): entry.path for entry in entries if "/_" in entry.path}
    replaced: set[str] = set()
    for name, path in notes.items():
        if name.startswith("_committed_"):
            for note in _objects(path):
                removed = note.get("removed")
                replaced.update(removed if isinstance(removed, list) else ())

    def is_current(path: str) -> bool:
        name = os.path.basename(path)
        job = _JOB.search(name)
        is_unfinished = job and f"_started_{job[1]}" in notes and f"_committed_{job[1]}" not in notes
        return not is_unfinished and name not in replaced

    return is_current
