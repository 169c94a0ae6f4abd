"""Tar archives. A plain one is read in place, and a compressed one from a scratch copy that is made in one pass."""

from __future__ import annotations

import bz2
import functools
import io
import lzma
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

from isal import igzip, isal_zlib

from shardmill.storage.archives import tar_members
from shardmill.storage.archives.base import Archive, Member, check_expansion, damaged_error
from shardmill.storage.archives.scratch import Scratch
from shardmill.storage.base import Entry, RangeFile, Readable

DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b\x08": igzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
"""What opens a compressed file, by a pattern for its first bytes."""

DAMAGE: tuple[Any, ...] = (EOFError, OSError, isal_zlib.error, lzma.LZMAError)
"""What those raise for a cut or damaged file."""
_STEP = 1 << 20


def _decompressed(file: io.BufferedReader) -> IO[bytes] | None:
    head = file.peek(16)
    return next((opener(file) for signature, opener in DECOMPRESSORS.items() if re.match(signature, head)), None)


def _read_stream(path: str, stream: IO[bytes], size: int) -> bytes:
    try:
        return stream.read(size)
    except DAMAGE as error:
        if getattr(error, "errno", None):
            raise
        raise damaged_error(path, error) from None


def is_tar(path: str, file: io.BufferedReader) -> bool:
    block = _read_stream(path, _decompressed(file) or file, len(tar_members.END))
    return tar_members.is_header(block) or block == tar_members.END


class _Copy:
    """Appends a compressed tar's content to a scratch file, as far as it has been asked for."""

    def __init__(self, entry: Entry, stream: IO[bytes], scratch: Scratch) -> None:
        self._entry, self._stream, self._scratch = entry, stream, scratch
        self.start = scratch.size
        self._last, self._last_offset = b"", 0

    def read(self, offset: int, size: int) -> bytes:
        while offset + size > (end := self._last_offset + len(self._last)):
            check_expansion(self._entry, end)
            if not (data := _read_stream(self._entry.path, self._stream, _STEP)):
                break
            self._scratch.write(data)
            self._last, self._last_offset = data, end
        if offset < self._last_offset:
            return self._scratch.read(self.start + offset, size)
        return self._last[offset - self._last_offset : offset - self._last_offset + size]

    def members(self) -> Iterator[Member]:
        for member in tar_members.walk(self._entry.path, self.read):
            check_expansion(self._entry, member.offset + member.size, member.name)
            yield member


def _read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


class Tar(Archive):
    def __init__(self, entry: Entry, store: Readable, get_scratch: Callable[[], Scratch]) -> None:
        self._store, self._start = store, 0
        self._scratch: Scratch | None = None
        with store.open(entry.path) as file:
            if stream := _decompressed(file):
                self._scratch = get_scratch()
                with self._scratch.lock:
                    copy = _Copy(entry, stream, self._scratch)
                    self._start = copy.start
                    super().__init__(entry, copy.members())
            else:
                super().__init__(entry, tar_members.walk(entry.path, functools.partial(_read_at, file)))

    def is_compressed(self, member: Member) -> bool:
        return self._scratch is not None

    def open(self, member: Member) -> io.BufferedReader:
        return io.BufferedReader(RangeFile(member.size, functools.partial(self.read, member)))

    def read(self, member: Member, offset: int, size: int) -> bytes:
        if self._scratch:
            return self._scratch.read(self._start + member.offset + offset, size)
        return self._store.read(self.entry.path, member.offset + offset, size)
