"""Expands a file, a folder or a glob into files, in the same way on a disk as in a bucket."""

from __future__ import annotations

import fnmatch
import glob
import itertools
import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from shardmill import messages, storage
from shardmill.errors import ConfigError
from shardmill.storage.archives.base import MOST_DEPTH
from shardmill.storage.base import Entry

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "_success", "", "@eadir", "$recycle.bin", "#recycle"}
_WRITERS_FOLDERS = re.compile(
    r"_temporary(-.*)?|_delta_log|_spark_metadata|_symlink_format_manifest|_impala_insert_staging|beam-temp-.+"
    r"|_tmp(\..*)?|_checkpoints?"
)
_WRITERS_FILES = re.compile(
    r"_(committed|started)_\w+|_(common_)?metadata|_SUCCESS\..*|_MANIFEST(\.json)?|.*(\.crc|_\$folder\$|\._COPYING_)"
    r"|_(metadata|manifest|schema|stats)\.json"
)

Listings = Mapping[str, list[Entry]]
"""The entries of some folders."""


class Found(NamedTuple):
    """What a pattern matches."""

    root: Entry
    """The part of the pattern that is there as it is written."""
    rest: list[str]
    named: list[Entry]
    in_folders: list[Entry]
    """The files at any depth in the folders that the pattern names."""
    has_match: bool


def is_hidden(name: str) -> bool:
    """Checks whether a name is hidden, or is one that systems leave in any folder."""
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def _is_no_data(entry: Entry, name: str, pattern: str) -> bool:
    """Checks whether an entry is hidden or a writer's bookkeeping, and the pattern does not ask for its kind."""
    if is_hidden(name):
        return not (name.startswith(".") and pattern.startswith("."))
    bookkeeping = _WRITERS_FOLDERS if entry.is_folder else _WRITERS_FILES
    return entry.is_special or bool(bookkeeping.fullmatch(name) and not bookkeeping.fullmatch(pattern))


def _existing(path: str) -> Entry | None:
    return storage.stat(path or os.curdir) or (Entry(path) if os.path.islink(path) else None)


def _entered(entry: Entry) -> Entry:
    """Turns an archive into a folder, for a pattern that goes on after its name."""
    return entry._replace(is_folder=True) if storage.is_archive(entry.path) else entry


def split_glob(pattern: str, folder: str) -> tuple[Entry, list[str]]:
    """Splits a pattern into its longest start that is there, even if that holds brackets, and the rest."""
    root, rest = storage.join(folder, pattern), list[str]()
    while (entry := _existing(root)) is None and not storage.is_root(root):
        root, name = os.path.split(root)
        rest = [name, *rest] if name else rest
    if root and not storage.is_url(root):
        # A `..` that follows a link leads to the parent of its target, which normpath cannot know.
        plain = os.path.normpath(root)
        root = plain if os.path.realpath(plain) == os.path.realpath(root) else os.path.realpath(root)
    entry = (entry or Entry(root, is_folder=True))._replace(path=root)
    return _entered(entry) if rest else entry, rest


class Walker:
    """Lists folders, each once. It keeps out of what is no data, loops of links, and one folder to `avoid`."""

    def __init__(self, avoid: str | None = None, listings: Listings | None = None) -> None:
        self.avoid = avoid and storage.real(avoid)
        self.listings = dict(listings or {})
        self.skipped: set[str] = set()
        self._found: dict[tuple[str, str], Found] = {}

    def _entries(self, folder: str) -> list[Entry]:
        if folder not in self.listings:
            entries = storage.entries(folder or os.curdir)
            self.listings[folder] = entries if folder else [e._replace(path=os.path.basename(e.path)) for e in entries]
        return self.listings[folder]

    def children(self, folder: str, pattern: str) -> Iterator[Entry]:
        """Yields the entries of a folder whose names match a pattern, and notes those that are no data as skipped."""
        for entry in self._entries(folder):
            name = entry.path.rpartition("/")[2]
            if pattern != "*" and not fnmatch.fnmatchcase(name, pattern):
                continue
            if _is_no_data(entry, name, pattern):
                self.skipped.add(entry.path)
            elif not entry.is_folder or storage.real(entry.path) != self.avoid:
                yield entry

    def _folders(self, folder: Entry, above: tuple[str, ...] = ()) -> Iterator[Entry]:
        """Yields the folder and all those below it."""
        real = storage.real(folder.path)
        if len(above) > MOST_DEPTH:
            raise ConfigError(f"{messages.path(above[0])} has folders that are over {MOST_DEPTH} deep. Narrow `paths`.")
        if real not in above:
            yield folder
            for entry in self.children(folder.path, "*"):
                if entry.is_folder:
                    yield from self._folders(entry, (*above, real))

    def _match(self, entry: Entry, parts: list[str]) -> Iterator[Entry]:
        if not parts or parts == ["**"]:
            yield entry
        elif not entry.is_folder:
            return
        elif parts[0] == "**":
            for folder in self._folders(entry):
                yield from self._match(folder, parts[1:])
        else:
            literal = os.path.join(entry.path, parts[0])
            if glob.has_magic(parts[0]):
                same = [child for child in self._entries(entry.path) if child.path == literal]
                children = same or list(self.children(entry.path, parts[0]))
            else:
                existing = _existing(literal)
                children = [existing] if existing else []
            enters_archives = len(parts) > 1 and storage.is_named_as_archive(parts[0])  # `*.zip` does, and `*` not.
            for child in children:
                yield from self._match(_entered(child) if enters_archives else child, parts[1:])

    def below(self, root: Entry, rest: list[str]) -> Found:
        """Finds what the parts of a pattern match under its root."""
        matches = list(self._match(root, rest))
        for entry in matches:
            if entry.is_special:
                raise ConfigError(f"{messages.path(entry.path)} is a pipe or a device. Save its data in a file first.")
        folders = itertools.chain.from_iterable(self._folders(entry) for entry in matches if entry.is_folder)
        in_folders = [entry for folder in folders for entry in self.children(folder.path, "*") if not entry.is_folder]
        return Found(root, rest, [entry for entry in matches if not entry.is_folder], in_folders, bool(matches))

    def with_members(self, found: Found, archives: Collection[str]) -> Found:
        """Replaces some archives among what was found by their members, as though they were folders."""
        named, in_folders = ([e for e in some if e.path not in archives] for some in (found.named, found.in_folders))
        for path in sorted(archives):
            in_folders += self.below(Entry(path, is_folder=True), []).in_folders
        root = _entered(found.root) if found.root.path in archives else found.root
        return found._replace(root=root, named=named, in_folders=in_folders)

    def find(self, pattern: str, folder: str) -> Found:
        if (pattern, folder) not in self._found:
            self._found[pattern, folder] = self.below(*split_glob(pattern, folder))
        return self._found[pattern, folder]

    def branches(self, pattern: str, folder: str) -> Iterator[tuple[Entry, list[str]]]:
        """Divides the listing of a pattern by its first level of folders. Yields arguments for `below`."""
        root, rest = split_glob(pattern, folder)
        is_deep = not rest or rest[0] == "**"
        is_in_archive = storage.archive_of(f"{root.path}/")  # Whoever lists a part of one reads its whole index.
        if root.is_folder and not is_in_archive and (is_deep or glob.has_magic(rest[0])):
            children = self.children(root.path, "*" if is_deep else rest[0])
            yield from ((child, rest if is_deep else rest[1:]) for child in children if child.is_folder)
