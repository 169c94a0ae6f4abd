"""Anyone's files, read from start to end: TFRecords, lines, and records of one length."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from shardmill import codec, messages, storage
from shardmill.codec.data import Spans
from shardmill.codec.streams import DamagedStream, read_checked_frames, read_content, read_frames
from shardmill.errors import ConfigError, DataLossError
from shardmill.reader.node import Node, Pass
from shardmill.reader.ops.interleave import take_turns
from shardmill.reader.threads import in_background


class Record(bytes):
    """Bytes that know their file, so that a parser's error can name it. There is a subclass for each
    file, which costs a record nothing."""

    __slots__ = ()
    path: ClassVar[str]

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (bytes(self),)

    def place(self) -> str:
        """Found by reading the file again."""
        with contextlib.suppress(OSError, DataLossError):
            for block in read_frames(self.path):
                if self in (records := block.frames.payloads().tolist()):
                    return f"{messages.path(self.path)}, record {block.first + records.index(self)}"
        return messages.path(self.path)


@functools.lru_cache(1024)
def record_type(path: str) -> type[Record]:
    return type("Record", (Record,), {"__slots__": (), "path": path})


def parse_compression(compression_type: str | None) -> str | None:
    """From TensorFlow's spelling. None means that it is detected."""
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
            for block in read_frames(path, self.compression):
                intact, following = codec.check(block.frames), block.first + block.frames.size
                for number in (block.first + np.flatnonzero(~intact)).tolist():
                    self._skip(path, number, f"damaged records in {messages.path(path)}.")
                yield block.frames.select(intact)
        except DataLossError as error:
            self._skip(path, following, f"the rest of a file. {error}")

    def __call__(self, path: str) -> Iterator[list[bytes]]:
        read = read_checked_frames if self.checksums else read_frames
        blocks = self._intact_frames(path) if self.skip_damaged else (b.frames for b in read(path, self.compression))
        for frames in blocks:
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
        for block in _content(path, self.compression):
            end = block.rfind(b"\n") + 1
            if end:
                yield b"".join([*unfinished, block[:end]]).replace(b"\r\n", b"\n").split(b"\n")[:-1]
                unfinished = []
            unfinished.append(block[end:])
        if last := b"".join(unfinished):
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
        for block in _content(path, self.compression):
            held, total = held + block, total + len(block)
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


class Files(Node):
    stream_advice = "Run `shardmill index` on uncompressed TFRecords, or build a dataset and read it with load."

    def __init__(self, name: str, paths: Node, format: FileFormat, at_once: int) -> None:
        super().__init__(paths)
        self.name, self.format, self._at_once = name, format, at_once

    def _records(self, path: str | bytes, run: Pass) -> Iterator[bytes]:
        blocks = self.format(os.fsdecode(path))
        return itertools.chain.from_iterable(in_background(blocks, 1, run.scope) if self._at_once > 1 else blocks)

    def stream(self, run: Pass) -> Iterator[Any]:
        files = (self._records(path, run) for path in self.parent.iterate(run))
        return take_turns(files, self._at_once, 1) if self._at_once > 1 else itertools.chain.from_iterable(files)
