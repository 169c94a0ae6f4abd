"""What zips and tars share: the names of their members, and what can be wrong with them."""

from __future__ import annotations

import abc
import errno
import io
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shardmill import messages
from shardmill.errors import DataError
from shardmill.storage.base import Entry

MOST_EXPANSION, ALWAYS_ALLOWED = 500, 256_000_000
"""Compressed data may expand to so many times its size, or to so many bytes if that is more."""

MOST_DEPTH = 200
"""The most folders that a file may lie in, below a source's own folder or in an archive."""
LINK = "is a link or a device in its archive, and those are not followed"
EXPANDS = f"expands to over {MOST_EXPANSION} times its compressed size"


class MemberError(OSError):
    """One member cannot be read, and never will be, though the rest of its archive may."""

    fault: str
    """What is wrong, as a predicate."""

    @classmethod
    def of(cls, path: str, fault: str) -> MemberError:
        error = cls(errno.EIO, f"it {fault}.\nUnpack the archive, or make it again", path)
        error.fault = fault
        return error


class Member(NamedTuple):
    """A file in an archive."""

    name: str
    size: int
    offset: int
    fault: str = ""
    """Why it cannot be read, as a predicate."""


def expansion_limit(stored_size: int) -> int:
    return max(ALWAYS_ALLOWED, MOST_EXPANSION * stored_size)


def check_expansion(entry: Entry, end: int, name: str = "") -> None:
    """Refuses an archive whose content reaches as far as `end`, if that is too far."""
    if end > expansion_limit(entry.size):
        path = f"{entry.path}/{name}" if name else entry.path
        raise DataError(f"{messages.path(path)} {EXPANDS}.\nIf it really is data, unpack the archive.")


def damaged_error(path: str, cause: object) -> DataError:
    return DataError(f"{messages.path(path)} is a cut or damaged archive: {cause}.\nDownload or copy it again.")


def plain_name(name: str) -> str:
    """Drops a leading `/`, and each `.` and `..`, so that every member lies inside its archive."""
    if name.startswith(("/", ".")) or name.endswith("/") or "/." in name or "//" in name:
        return "/".join(part for part in name.split("/") if part not in ("", ".", ".."))
    return name


class Archive(abc.ABC):
    """The members of one archive, by name. Of two with one name the last counts, as it does in unpacking."""

    def __init__(self, entry: Entry, members: Iterable[Member]) -> None:
        self.entry = entry
        self.members = {member.name: member for member in members if member.name}
        self.folders: dict[str, list[str]] = {"": []}
        """The names directly in each folder."""
        for name in self.members:
            if name.count("/") > MOST_DEPTH:
                raise DataError(
                    f"{messages.path(entry.path)} has a member that is over {MOST_DEPTH} folders deep: "
                    f"{messages.quote(name)}.\nMake the archive again without it."
                )
            self._add(name)
        if both := self.folders.keys() & self.members.keys():
            raise damaged_error(entry.path, f"{messages.quote(min(both))} is both a file and a folder")
        names = (name for name in (*self.folders, *self.members) if not name.isascii())
        self._composed = {unicodedata.normalize("NFC", name): name for name in names}

    def _add(self, name: str) -> None:
        """Enters a name in its folder, and likewise each folder above it that is new."""
        is_new = True
        while is_new:
            folder, _, last = name.rpartition("/")
            is_new = folder not in self.folders
            self.folders.setdefault(folder, []).append(last)
            name = folder

    def as_stored(self, name: str) -> str:
        """Spells a name as the archive does. A Mac stores an accent apart from its letter, and people type it whole."""
        if name.isascii() or name in self.members or name in self.folders:
            return name
        return self._composed.get(unicodedata.normalize("NFC", name), name)

    def path_of(self, member: Member) -> str:
        return f"{self.entry.path}/{member.name}"

    @abc.abstractmethod
    def is_compressed(self, member: Member) -> bool:
        """Checks whether a member can be reached only by decompressing from some earlier point."""

    @abc.abstractmethod
    def open(self, member: Member) -> io.BufferedReader: ...

    @abc.abstractmethod
    def read(self, member: Member, offset: int, size: int) -> bytes:
        """Reads a range that lies within a member."""

    def read_together(self, members: Sequence[Member]) -> dict[str, bytes]:
        """Reads, by name, those of some small members that it can read faster at once. It raises for none of them."""
        return {}
