"""Finds the version of a dataset, or the plain TFRecord files, that a user names."""

from __future__ import annotations

import functools
import json
import os
from dataclasses import dataclass
from typing import Any

from shardmill import messages, storage
from shardmill.errors import AGAIN, ConfigError, DataLossError
from shardmill.statistics.model import Statistics
from shardmill.versions.inputs import InputFile, from_lines
from shardmill.versions.manifest import INPUTS, MANIFEST, RUN, STATISTICS, Manifest, Split, read_manifest
from shardmill.versions.output import DRAFTS, FAILED, FAILED_REJECTS, LATEST, Output, time_of

KEEP_IT = "To keep a version that is in use, pin it with `shardmill versions --pin`, or raise `keep` or `keep_for`."


def read_run_record(folder: str) -> dict[str, Any]:
    """Reads a version's run.json. It is taken as empty if it is missing or damaged, since no record depends on it."""
    try:
        record = json.loads(storage.read(os.path.join(folder, RUN)))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}


@dataclass(frozen=True)
class Version:
    """One version of a dataset."""

    folder: str
    """Its path with pointers followed, so that it stays the same when `latest` moves."""
    manifest: Manifest

    @property
    def name(self) -> str:
        return os.path.basename(self.folder)

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def statistics(self) -> Statistics:
        path = self.path(STATISTICS)
        try:
            return Statistics.model_validate_json(storage.read(path))
        except (FileNotFoundError, ValueError):
            raise DataLossError(f"{messages.path(path)} is missing or damaged. {AGAIN}") from None

    def run_record(self) -> dict[str, Any]:
        return read_run_record(self.folder)

    def inputs(self) -> list[InputFile] | None:
        """Reads the list of files that it was made from. Returns None if that is missing or damaged."""
        try:
            with storage.open_file(self.path(INPUTS)) as file:
                return list(from_lines(file))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    @functools.cached_property
    def input_checksums(self) -> dict[str, str]:
        return {file.path: file.xxh3_128 for file in self.inputs() or () if file.xxh3_128}

    def split(self, name: str) -> Split:
        if not isinstance(name, str) or name not in self.manifest.splits:
            suggestion = messages.suggest(name, self.manifest.splits)
            raise ConfigError(f"{messages.path(self.folder)} has no split {messages.quote(name)}. {suggestion}")
        return self.manifest.splits[name]


def follow(path: str) -> str:
    """Resolves links, and the pointers of an output folder."""
    if os.path.basename(path) in (LATEST, FAILED) and (target := storage.of(path).read_pointer(path)):
        path = storage.join(os.path.dirname(path), target)
    return storage.real(path)


def find_version(path: str) -> Version | None:
    """Finds the version that a folder is, or the latest in an output folder. Returns None if it is neither."""
    path = storage.absolute(path)
    for folder in map(follow, (path, os.path.join(path, LATEST))):
        if storage.is_file(os.path.join(folder, MANIFEST)):
            return Version(folder, read_manifest(folder))
    if Output(path).target_of(LATEST) or any(storage.stat(os.path.join(path, n)) for n in (DRAFTS, FAILED_REJECTS)):
        raise ConfigError(f"{messages.path(path)} has no latest version. Build the dataset first.")
    if time_of(os.path.basename(path)) and storage.is_folder(os.path.dirname(path)) and not storage.stat(path):
        if not Output(os.path.dirname(path)).own_names():
            raise ConfigError(
                f"{messages.path(path)} is not there. Name a version with its output folder: OUT/VERSION."
            )
        raise ConfigError(f"{messages.path(path)} is not there, and may have been pruned. {KEEP_IT}")
    return None


def open_version(path: str, name: str | None = None) -> Version:
    """Opens the latest version at a path, or the one of that name. Raises ConfigError."""
    if name not in (None, LATEST) and os.path.basename(follow(storage.absolute(path))) != name:
        if version := find_version(os.path.join(path, name)):
            return version
        if storage.is_folder(path):
            raise ConfigError(
                f"{messages.path(path)} has no version {name!r}. {messages.suggest(name, list_versions(path))}"
            )
    elif version := find_version(path):
        return version
    problem = "has no manifest" if storage.stat(path) else "is not there"
    raise ConfigError(
        f"{messages.path(path)} {problem}. Name the output folder of a build, or read other files with TFRecordDataset."
    )


def list_versions(folder: str) -> list[str]:
    """Lists a folder's versions, oldest first, with any copies that were put there under other names."""
    folders = (os.path.basename(entry.path) for entry in storage.entries(folder) if entry.is_folder)
    return sorted(name for name in folders if name not in (LATEST, FAILED) and Output(folder).is_published(name))
