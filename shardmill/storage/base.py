"""What a place that holds files must provide."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from io import BufferedReader
from typing import BinaryIO, NamedTuple


class Entry(NamedTuple):
    path: str
    size: int = 0
    stamp: str = ""
    """It changes whenever the content does. In a bucket it is the store's checksum, and changes only then."""
    is_folder: bool = False


class Store(abc.ABC):
    """Faults are raised as OSError with a file name, and an absent file as FileNotFoundError."""

    @abc.abstractmethod
    def open(self, path: str) -> BufferedReader: ...

    @abc.abstractmethod
    def read(self, path: str, offset: int = 0, size: int | None = None) -> bytes:
        """Fewer than `size` bytes only at the file's end."""

    @abc.abstractmethod
    def stat(self, path: str) -> Entry | None: ...

    @abc.abstractmethod
    def entries(self, folder: str) -> list[Entry]:
        """What is directly in a folder, in any order. Nothing, if it is not there."""

    @abc.abstractmethod
    def real(self, path: str) -> str:
        """The same for every path that leads to one file."""

    @abc.abstractmethod
    def create(self, path: str, scratch: str, durable: bool) -> AbstractContextManager[BinaryIO]:
        """The file appears whole, or not at all. Until then it may be kept in the folder `scratch`."""

    @abc.abstractmethod
    def remove(self, paths: Sequence[str]) -> None:
        """Files, or empty folders. Anything else is left as it is."""

    @abc.abstractmethod
    def remove_tree(self, folder: str) -> None: ...

    @abc.abstractmethod
    def update(self, path: str, change: Callable[[bytes | None], bytes | None], scratch: str) -> None:
        """Replaces a small file with `change(content)`, unless that is None. No other update comes between."""

    @abc.abstractmethod
    def read_pointer(self, path: str) -> str | None:
        """The relative path that a pointer holds."""

    @abc.abstractmethod
    def move_pointer(self, path: str, choose: Callable[[str | None], str | None], scratch: str) -> None:
        """As `update`, for a pointer."""
