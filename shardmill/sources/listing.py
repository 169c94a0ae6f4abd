"""From a source's `paths` to its files."""

from __future__ import annotations

import fnmatch
import glob
import itertools
import os
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

from shardmill import messages
from shardmill.errors import ConfigError, DataError
from shardmill.sources.base import File, Format

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "_success"}


class Listing(NamedTuple):
    files: list[File]
    skipped: list[str]
    """Hidden files and folders, and files of other kinds."""


class _Walker:
    """Finds files, keeping out of the output folder and of loops of links."""

    def __init__(self, output: str) -> None:
        self.output = os.path.realpath(output)
        self.skipped: set[str] = set()

    def _children(self, folder: str, pattern: str) -> Iterator[os.DirEntry[str]]:
        with os.scandir(folder) as entries:
            matches = [entry for entry in entries if fnmatch.fnmatchcase(entry.name, pattern)]
        for entry in matches:
            hidden = entry.name.startswith((".", "~$")) and not pattern.startswith(".")
            if hidden or entry.name.lower() in _CLUTTER:
                self.skipped.add(entry.path)
            elif not entry.is_dir() or os.path.realpath(entry.path) != self.output:
                yield entry

    def folders(self, folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
        """The folder and all those below it."""
        real = os.path.realpath(folder)
        if real not in above:
            yield folder
            for entry in self._children(folder, "*"):
                if entry.is_dir():
                    yield from self.folders(entry.path, (*above, real))

    def files(self, folder: str) -> list[str]:
        return [e.path for below in self.folders(folder) for e in self._children(below, "*") if not e.is_dir()]

    def match(self, path: str, parts: list[str]) -> Iterator[str]:
        if not parts or parts == ["**"]:
            yield path
        elif not os.path.isdir(path):
            return
        elif parts[0] == "**":
            for folder in self.folders(path):
                yield from self.match(folder, parts[1:])
        elif os.path.lexists(literal := os.path.join(path, parts[0])):  # Even if it holds brackets.
            yield from self.match(literal, parts[1:])
        else:
            for entry in self._children(path, parts[0]):
                yield from self.match(entry.path, parts[1:])


def _split_glob(pattern: str, folder: str) -> tuple[str, list[str]]:
    """The part of the pattern that exists as it is written, and the rest."""
    pattern = os.path.expanduser(pattern)
    root, parts = (os.sep if os.path.isabs(pattern) else folder), [p for p in pattern.split("/") if p]
    while parts and os.path.lexists(os.path.join(root, parts[0])):
        root = os.path.join(root, parts.pop(0))
    # A `..` that follows a link leads to the parent of its target, which normpath cannot know.
    plain = os.path.normpath(root)
    return (plain if os.path.realpath(plain) == os.path.realpath(root) else os.path.realpath(root)), parts


def _not_found(pattern: str, root: str, parts: list[str]) -> ConfigError:
    if glob.has_magic(parts[0]):
        problem = f"matches no file in {messages.path(root)}."
    else:
        names = sorted(os.listdir(root)) if os.path.isdir(root) else []
        problem = f"is not there: {messages.path(root)} has no {parts[0]!r}. {messages.suggest(parts[0], names)}"
    return ConfigError(f"The source {pattern!r} {problem}\nCorrect `paths`, which is relative to the config file.")


def _source_order(file: File) -> tuple[bytes, str]:
    """UTF-8 bytes, composed, since some file systems store an accent apart from its letter."""
    return os.fsencode(unicodedata.normalize("NFC", file.path)), file.path


def all_files(pattern: str, folder: str) -> list[str]:
    """Of any format."""
    return sorted(itertools.chain(*_find(pattern, folder, _Walker(os.devnull))[1:]))


def _find(pattern: str, folder: str, walker: _Walker) -> tuple[str, list[str], list[str]]:
    """Where a pattern starts, the files that it names, and those in the folders that it names."""
    root, parts = _split_glob(pattern, folder)
    if not parts and os.path.realpath(root) == walker.output:
        raise ConfigError(f"The source {pattern!r} is the output folder itself.\nGive `output` a folder of its own.")
    matches = list(walker.match(root, parts))
    if not matches:
        raise _not_found(pattern, root, parts)
    folders = set(filter(os.path.isdir, matches))
    return root, [path for path in matches if path not in folders], [p for item in folders for p in walker.files(item)]


def list_files(format: Format[Any, Any], folder: str, output: str) -> Listing:
    """The files of one source, each once, in source order."""
    walker = _Walker(output)
    found: dict[str, str] = {}
    for pattern in format.source.paths:
        root, named, in_folders = _find(pattern, folder, walker)
        paths = format.pick(named, in_folders)
        if not paths:
            raise DataError(
                f"The source {pattern!r} holds no {format.source.format} files. Add some, or correct `paths`."
            )
        walker.skipped.update(named, in_folders)
        root = root if os.path.isdir(root) else os.path.dirname(root)
        found = dict.fromkeys(paths, root) | found
    files = [File(path, root, os.path.getsize(path)) for path, root in found.items()]
    return Listing(sorted(files, key=_source_order), sorted(walker.skipped - found.keys()))
