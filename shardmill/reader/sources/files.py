"""Anyone's files, read from start to end: TFRecords, lines, and records of one length."""

from __future__ import annotations

import abc
import contextlib
import functools
import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import xxhash

from shardmill import codec, messages, storage
from shardmill.codec.streams import DamagedStream, FileFrames, read_checked_frames, read_content, read_frames
from shardmill.errors import ConfigError, DataLossError
from shardmill.reader.context import ReadContext
from shardmill.reader.cursors import ChainCursor, Cursor, Place, TimedCursor, changed_error
from shardmill.reader.interleaving import InterleaveCursor
from shardmill.reader.nodes import Node, StreamNode
from shardmill.reader.sources.memory import TensorSlices
from shardmill.reader.threads import in_background
from shardmill.shards.finding import Pins
from shardmill.versions.leases import leases_on_files


class Record(bytes):
    """Bytes that know their file, so that a parser's error can name it. There is a subclass for each
    file, which costs a record nothing."""

    __slots__ = ()
    path: ClassVar[str]

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (bytes(self),)

    def place(self) -> str:
        """Names the record's file and number, which it finds by reading the file again."""
        with contextlib.suppress(OSError, DataLossError):
            for part in read_frames(self.path):
                records = part.frames.payloads().tolist()
                if self in records:
                    return f"{messages.path(self.path)}, record {part.first + records.index(self)}"
        return messages.path(self.path)


@functools.lru_cache(1024)
def record_type(path: str) -> type[Record]:
    return type("Record", (Record,), {"__slots__": (), "path": path})


def parse_compression(compression_type: str | None) -> str | None:
    """Translates TensorFlow's name for a compression. None, which asks for detection, stays None."""
    if compression_type is None:
        return None
    compression = compression_type.lower() or "none"
    if compression not in ("none", "gzip", "zlib"):
        raise ConfigError(f"compression_type is 'GZIP', 'ZLIB' or '', not {compression_type!r}. None detects it.")
    return compression


class Part(NamedTuple):
    """Consecutive records of a file, and where to read from to get them again."""

    offset: int
    """In the uncompressed content."""
    first: int
    """How many records come before that."""
    records: list[bytes]


class FileFormat(abc.ABC):
    """A way to divide a file into records."""

    @abc.abstractmethod
    def parts(self, path: str, offset: int = 0, first: int = 0) -> Iterator[Part]:
        """Reads a file's records many at a time, from its start or from that of an earlier part."""

    def arguments(self) -> list[str]:
        """Spells out, for a saved state, whatever decides which records there are."""
        return []

    def __call__(self, path: str) -> Iterator[list[bytes]]:
        return (part.records for part in self.parts(path))


@dataclass(frozen=True)
class TFRecords(FileFormat):
    compression: str | None = None
    checksums: bool = True
    skip_damaged: bool = False
    skipped: set[tuple[str, int]] = field(default_factory=set)

    def arguments(self) -> list[str]:
        return ["skip_damaged"] if self.skip_damaged else []

    def _skip(self, path: str, number: int, what: str) -> None:
        if (path, number) not in self.skipped:
            self.skipped.add((path, number))
            warnings.warn(f"Skipped {what}", stacklevel=1)

    def _intact_frames(self, path: str, offset: int, first: int) -> Iterator[FileFrames]:
        following = first
        try:
            for part in read_frames(path, self.compression, offset, first):
                intact, following = codec.check(part.frames), part.first + part.frames.size
                for number in (part.first + np.flatnonzero(~intact)).tolist():
                    self._skip(path, number, f"damaged records in {messages.path(path)}.")
                yield part._replace(frames=part.frames.select(intact))
        except DataLossError as error:
            self._skip(path, following, f"the rest of a file. {error}")

    def _frames(self, path: str, offset: int, first: int) -> Iterator[FileFrames]:
        if self.skip_damaged:
            return self._intact_frames(path, offset, first)
        read = read_checked_frames if self.checksums else read_frames
        return read(path, self.compression, offset, first)

    def parts(self, path: str, offset: int = 0, first: int = 0) -> Iterator[Part]:
        for part in self._frames(path, offset, first):
            records: list[bytes] = list(map(record_type(storage.absolute(path)), part.frames.payloads().tolist()))
            yield Part(part.offset, part.first, records)


def _content(path: str, compression: str | None, offset: int) -> Iterator[bytes]:
    try:
        yield from read_content(path, compression, offset)
    except DamagedStream as error:
        raise DataLossError(f"{messages.path(path)}: {error}") from None


