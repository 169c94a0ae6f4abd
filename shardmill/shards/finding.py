"""Finds the files, or the built dataset, that a user names to be read."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Iterable

from shardmill import messages, storage
from shardmill.codec.sidecars import find_sidecars
from shardmill.errors import ConfigError
from shardmill.storage.globbing import Walker, is_hidden
from shardmill.versions.locate import Version, find_version, follow
from shardmill.versions.manifest import INPUTS, MANIFEST
from shardmill.versions.output import LATEST


def _version_at(pointer: str) -> str | None:
    """Reads where a pointer leads. Returns None if it is a plain folder, or is not there."""
    if storage.is_url(pointer) and not pointer.startswith(storage.SCHEMES):
        return None
    return storage.of(pointer).read_pointer(pointer)


class Pins:
    """Puts its version in the place of `latest` in paths. Each is looked up once, so that they all agree."""

    def __init__(self) -> None:
        self._version_at = functools.cache(_version_at)

    def pin(self, path: str) -> str:
        before, latest, rest = f"/{path}".partition(f"/{LATEST}/")
        output = f"{before}/"[1:]
        target = self._version_at(output + LATEST) if latest else None
        return os.path.join(output, target, rest) if target else path


def _find(pattern: str, walker: Walker, pins: Pins) -> list[str]:
    # Only a disk can be listed through the pointer.
    found = walker.find(storage.absolute(pins.pin(pattern)) if storage.is_url(pattern) else pattern, "")
    if not found.named and not found.in_folders:
        place = "" if storage.is_url(pattern) else f", from the folder {os.getcwd()}"
        raise ConfigError(f"No file matches {pattern!r}{place}. Check the path.")
    return sorted({entry.path for entry in found.named + found.in_folders}, key=os.fsencode)


def is_our_manifest(path: str) -> bool:
    """Checks whether a file is a built dataset's manifest, whole or not. Other writers use that name too."""
    if os.path.basename(path) != MANIFEST:
        return False
    if storage.is_file(os.path.join(os.path.dirname(path), INPUTS)):
        return True
    content = storage.read_if_there(path) or b""
    return b'"format_version"' in content and b'"fingerprint"' in content


def find_files(patterns: Iterable[str], *, tfrecords: bool = False) -> list[str]:
    """Expands files, globs and folders in the order given. The files of each are sorted.

    Hidden files are left out. So, with a warning, are writers' bookkeeping and the sidecars of `tfrecords`.
    """
    files, walker, pins = [], Walker(), Pins()
    for pattern in patterns:
        found = _find(pattern, walker, pins)
        if tfrecords and not any(map(is_our_manifest, found)):
            sidecars = find_sidecars(found)
            walker.skipped |= sidecars
            found = [path for path in found if path not in sidecars]
        files += found
    if skipped := sorted(path for path in walker.skipped - set(files) if not is_hidden(os.path.basename(path))):
        warnings.warn(f"Skipped {messages.paths(skipped, 3)}: no data, by the look of it.", stacklevel=1)
    return files


def find_dataset(paths: list[str]) -> Version | list[str]:
    """Finds the version that some paths name, or else the plain TFRecord files."""
    if len(paths) == 1:
        manifest = os.path.join(follow(storage.absolute(paths[0])), MANIFEST)
        is_foreign = storage.is_file(manifest) and not is_our_manifest(manifest)
        if not is_foreign and (version := find_version(paths[0])):
            return version
    files = list(map(Pins().pin, find_files(paths, tfrecords=True)))
    if files[0].endswith((".yaml", ".yml")) and len(files) == 1:
        raise ConfigError(f"{messages.path(files[0])} looks like a config. Name its `output` folder instead.")
    if manifests := list(filter(is_our_manifest, files)):
        example = messages.path(os.path.dirname(manifests[0]))
        raise ConfigError(f"Name one dataset at a time, such as {example}, or else TFRecord files alone.")
    return files
