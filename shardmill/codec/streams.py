"""TFRecord files as streams: compression in both directions, and frames read a block at a time."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from shardmill import codec, messages
from shardmill.codec.data import FRAME_HEADER, Buffer, Integers, Spans
from shardmill.errors import DataLossError

SUFFIXES = {"none": "", "gzip": ".gz", "zlib": ".zz"}
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS}
_BLOCK_BYTES = 1 << 20

BAD_CHECKSUM = "its checksum is wrong, so the file is damaged. Copy or build it again."


class Compressor:
    """Writes one gzip or zlib member, whose bytes do not depend on how the input was divided."""

    def __init__(self, compression: str, write: Callable[[Buffer], object]) -> None:
        self._write = write
        self._deflate = None if compression == "none" else zlib.compressobj(wbits=_WINDOW_BITS[compression])
        self._pending = bytearray()

    def write(self, data: Buffer) -> None:
        if self._deflate is None:
            self._write(data)
            return
        self._pending += memoryview(data)
        while len(self._pending) >= _BLOCK_BYTES:
            self._write(self._deflate.compress(self._pending[:_BLOCK_BYTES]))
            del self._pending[:_BLOCK_BYTES]

    def finish(self) -> None:
        if self._deflate is not None:
            self._write(self._deflate.compress(self._pending) + self._deflate.flush())


def detect_compression(head: bytes) -> str:
    """From a TFRecord file's first bytes. A valid length comes first, since it can look like a magic number."""
    if len(head) >= FRAME_HEADER and not codec.scan(head[:FRAME_HEADER])[1]:
        return "none"
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    if len(head) >= 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0:
        return "zlib"
    return "none"


def read_blocks(file: BinaryIO, compression: str) -> Iterator[bytes]:
    """The file's content, through every joined member. Raises EOFError or zlib.error."""
    if compression == "none":
        yield from iter(lambda: file.read(_BLOCK_BYTES), b"")
        return
    pending = file.read(_BLOCK_BYTES)
    while pending:
        inflate = zlib.decompressobj(_WINDOW_BITS[compression])
        while not inflate.eof:
            block = inflate.decompress(pending, _BLOCK_BYTES)
            pending = inflate.unconsumed_tail
            if block:
                yield block
            elif not inflate.eof and not pending and not (pending := file.read(_BLOCK_BYTES >> 2)):
                raise EOFError("it ends early")
        pending = inflate.unused_data or file.read(_BLOCK_BYTES)


class FrameBlock(NamedTuple):
    """Consecutive frames of one file. Their lengths are checked, and their payloads are not yet."""

    frames: Spans
    first: int
    """The number of the first record in the file, from 0."""
    offset: int
    """Where `frames.data` starts in the uncompressed file."""

    @property
    def numbers(self) -> Integers:
        return np.arange(self.first, self.first + self.frames.size)


def record_error(path: str, number: int, problem: str) -> DataLossError:
    return DataLossError(f"{messages.path(path)}, record {number}: {problem}")


def read_frames(path: str, *, first: int = 0, offset: int = 0) -> Iterator[FrameBlock]:
    """Every frame of a TFRecord file, or those from record `first`, which starts at `offset`."""
    with open(path, "rb") as file:
        compression = detect_compression(file.read(FRAME_HEADER))
        skip = offset if compression != "none" else 0
        file.seek(offset - skip)
        parts: list[bytes] = []
        held = needed = 0
        try:
            for block in read_blocks(file, compression):
                parts.append(block[skip:])
                held += len(parts[-1])
                skip = max(0, skip - len(block))
                if held <= needed:  # Within one long record: do not copy it again for each block.
                    continue
                data = b"".join(parts)
                bounds, damaged = codec.scan(data)
                if len(bounds) > 1:
                    yield FrameBlock(Spans.between(data, bounds), first, offset)
                first, offset = first + len(bounds) - 1, offset + int(bounds[-1])
                if damaged and first == 0:
                    raise DataLossError(
                        f"{messages.path(path)} is not a TFRecord file, or its first bytes are damaged."
                    )
                if damaged:
                    raise record_error(path, first, BAD_CHECKSUM)
                parts = [data[bounds[-1] :]]
                held = len(parts[0])
                needed = int.from_bytes(parts[0][:8], "little") if held >= FRAME_HEADER else 0
        except (EOFError, zlib.error) as error:
            problem = f"the {compression} stream is cut or damaged ({error}). Copy or build the file again."
            raise record_error(path, first, problem) from None
        if held:
            raise record_error(path, first, "the file ends inside it, so it was cut. Copy or build it again.")


def read_checked_frames(path: str) -> Iterator[FrameBlock]:
    """Every frame of a TFRecord file, up to the first with a wrong checksum, which is an error."""
    for block in read_frames(path):
        intact = codec.check(block.frames)
        if not intact.all():
            good = int(intact.argmin())
            yield block._replace(frames=block.frames.select(slice(good)))
            raise record_error(path, block.first + good, BAD_CHECKSUM)
        yield block