@dataclass(frozen=True)
class TextLines(FileFormat):
    compression: str | None = None

    def parts(self, path: str, offset: int = 0, first: int = 0) -> Iterator[Part]:
        unfinished: list[bytes] = []
        for data in _content(path, self.compression, offset):
            end = data.rfind(b"\n") + 1
            if end:
                text = b"".join([*unfinished, data[:end]])
                lines = text.replace(b"\r\n", b"\n").split(b"\n")[:-1]
                yield Part(offset, first, lines)
                offset, first, unfinished = offset + len(text), first + len(lines), []
            unfinished.append(data[end:])
        last = b"".join(unfinished)
        if last:
            yield Part(offset, first, [last.removesuffix(b"\r")])


@dataclass(frozen=True)
class FixedLengthRecords(FileFormat):
    size: int
    header: int = 0
    footer: int = 0
    compression: str | None = None
    hop: int = 0
    """From one record's start to the next one's, if that is not `size`."""

    def arguments(self) -> list[str]:
        return [str(self.size), str(self.header), str(self.footer)]

    def parts(self, path: str, offset: int = 0, first: int = 0) -> Iterator[Part]:
        held, start, total, hop = b"", max(self.header - offset, 0), offset, self.hop or self.size
        for data in _content(path, self.compression, offset):
            held, total = held + data, total + len(data)
            starts = range(start, len(held) - self.footer - self.size + 1, hop)
            yield Part(self.header + first * hop, first, [held[at : at + self.size] for at in starts])
            start, first = start + len(starts) * hop, first + len(starts)
            held, start = held[start:], max(start - len(held), 0)
        body = total - self.header - self.footer
        if body < 0 or (not self.hop and body % self.size):
            raise DataLossError(
                f"{messages.path(path)} has {total:,} bytes, which is not whole records of {self.size:,} "
                f"after a header of {self.header} and a footer of {self.footer}. It is cut, or the sizes are wrong."
            )


class FilePaths(TensorSlices):
    """Gives the paths of files, and keeps the versions that they are in from being pruned."""

    def __init__(self, paths: Sequence[str | bytes]) -> None:
        self._leases = leases_on_files(paths)
        super().__init__(paths)


class ListedFiles(FilePaths):
    """Gives paths that stay right when `latest` moves. A saved state knows them as they were listed."""

    def __init__(self, paths: list[str]) -> None:
        self._as_listed = TensorSlices(paths)
        super().__init__(list(map(Pins().pin, paths)))

    def arguments(self) -> str:
        return self._as_listed.arguments()


class Files(StreamNode):
    """Reads the files that its parent names. With `at_once` above 1, it takes a record in turn from that many."""

    advice = "Run `shardmill index` on uncompressed TFRecords, or build a dataset and read it with load."
    looks_at_elements = True

    def __init__(self, name: str, paths: Node, format: FileFormat, at_once: int) -> None:
        super().__init__(paths)
        self.name = name
        self.format = format
        self._at_once = at_once

    def arguments(self) -> str:
        at_once = [f"num_parallel_reads={self._at_once}"] if self._at_once > 1 else []
        return ", ".join(self.format.arguments() + at_once)

    def cursor(self, context: ReadContext) -> Cursor:
        pins = Pins()

        def read(path: str, offset: int, first: int) -> Iterator[Part]:
            parts = self.format.parts(path, offset, first)
            return parts if self._at_once == 1 else in_background(parts, 1, context.pool)

        def open_file(path: str | bytes, position: int) -> tuple[str, Cursor]:
            pinned = pins.pin(os.fsdecode(path))
            context.memo.update(dict.fromkeys(leases_on_files([pinned])))  # They last as long as the pass.
            return "file", _FileCursor(pinned, read)

        cursor = InterleaveCursor(self.parent.cursor(context), open_file, self._at_once, turn_length=1)
        return TimedCursor(cursor, context.stopwatch(self))


class _FileCursor(ChainCursor):
    """Reads one file. A part's start has a hash of its first record, which shows if the file has been replaced."""

    def __init__(self, path: str, read: Callable[[str, int, int], Iterator[Part]]) -> None:
        super().__init__()
        self._path = path
        self._read = read
        self._open(0, 0)

    def _open(self, offset: int, first: int) -> None:
        self._parts: Iterator[Part] = (part for part in self._read(self._path, offset, first) if part.records)

    def next_part(self) -> tuple[Place, Iterable[bytes]]:
        offset, first, records = next(self._parts)
        return (offset, first, xxhash.xxh32_intdigest(records[0])), records

    def seek(self, start: Place) -> None:
        offset, first, digest = start
        self._open(offset, first)
        problem = f"{messages.path(self._path)} no longer has the record that was at byte {offset:,}"
        try:
            part = next(self._parts, None)
        except DataLossError as error:
            raise changed_error(problem) from error
        if part is None or xxhash.xxh32_intdigest(part.records[0]) != digest:
            raise changed_error(problem)
        self._parts = itertools.chain([part], self._parts)
