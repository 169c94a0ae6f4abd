"""What every input format provides."""

from __future__ import annotations

import abc
import bisect
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import xxhash

from shardmill import messages, storage
from shardmill.codec.data import Buffer, Integers
from shardmill.errors import DataError
from shardmill.reasons import Reason
from shardmill.sources.files import COMPRESSED_SUFFIXES, KnownFile
from shardmill.sources.renaming import Renaming
from shardmill.spec.columns import resolve_columns
from shardmill.spec.features import AnyFeature, Features
from shardmill.spec.limits import Limits
from shardmill.storage.globbing import Walker

SourceT = TypeVar("SourceT")
DetailT = TypeVar("DetailT")


class ChunkSize(NamedTuple):
    """The most bytes and rows that a chunk should hold."""

    bytes: int
    rows: int

    def rows_of(self, row_bytes: int) -> int:
        """Counts how many rows of this size fit in a chunk. It is at least one."""
        return max(1, min(self.rows, self.bytes // max(row_bytes, 1)))


class File(NamedTuple):
    """A file of a source, as it was when it was listed."""

    path: str
    root: str
    """The folder that the source named, or the part of its glob before the first wildcard."""
    size: int
    stamp: str = ""
    days: tuple[str, ...] = ()
    """The patterns of a window that matched it, each with its date filled in."""
    view: tuple[bytes, ...] = ()
    """What its table's metadata says of it, such as which rows are deleted. Only its format can read that."""

    @property
    def view_digest(self) -> str | None:
        return xxhash.xxh3_128_hexdigest(b"".join(map(xxhash.xxh3_128_digest, self.view))) if self.view else None

    @property
    def relative_path(self) -> str:
        """Its path from `root`."""
        return self.path[len(self.root) :].lstrip("/")


@dataclass(frozen=True)
class Chunk(Generic[DetailT]):
    """Whole rows that one worker can parse without seeing any others."""

    rows: int
    bytes: int
    detail: DetailT
    """Whatever the format needs in order to find and parse them."""
    content: Buffer | None = None
    """Their bytes, where a worker cannot seek to them, as in a compressed file."""
    lacks: tuple[str, ...] = ()
    """The columns that its file has not, though features read them from other files of the source."""
    joined: tuple[tuple[Chunk[DetailT], slice | None], ...] = ()
    """If it was joined from those of small files, each of them, with its part of `content`. `detail` is the first's."""

    @classmethod
    def join(cls, chunks: Sequence[Chunk[DetailT]]) -> Chunk[DetailT]:
        """Makes one chunk of several that have the same `Format.join_key`."""
        joined, content = [], bytearray()
        for chunk in chunks:
            start = len(content)
            content += b"" if chunk.content is None else memoryview(chunk.content)
            part = None if chunk.content is None else slice(start, len(content))
            joined.append((dataclasses.replace(chunk, content=None), part))
        rows, size = sum(chunk.rows for chunk in chunks), sum(chunk.bytes for chunk in chunks)
        return cls(rows, size, chunks[0].detail, content or None, chunks[0].lacks, tuple(joined))

    def by_file(self) -> list[Chunk[DetailT]]:
        """Gives back the chunks that it was joined from, or else itself."""
        content = memoryview(b"" if self.content is None else self.content)
        chunks = [dataclasses.replace(chunk, content=content[part]) if part else chunk for chunk, part in self.joined]
        return chunks or [self]


def row_paths(paths: Sequence[str], rows: Sequence[int]) -> Callable[[int], str]:
    """Makes `Rows.path` for some files that give so many rows each."""
    ends = list(itertools.accumulate(rows))
    return lambda row: paths[bisect.bisect_right(ends, row, hi=len(ends) - 1)]


@dataclass(frozen=True)
class Scanned:
    """What a scan learnt of its input as a whole."""

    path: str
    checksum: int
    """XXH3-128. Where inputs share a `path`, their checksums add up, modulo 2**128."""
    detected: tuple[str, ...] = ()
    """What was worked out about how it was saved."""
    digests: Mapping[str, int | None] | None = None
    """XXH3-128 of each file that was read, unless that is just `path`. A file that cannot be read has None."""
    guesses: dict[str, str] = field(default_factory=dict)
    """The value that was guessed for each key of the source on which its files must agree."""
    options: dict[str, Any] = field(default_factory=dict)
    """The keys that would spell out what is unusual in how it was saved."""


class Unreadable(NamedTuple):
    """A row that has no columns to validate."""

    row: int
    reason: Reason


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
    notices: list[tuple[str, int]] = field(default_factory=list)
    """Warnings: each is a text that has a place for {count}, and the number of rows that it is about."""
    known_files: dict[str, KnownFile] = field(default_factory=dict)
    """The files that cells name, where the scan has already looked at them."""
    seen_files: list[tuple[str, storage.Entry | None, bytes]] = field(default_factory=list)
    """The other files that made rows unreadable, as `ReferredFiles` notes them."""

    def describe(self) -> str:
        """Says where the readable rows are, for a message."""
        first, last = self.positions[[0, -1]].tolist() if len(self.positions) else (0, 0)
        if self.lines[first]:
            return f"{messages.path(self.path(first))}, lines {self.lines[first]} to {self.lines[last]}"
        return f"{messages.path(self.path(first))} to {messages.path(self.path(last))}"


def describe_row(columns: dict[str, pa.Array], row: int) -> bytes:
    """Writes a row's values out for a message, where the row was never stored as text."""
    cells = (f"{name}={item.slice(row, 1).to_string(window=4, skip_new_lines=True)}" for name, item in columns.items())
    return messages.shorten(" ".join(cells), 500).encode(errors="replace")


class Wanted(dict[str, AnyFeature | None]):
    """Columns to parse, each with a feature that reads it, if any is known."""

    stacked: frozenset[str] = frozenset()
    """The columns that each give one value of a vector."""

    as_written = False
    """Whether values must have one type in every chunk, even if that is text."""

    @classmethod
    def of(cls, resolved: dict[str, list[str]], features: Features) -> Wanted:
        """Collects the columns that some features read, from the result of `Format.resolve`."""
        wanted = cls({column: features[name] for name, columns in resolved.items() for column in columns})
        wanted.stacked = frozenset(column for columns in resolved.values() if len(columns) > 1 for column in columns)
        return wanted

    def numbers(self) -> dict[str, np.dtype[Any]]:
        """Gives the type of each column that has one number in each cell."""
        return {
            name: feature.number_type
            for name, feature in self.items()
            if feature and feature.number_type and (not feature.dimensions or name in self.stacked)
        }


class Format(abc.ABC, Generic[SourceT, DetailT]):
    """Reads one source. A subclass defines `scan`, `columns` and `parse`.

    A build lists the source's files, and `group` divides them into inputs. One worker scans each input, and divides
    it into chunks. Any worker can then parse any chunk.
    """

    extensions: ClassVar[tuple[str, ...]]
    """The extensions, in lower case, that pick this format's files out of a folder."""

    gives_text: ClassVar[bool] = False
    """Whether its binary columns are text whose encoding is not yet checked."""
    wraps_scalars: ClassVar[bool] = False
    """Whether it holds a single value as a list of one."""

    samples_columns: ClassVar[bool] = False
    """Whether rows name their own columns, so that only those of the first few are known."""
    columns_vary: ClassVar[bool] = False
    """Whether one file may lack a column that another has."""

    joins_files: ClassVar[bool] = False
    """Whether `parse` takes a chunk that was joined from several files. Such a format defines `join_key`."""

    def __init__(
        self, source: SourceT, features: Features | None = None, limits: Limits | None = None, folder: str = ""
    ) -> None:
        self.source = source
        self.features = features or {}
        self.limits = limits or Limits()
        self.folder = folder
        self.renaming = Renaming(getattr(source, "rename", {}))

    def resolve(self, features: Features, available: Sequence[str], place: str) -> dict[str, list[str]]:
        """Finds each feature's columns among those of one file, by the file's own names for them.

        A feature that takes missing values may name one that is not there. Raises ConfigError, which names `place`.
        """
        names = self.renaming.new_names(available) if self.renaming else available
        if self.renaming and not self.samples_columns:
            self.renaming.require_distinct(available, place)
        resolved = resolve_columns(features, names, place, sampled=self.samples_columns, partial=True)
        if not self.renaming:
            return resolved
        olds = dict(zip(names, available, strict=True))
        return {
            name: [olds.get(column) or self.renaming.in_file(column, available) for column in columns]
            for name, columns in resolved.items()
        }

    def header(self, file: File) -> Sequence[str]:
        """Lists a file's columns, reading as little of it as it can. A file with no rows may have none."""
        first = next(self.scan([file], ChunkSize(bytes=1 << 20, rows=1)))
        return self.columns(first.detail) if isinstance(first, Chunk) else []

    def join_key(self, detail: DetailT) -> Hashable:
        """Gives a key that is the same for chunks that can be parsed as one, or None if this one cannot."""
        raise NotImplementedError

    def check_width(self, path: str, columns: int) -> None:
        if columns > self.limits.columns:
            raise DataError(f"{messages.path(path)} has {columns:,} columns: {self.limits.exceeded('columns')}.")

    def discover(self, chunk: Chunk[DetailT]) -> Sequence[str]:
        """Finds every column of a chunk, even if that means reading all its rows."""
        return self.columns(chunk.detail)

    def survey(self, chunk: Chunk[DetailT]) -> Rows | None:
        """Parses every column for `init`, if it has a faster way than `discover` and `parse`."""
        return None

    def decimal_mark(self, detail: DetailT) -> str | None:
        """Gives the decimal mark of a chunk's numbers, where its file has shown one or the source names one."""
        return None

    def is_string(self, name: str, rows: Rows) -> bool:
        """Checks whether a column that comes as text was marked as text, and so holds no numbers."""
        return False

    def is_binary(self, name: str) -> bool:
        """Checks whether a column holds bytes, although the format `gives_text` in its others."""
        return False

    def has_extension(self, path: str) -> bool:
        """Checks whether a file is named as this format's are, ignoring a suffix for compression."""
        stem, extension = os.path.splitext(path.lower())
        return (os.path.splitext(stem)[1] if extension in COMPRESSED_SUFFIXES else extension) in self.extensions

    def own_files(self) -> list[File]:
        """Lists the source's files, if it knows them without looking for its `paths`."""
        return []

    def pick(self, named: list[str], in_folders: list[str]) -> list[str]:
        """Chooses the files to read: every named one and, from folders, those with our extensions.

        If no file in the folders has one of the extensions, all of them are read.
        """
        plain = set(filter(self.has_extension, in_folders))
        zips = {path for path in in_folders if path.lower().endswith(".zip") and self.has_extension(path[:-4])}
        chosen = plain | {path for path in zips if path[:-4] not in plain}  # Otherwise it has been unpacked.
        return named + ([path for path in in_folders if path in chosen] or in_folders)

    def reads_whole(self, archive: str) -> bool:
        """Checks whether a zip or a tar is one file of this format. Any other is read as a folder."""
        return False

    def complete(self, files: list[File], walker: Walker) -> list[File]:
        """Turns the files that `paths` matched into all that the source reads, as by adding their images."""
        return files

    def identify(self, path: str) -> str:
        """Gives a key that is the same for two paths whose rows would be the same rows."""
        return storage.real(path)

    def in_real_folder(self, path: str) -> str:
        """Follows the links in a path's folder, but not one that the file itself is."""
        folder, slash, name = path.rpartition("/")
        return self._real_folder(folder + slash) + name

    @functools.cached_property
    def _real_folder(self) -> Callable[[str], str]:
        return functools.cache(lambda start: os.path.join(storage.real(os.path.dirname(start)), ""))

    def describe(self, files: Sequence[File]) -> str:
        """Names what gives an input its columns, as the subject of a sentence."""
        return messages.path(files[0].path)

    def group(self, files: Sequence[File], size: ChunkSize) -> Iterator[Sequence[File]]:
        """Divides a source's files into inputs, each of which one worker scans."""
        return ([file] for file in files)

    @abc.abstractmethod
    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[DetailT] | Scanned]:
        """Reads an input once. Yields its chunks, and then what it found."""

    @abc.abstractmethod
    def columns(self, detail: DetailT) -> Sequence[str]:
        """Lists the names of a chunk's columns."""

    @abc.abstractmethod
    def parse(self, chunk: Chunk[DetailT], wanted: Wanted) -> Rows:
        """Parses the wanted columns of a chunk."""
