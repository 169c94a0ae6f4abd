"""TFRecord files as streams: compression in both directions, and frames read a part at a time."""

from __future__ import annotations

import copy
import functools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from shardmill import codec, messages, storage
from shardmill.codec import members
from shardmill.codec.data import FRAME_HEADER, Buffer, Integers, Spans
from shardmill.errors import AGAIN, DataLossError

SUFFIXES = {"none": "", "gzip": ".gz", "zlib": ".zz"}
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS}
_PART_BYTES = 1 << 20
_STORED_PART_BYTES = 1 << 17
_MOST_RECORD_BYTES = 2**31 - 1
"""Protobuf neither writes nor parses a longer message."""
SNIFF_BYTES = 4096

BAD_CHECKSUM = f"its checksum is wrong, so the file is damaged. {AGAIN}"


class DamagedStream(Exception):
    """A compressed stream cannot be read on. Callers know how far they had come, and add that."""


class Compressor:
    """Compresses frames, into bytes that do not depend on how many came at a time."""

    def __init__(self, compression: str, write: Callable[[Buffer], object]) -> None:
        self._write = write
        self.members = members.MemberWriter(write) if compression == "gzip" else None
        self._zlib = zlib.compressobj() if compression == "zlib" else None
        self._pending = b""

    def write(self, frames: Buffer, offsets: Integers) -> None:
        if self.members:
            self.members.write(frames, offsets)
        elif self._zlib:
            joined = memoryview(b"".join([self._pending, frames]))
            whole = len(joined) - len(joined) % _PART_BYTES
            self._pending = bytes(joined[whole:])
            for start in range(0, whole, _PART_BYTES):
                self._write(self._zlib.compress(joined[start : start + _PART_BYTES]))
        else:
            self._write(frames)

    def finish(self) -> None:
        if self.members:
            self.members.finish()
        elif self._zlib:
            self._write(self._zlib.compress(self._pending) + self._zlib.flush())


def detect_compression(head: bytes) -> str:
    """Tells "gzip", "zlib" or "none" from a file's first SNIFF_BYTES.

    Text and records can start like a compressed stream, but cannot go on as one.
    """
    if len(head) >= FRAME_HEADER and not codec.scan(head[:FRAME_HEADER])[1]:
        return "none"
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    try:
        inflate = zlib.decompressobj()
        inflate.decompress(head)
    except zlib.error:
        return "none"
    return "zlib" if inflate.eof or len(head) == SNIFF_BYTES or (len(head) > 2 and not head.isascii()) else "none"


class Inflater:
    """Decompresses a file from some point on, through every joined member."""

    def __init__(self, compression: str, offset: int = 0, stored_offset: int = 0) -> None:
        self._compression = compression
        self._member: Any = None
        self.stored_offset = stored_offset
        self.offset = offset
        """How much of the content has been read."""

    def copy(self) -> Inflater:
        """Makes a bookmark that can go on from here later. It holds about 40 kB."""
        other = copy.copy(self)
        other._member = self._member and self._member.copy()
        return other

    def read(self, file: BinaryIO) -> bytes:
        """Decompresses the next part, which is empty at the end. Raises EOFError or zlib.error."""
        while True:
            file.seek(self.stored_offset)
            if self._member is None and (content := members.read_member(file)) is not None:
                self.stored_offset, self.offset = file.tell(), self.offset + len(content)
                if content:
                    return content
                continue
            file.seek(self.stored_offset)
            stored = file.read(_STORED_PART_BYTES)
            if not stored and self._member is None:
                return b""
            member = self._member or zlib.decompressobj(_WINDOW_BITS[self._compression])
            part = member.decompress(stored, _PART_BYTES)
            self.stored_offset += len(stored) - len(member.unused_data if member.eof else member.unconsumed_tail)
            self.offset += len(part)
            self._member = None if member.eof else member
            if part:
                return part
            if not stored and not member.eof:
                raise EOFError("it ends early")


def read_content(path: str, compression: str | None = None, offset: int = 0) -> Iterator[bytes]:
    """Reads a file's content in parts, from `offset` on. Raises DamagedStream.

    Its compression is detected unless it is given. A compressed file is decompressed from its start.
    """
    with storage.open_file(path) as file:
        compression = compression or detect_compression(file.read(SNIFF_BYTES))
        if compression == "none":
            file.seek(offset)
            unwanted = 0
            read_part = functools.partial(file.read, _PART_BYTES)
        else:
            unwanted = offset
            read_part = functools.partial(Inflater(compression).read, file)
        try:
            while part := read_part():
                if len(part) > unwanted:
                    yield part[unwanted:]
                unwanted = max(unwanted - len(part), 0)
        except (EOFError, zlib.error) as error:
            raise DamagedStream(f"the {compression} stream is cut or damaged ({error}). {AGAIN}") from None


class FileFrames(NamedTuple):
    """Consecutive frames of one file. Their lengths are checked, and their payloads are not yet."""

    frames: Spans
    first: int
    """The number of the first record in the file, from 0."""
    offset: int
    """Where `frames.data` starts in the uncompressed file."""


def record_error(path: str, number: int, problem: str) -> DataLossError:
    return DataLossError(f"{messages.path(path)}, record {number}: {problem}")


def read_frames(path: str, compression: str | None = None, offset: int = 0, first: int = 0) -> Iterator[FileFrames]:
    """Reads the frames of a TFRecord file, about a megabyte at a time. Raises DataLossError.

    It starts at `offset`, where record number `first` is.
    """
    parts: list[bytes] = []
    held = needed = 0
    try:
        for part in read_content(path, compression, offset):
            parts.append(part)
            held += len(part)
            if held <= needed:  # Within one long record: do not copy it again for each part.
                continue
            data = b"".join(parts)
            bounds, damaged = codec.scan(data)
            if len(bounds) > 1:
                yield FileFrames(Spans.between(data, bounds), first, offset)
            first, offset = first + len(bounds) - 1, offset + int(bounds[-1])
            if damaged and first == 0:
                raise DataLossError(f"{messages.path(path)} is not a TFRecord file, or its first bytes are damaged.")
            if damaged:
                raise record_error(path, first, BAD_CHECKSUM)
            parts = [data[bounds[-1] :]]
            held = len(parts[0])
            needed = int.from_bytes(parts[0][:8], "little") if held >= FRAME_HEADER else 0
            if needed > _MOST_RECORD_BYTES:
                problem = f"its length is given as {needed:,} bytes, and no record is over 2 GiB. {AGAIN}"
                raise record_error(path, first, problem)
    except DamagedStream as error:
        raise record_error(path, first, str(error)) from None
    if held:
        raise record_error(path, first, f"the file ends inside it, so it was cut. {AGAIN}")


def read_checked_frames(
    path: str, compression: str | None = None, offset: int = 0, first: int = 0
) -> Iterator[FileFrames]:
    """Reads as `read_frames` does, and raises DataLossError at the first wrong checksum."""
    for part in read_frames(path, compression, offset, first):
        intact = codec.check(part.frames)
        if not intact.all():
            good = int(intact.argmin())
            yield part._replace(frames=part.frames.select(slice(good)))
            raise record_error(path, part.first + good, BAD_CHECKSUM)
        yield part
