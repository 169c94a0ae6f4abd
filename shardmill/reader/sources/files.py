"""Anyone's files, read from start to end: TFRecords, lines, and records of one length."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from shardmill import codec, messages, storage
from shardmill.codec.data import Spans
from shardmill.codec.streams import DamagedStream, read_checked_frames, read_content, read_frames
from shardmill.errors import ConfigError, DataLossError
from shardmill.reader.context import ReadContext
from shardmill.reader.cursors import ChainCursor, Cursor
from shardmill.reader.nodes import Node, StreamNode
from shardmill.reader.ops.interleave import InterleaveCursor
from shardmill.reader.sources.memory import TensorSlices
from shardmill.reader.threads import in_background
from shardmill.shards.finding import Pins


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


FileFormat = Callable[[str], Iterator[list[bytes]]]
"""Reads a file's records, many at a time."""


@dataclass(frozen=True)
class TFRecords:
    compression: str | None = None
    checksums: bool = True
    skip_damaged: bool = False
    skipped: set[tuple[str, int]] = field(default_factory=set)

    def _skip(self, path: str, number: int, what: str) -> None:
        if (path, number) not in self.skipped:
            self.skipped.add((path, number))
            warnings.warn(f"Skipped {what}", stacklevel=1)

    def _intact_frames(self, path: str) -> Iterator[Spans]:
        following = 0
        try:
            for part in read_frames(path, self.compression):
                intact, following = codec.check(part.frames), part.first + part.frames.size
                for number in (part.first + np.flatnonzero(~intact)).tolist():
                    self._skip(path, number, f"damaged records in {messages.path(path)}.")
                yield part.frames.select(intact)
        except DataLossError as error:
            self._skip(path, following, f"the rest of a file. {error}")

    def _frames(self, path: str) -> Iterator[Spans]:
        if self.skip_damaged:
            return self._intact_frames(path)
        read = read_checked_frames if self.checksums else read_frames
        return (part.frames for part in read(path, self.compression))

    def __call__(self, path: str) -> Iterator[list[bytes]]:
        for frames in self._frames(path):
            yield list(map(record_type(storage.absolute(path)), frames.payloads().tolist()))


def _content(path: str, compression: str | None) -> Iterator[bytes]:
    try:
        yield from read_content(path, compression)
    except DamagedStream as error:
        raise DataLossError(f"{messages.path(path)}: {error}") from None


@dataclass(frozen=True)
class TextLines:
    compression: str | None = None

    def __call__(self, path: str) -> Iterator[list[bytes]]:
        unfinished: list[bytes] = []
        for data in _content(path, self.compression):
            end = data.rfind(b"\n") + 1
            if end:
                yield b"".join([*unfinished, data[:end]]).replace(b"\r\n", b"\n").split(b"\n")[:-1]
                unfinished = []
            unfinished.append(data[end:])
        last = b"".join(unfinished)
        if last:
            yield [last.removesuffix(b"\r")]


@dataclass(frozen=True)
class FixedLengthRecords:
    size: int
    header: int = 0
    footer: int = 0
    compression: str | None = None
    hop: int = 0
    """From one record's start to the next one's, if that is not `size`."""

    def __call__(self, path: str) -> Iterator[list[bytes]]:
        held, start, total, hop = b"", self.header, 0, self.hop or self.size
        for data in _content(path, self.compression):
            held, total = held + data, total + len(data)
            starts = range(start, len(held) - self.footer - self.size + 1, hop)
            yield [held[at : at + self.size] for at in starts]
            start += len(starts) * hop
            held, start = held[start:], max(start - len(held), 0)
        body = total - self.header - self.footer
        if body < 0 or (not self.hop and body % self.size):
            raise DataLossError(
                f"{messages.path(path)} has {total:,} bytes, which is not whole records of {self.size:,} "
                f"after a header of {self.header} and a footer of {self.footer}. It is cut, or the sizes are wrong."
            )


class ListedFiles(TensorSlices):
    """Gives paths that stay right when `latest` moves. A saved state knows them as they were listed."""

    def __init__(self, paths: list[str]) -> None:
        self._as_listed = TensorSlices(paths)
        super().__init__(list(map(Pins().pin, paths)))

    def arguments(self) -> str:
        return self._as_listed.arguments()


class Files(StreamNode):
    """Reads the files that its parent names. With `at_once` above 1, it takes a record in turn from that many."""

    advice = "Run `shardmill index` on uncompressed TFRecords, or build a dataset and read it with load."

    def __init__(self, name: str, paths: Node, format: FileFormat, at_once: int) -> None:
        super().__init__(paths)
        self.name = name
        self.format = format
        self._at_once = at_once

    def cursor(self, context: ReadContext) -> Cursor:
        paths, pins = self.parent.cursor(context), Pins()
        format = self.format

        def read(path: str | bytes) -> Iterator[list[bytes]]:
            return format(pins.pin(os.fsdecode(path)))

        if self._at_once == 1:
            return _FilesCursor(paths, read)

        def open_file(path: str | bytes, position: int) -> Iterator[bytes]:
            return itertools.chain.from_iterable(in_background(read(path), 1, context.pool))

        return InterleaveCursor(paths, open_file, self._at_once, turn_length=1)


class _FilesCursor(ChainCursor):
    def __init__(self, paths: Cursor, format: FileFormat) -> None:
        super().__init__()
        self._paths = paths
        self._format = format

    def next_part(self) -> Iterable[bytes]:
        return itertools.chain.from_iterable(self._format(next(self._paths)))
