"""Source files as bytes: decompressed, checksummed, and checked not to have changed."""

from __future__ import annotations

import gzip
import io
import zlib
from types import TracebackType
from typing import NamedTuple, Self

import xxhash

from shardmill import messages
from shardmill.codec.data import Buffer
from shardmill.errors import DataError

COMPRESSED_SUFFIXES = (".gz",)
_GZIP = b"\x1f\x8b"


class _Checksummed(io.RawIOBase):
    def __init__(self, path: str) -> None:
        self.file = open(path, "rb")  # noqa: SIM115 - SourceStream closes it.
        self.hash = xxhash.xxh3_128()

    def read(self, size: int = -1) -> bytes:
        data = self.file.read(size)
        self.hash.update(data)
        return data


class SourceStream:
    """A file's content from start to end. Compression is told by content, whatever the name."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._stored = _Checksummed(path)
        self.is_verbatim = not self._stored.file.peek(2).startswith(_GZIP)
        """Whether an offset in the content is the same offset in the file."""
        self._content = self._stored if self.is_verbatim else gzip.GzipFile(fileobj=self._stored, mode="rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._stored.file.close()

    def read(self, size: int) -> bytes:
        """Fewer than `size` bytes only at the end."""
        try:
            return self._content.read(size)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(
                f"{messages.path(self.path)} is a cut or damaged archive: {error}.\nCopy or export it again."
            ) from None

    @property
    def checksum(self) -> int:
        """XXH3-128 of the stored bytes that have been read."""
        return self._stored.hash.intdigest()


class Extent(NamedTuple):
    """Part of a file, as a scan saw it."""

    path: str
    offset: int
    size: int
    checksum: int

    @classmethod
    def of(cls, path: str, offset: int, content: Buffer) -> Extent:
        return cls(path, offset, len(content), xxhash.xxh3_64_intdigest(content))

    def read(self) -> bytes:
        with open(self.path, "rb") as file:
            file.seek(self.offset)
            content = file.read(self.size)
        if xxhash.xxh3_64_intdigest(content) != self.checksum:
            raise DataError(
                f"{messages.path(self.path)} changed while it was being read.\n"
                "Build again when nothing is writing to it."
            )
        return content
