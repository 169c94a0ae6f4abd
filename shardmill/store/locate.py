"""From what a user names to a version of a dataset, or to plain TFRecord files."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable
from dataclasses import dataclass

from shardmill import messages, storage
from shardmill.errors import ConfigError, DataLossError
from shardmill.statistics.model import Statistics
from shardmill.store.manifest import MANIFEST, STATISTICS, Manifest, Split, read_manifest
from shardmill.store.output import DRAFTS, FAILED_REJECTS, LATEST


@dataclass(frozen=True)
class Version:
    folder: str
    """With links resolved, so that it stays the same when `latest` moves."""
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
            raise DataLossError(f"{messages.path(path)} is missing or damaged. Copy or build it again.") from None

    def split(self, name: str) -> Split:
        if name not in self.manifest.splits:
            suggestion = messages.suggest(name, self.manifest.splits)
            raise ConfigError(f"{messages.path(self.folder)} has no split {messages.quote(name)}. {suggestion}")
        return self.manifest.splits[name]


def find_version(path: str) -> Version | None:
    """The version that a folder is, or the latest in an output folder. None if it is neither."""
    for folder in (path, os.path.join(path, LATEST)):
        if os.path.isfile(os.path.join(folder, MANIFEST)):
            resolved = os.path.realpath(folder)
            return Version(resolved, read_manifest(resolved))
    if any(os.path.lexists(os.path.join(path, name)) for name in (LATEST, DRAFTS, FAILED_REJECTS)):
        raise ConfigError(f"{messages.path(path)} has no latest version. Build the dataset first.")
    return None


def open_version(path: str, name: str | None = None) -> Version:
    """The latest version at a path, or the one of that name."""
    if name not in (None, LATEST) and os.path.basename(os.path.realpath(path)) != name:
        if version := find_version(os.path.join(path, name)):
            return version
        if os.path.isdir(path):
            raise ConfigError(
                f"{messages.path(path)} has no version {name!r}. {messages.suggest(name, list_versions(path))}"
            )
    elif version := find_version(path):
        return version
    problem = "has no manifest" if os.path.exists(path) else "is not there"
    raise ConfigError(
        f"{messages.path(path)} {problem}. Name the output folder of a build, or read other files with TFRecordDataset."
    )


def list_versions(folder: str) -> list[str]:
    """Oldest first."""
    names = (name for name in os.listdir(folder) if name != LATEST)
    return sorted(name for name in names if os.path.isfile(os.path.join(folder, name, MANIFEST)))


def find_files(patterns: Iterable[str]) -> list[str]:
    """Files, globs and folders, in the order given. The files of each are sorted, without hidden ones."""
    files = []
    for pattern in map(os.path.expanduser, patterns):
        if os.path.isdir(pattern):
            matches = glob.glob(os.path.join(glob.escape(pattern), "**"), recursive=True)
        else:
            matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
        matches = sorted((match for match in matches if not os.path.isdir(match)), key=os.fsencode)
        if not matches:
            raise ConfigError(f"No file matches {pattern!r}, from the folder {os.getcwd()}. Check the path.")
        files += matches
    return files


def find_dataset(paths: list[str]) -> Version | list[str]:
    """A version, or else plain TFRecord files."""
    if len(paths) == 1 and (version := find_version(paths[0])):
        return version
    files = find_files(paths)
    if manifests := [file for file in files if os.path.basename(file) == MANIFEST]:
        example = messages.path(os.path.dirname(manifests[0]))
        raise ConfigError(f"Name one dataset at a time, such as {example}, or else TFRecord files alone.")
    return files
