"""Lists a tar's members with `tarfile`, and makes it raise on a damaged header, which it would take for the end."""

from __future__ import annotations

import tarfile
from collections.abc import Callable, Iterator
from typing import BinaryIO, Self, cast

from shardmill.storage.archives.base import LINK, Member, damaged_error, plain_name

END = bytes(tarfile.BLOCKSIZE)
_MOST_NOTE_BYTES = 1 << 20
"""The most that a long name or a pax header may take."""


def is_header(block: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True


def padded(size: int) -> int:
    return size + -size % tarfile.BLOCKSIZE


class _StrictInfo(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        start = archive.fileobj.tell()
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if cast(_Stream, archive.fileobj).is_past_end and archive.fileobj.tell() - start <= len(END):
                raise
            raise ValueError(f"there is no valid header at byte {start:,}") from error


class _Stream:
    """The little of a file that `tarfile` needs."""

    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        self._read, self._position = read, 0
        self.is_past_end = False
        """Whether a block of zeros has been read, and nothing else since."""

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MOST_NOTE_BYTES:
            raise ValueError(f"there is no valid header before byte {self._position:,}")
        data = self._read(self._position, size)
        self._position += len(data)
        self.is_past_end = data == END or (self.is_past_end and not any(data))
        return data

    def seek(self, position: int) -> None:
        self._position, self.is_past_end = position, False

    def tell(self) -> int:
        return self._position


def walk(path: str, read: Callable[[int, int], bytes]) -> Iterator[Member]:
    """Yields a tar's members, but for its folders. Raises DataError if it is cut or damaged.

    `read(offset, size)` is only ever asked for later bytes, so it may read a stream. Blocks of zeros are passed
    over, so that tars which were joined end to end are read whole.
    """
    stream = _Stream(read)
    try:
        archive = tarfile.TarFile(fileobj=cast(BinaryIO, stream), tarinfo=_StrictInfo, ignore_zeros=True)
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            if info.size < 0:
                raise ValueError(f"there is no valid header at byte {info.offset:,}")
            fault = "is stored as a sparse file" if info.issparse() else "" if info.isreg() else LINK
            if not info.isdir() and info.type != b"V":  # That is the name of a volume.
                yield Member(plain_name(info.name), info.size, info.offset_data, fault)
    except (ValueError, tarfile.TarError, RecursionError) as error:
        raise damaged_error(path, error) from None
    if not stream.is_past_end:
        raise damaged_error(path, "it stops before its end")
