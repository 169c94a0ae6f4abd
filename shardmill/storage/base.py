"""What a place that holds files must provide."""

from __future__ import annotations

import abc
import io
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from io import BufferedReader
from typing import Any, BinaryIO, NamedTuple


class Entry(NamedTuple):
    """A file or a folder, as it was when it was looked up."""

    path: str
    size: int = 0
    stamp: str = ""
    """It changes whenever the content does. In a bucket it is the store's checksum, where the store gives one.

    A listing and a `stat` may give different stamps for the same content, so `has_stamp` has the last word.
    """
    is_folder: bool = False
    is_special: bool = False
    """Whether it is a pipe, a socket or a device, which reading could wait on for ever."""


class Readable(abc.ABC):
    """A place to read files from. It raises OSError with a file name, and FileNotFoundError for an absent file."""

    @abc.abstractmethod
    def open(self, path: str) -> BufferedReader: ...

    @abc.abstractmethod
    def read(self, path: str, offset: int = 0, size: int | None = None) -> bytes:
        """Reads `size` bytes from `offset`, or fewer at the file's end. With no size, reads the rest."""

    @abc.abstractmethod
    def stat(self, path: str) -> Entry | None: ...

    @abc.abstractmethod
    def entries(self, folder: str) -> list[Entry]:
        """Lists what is directly in a folder, in any order. A folder that is not there is empty."""

    def has_stamp(self, path: str, stamp: str | None) -> bool:
        """Checks whether a file is still as it was when a listing or a `stat` gave it this stamp."""
        entry = self.stat(path)
        return entry is not None and entry.stamp == stamp

    def read_together(self, paths: Sequence[str]) -> list[bytes | None]:
        """Reads small files, where that is faster than one by one. None leaves a file, and any error, to `read`."""
        return [None] * len(paths)

    def is_compressed(self, path: str) -> bool:
        """Checks whether a file is decompressed as it is read, so that a part of it may cost as much as the whole."""
        return False


class Store(Readable):
    """A place that holds files, and takes new ones."""

    @abc.abstractmethod
    def real(self, path: str) -> str:
        """Resolves a path to one that is the same for every path that leads to that file."""

    @abc.abstractmethod
    def create(self, path: str, scratch: str, durable: bool) -> AbstractContextManager[BinaryIO]:
        """Opens a file for writing, which appears whole or not at all. Until then it may be kept in `scratch`."""

    @abc.abstractmethod
    def remove(self, paths: Sequence[str]) -> None:
        """Removes files, or empty folders. Anything else is left as it is."""

    @abc.abstractmethod
    def remove_tree(self, folder: str) -> None: ...

    @abc.abstractmethod
    def update(self, path: str, change: Callable[[bytes | None], bytes | None], scratch: str) -> None:
        """Replaces a small file with `change(content)`, unless that is None. No other update comes between."""

    @abc.abstractmethod
    def read_pointer(self, path: str) -> str | None:
        """Reads the relative path that a pointer holds. Returns None if there is no such pointer."""

    @abc.abstractmethod
    def move_pointer(self, path: str, choose: Callable[[str | None], str | None], scratch: str) -> None:
        """Points a pointer at `choose(target)`, unless that is None. No other move comes between."""


class RangeFile(io.RawIOBase):
    """A file, given its size and a function that reads up to so many bytes of it from an offset."""

    def __init__(self, size: int, read: Callable[[int, int], bytes], close: Callable[[], None] = lambda: None) -> None:
        self._size, self._read, self._close, self._position = size, read, close, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        self._position = max(origin + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._size - self._position)
        data = self._read(self._position, size) if size > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(max(self._size - self._position, 0)) or b"", b""))

    def close(self) -> None:
        self._close()
        super().close()
