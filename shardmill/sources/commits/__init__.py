"""Finds the files in a folder that its writer has not committed, or has since replaced.

Spark leaves such files beside the current ones, and only its logs tell which is which. A table format's folder has them
too, so it is never read as plain files.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence

from shardmill import messages, storage
from shardmill.errors import DataError, ShardmillError
from shardmill.sources.commits import spark
from shardmill.sources.lakes import delta, iceberg
from shardmill.spec.limits import Limits
from shardmill.spec.sources import DeltaSource
from shardmill.storage.globbing import Listings

IsCurrent = Callable[[str], bool]
"""Checks a file, by its path with the links to its folder followed."""


def _is_a_table(folder: str, kind: str, fix: str) -> DataError:
    return DataError(f"{messages.path(folder)} is {kind} table, whose files may hold deleted and replaced rows.\n{fix}")


def _fault_of_delta(folder: str) -> str:
    """Says what would stop that format too, such as a file that is gone, so that both can be mended at once."""
    source = DeltaSource.model_validate({"format": "delta", "paths": folder})
    try:
        delta.DeltaFormat(source, None, Limits(), folder).own_files()
    except ShardmillError as error:
        return f"\n{error}"
    return ""


def _and_above(folder: str) -> Iterator[str]:
    yield folder
    while not storage.is_root(folder):
        folder = os.path.dirname(folder)
        yield folder


class Commits:
    """Looks for the logs that govern some files, in their folders and above. It reads each log once."""

    def __init__(self, listings: Listings, is_parquet: bool) -> None:
        self._listings = listings
        self._is_parquet = is_parquet
        self._logs: dict[str, list[IsCurrent]] = {}

    def _has_folder(self, folder: str, name: str) -> bool:
        path = os.path.join(folder, name)
        if folder in self._listings:
            return any(entry.is_folder and entry.path == path for entry in self._listings[folder])
        with contextlib.suppress(PermissionError):  # Access to a source need not reach above it.
            return storage.is_folder(path)
        return False

    def _is_iceberg(self, folder: str) -> bool:
        names = storage.names_in(os.path.join(folder, "metadata")) if self._has_folder(folder, "metadata") else []
        return any(map(iceberg.METADATA_FILE.fullmatch, names))

    def _read_logs(self, folder: str) -> Iterator[IsCurrent]:
        if self._is_parquet:
            if self._has_folder(folder, delta.LOG):
                fix = "Use `format: delta`, with the table's folder in `paths`."
                raise _is_a_table(folder, "a Delta", fix + _fault_of_delta(folder))
            if self._has_folder(folder, ".hoodie"):
                raise _is_a_table(folder, "a Hudi", "Export its rows as plain Parquet, or name its current files.")
            if self._is_iceberg(folder):
                raise _is_a_table(folder, "an Iceberg", "Use `format: iceberg`, with the table's folder in `paths`.")
        if self._has_folder(folder, spark.STREAM_LOG):
            yield spark.committed_by_stream(folder)

    def _logs_above(self, folder: str) -> Iterator[IsCurrent]:
        for above in _and_above(folder):
            if above not in self._logs:
                self._logs[above] = list(self._read_logs(above))
            yield from self._logs[above]

    def stale(self, paths: Sequence[str]) -> set[str]:
        """Picks out the files that are no current data. Raises DataError for the files of a table format."""
        names: dict[str, list[str]] = {}
        for folder, name in map(os.path.split, paths):
            if self._is_parquet or name.startswith("part-"):
                names.setdefault(folder, []).append(name)
        stale = set()
        for folder in names:
            real = storage.real(folder)
            logs = [*self._logs_above(real), spark.committed_by_jobs(self._listings.get(folder, []))]
            for name in names[folder]:
                if not all(is_current(os.path.join(real, name)) for is_current in logs):
                    stale.add(os.path.join(folder, name))
        return stale
