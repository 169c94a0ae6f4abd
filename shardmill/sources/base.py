"""What every input format provides."""

from __future__ import annotations

import abc
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, NamedTuple, TypeVar

import pyarrow as pa

from shardmill import messages
from shardmill.codec.data import Buffer, Integers
from shardmill.sources.files import COMPRESSED_SUFFIXES

SourceT = TypeVar("SourceT")
DetailT = TypeVar("DetailT")


class ChunkSize(NamedTuple):
    bytes: int
    rows: int


class File(NamedTuple):
    path: str
    root: str
    """The folder that the source named, or the part of its glob before the first wildcard."""
    size: int


@dataclass(frozen=True)
class Chunk(Generic[DetailT]):
    """Whole rows that one worker can parse without seeing any others."""

    rows: int
    bytes: int
    detail: DetailT
    """Whatever the format needs in order to find and parse them."""
    content: Buffer | None = None
    """Their bytes, where a worker cannot seek to them, as in a compressed file."""


@dataclass(frozen=True)
class Scanned:
    """What a scan learnt of its input as a whole."""

    path: str
    checksum: int
    """XXH3-128. Where inputs share a `path`, their checksums add up, modulo 2**128."""


class Unreadable(NamedTuple):
    """A row that has no columns to validate."""

    row: int
    reason: str


@dataclass
class Rows:
    """A parsed chunk. Rows are counted from its first one, unreadable ones included."""

    columns: dict[str, pa.Array]
    """The readable rows. Cells of text are binary, since their encoding is not yet checked."""
    positions: Integers
    """Which row each element of the columns is."""
    path: Callable[[int], str]
    """The file that a row is in."""
    lines: Integers
    """The line that each row starts on, from 1, or 0 where a row is a whole file."""
    text: Callable[[int], bytes]
    """A row as it was written."""
    folder: str
    """What paths in cells are relative to."""
    unreadable: list[Unreadable] = field(default_factory=list)


class Format(abc.ABC, Generic[SourceT, DetailT]):
    extensions: ClassVar[tuple[str, ...]]
    """In lower case. They pick this format's files out of a folder."""

    def __init__(self, source: SourceT) -> None:
        self.source = source

    def has_extension(self, path: str) -> bool:
        stem, extension = os.path.splitext(path.lower())
        return (os.path.splitext(stem)[1] if extension in COMPRESSED_SUFFIXES else extension) in self.extensions

    def pick(self, named: list[str], in_folders: list[str]) -> list[str]:
        """Every named file. From folders, those with our extensions, or all if none has one."""
        return named + (list(filter(self.has_extension, in_folders)) or in_folders)

    def identify(self, path: str) -> str:
        """The same for two paths whose rows would be the same rows."""
        return os.path.realpath(path)

    def describe(self, files: Sequence[File]) -> str:
        """What gives an input its columns, as the subject of a sentence."""
        return messages.path(files[0].path)

    def group(self, files: Sequence[File], size: ChunkSize) -> Iterator[Sequence[File]]:
        """Divides a source's files into inputs, each of which one worker scans."""
        return ([file] for file in files)

    @abc.abstractmethod
    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[DetailT] | Scanned]:
        """Reads an input once. Yields its chunks, and then what it found."""

    @abc.abstractmethod
    def columns(self, detail: DetailT) -> Sequence[str]:
        """The names of a chunk's columns."""

    @abc.abstractmethod
    def parse(self, chunk: Chunk[DetailT], columns: Sequence[str]) -> Rows:
        """The wanted columns of a chunk."""
