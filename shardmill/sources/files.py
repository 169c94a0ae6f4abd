"""Source files as bytes: decompressed, checksummed, and checked not to have changed."""

from __future__ import annotations

import contextlib
import errno
import functools
import io
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import pyarrow as pa
import xxhash

from shardmill import messages, storage
from shardmill.codec.data import Buffer
from shardmill.errors import DataError
from shardmill.reasons import NOT_THERE, Reason
from shardmill.spec.limits import Limits
from shardmill.storage.archives import tars, zips
from shardmill.storage.checksums import checksum_of
from shardmill.storage.globbing import is_hidden

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")

_GZIP_SIGNATURE = b"\x1f\x8b"
_SPECIAL = Reason("names a pipe or a device, and not a file")
_BROKEN_LINK = Reason("names a link whose target is not there")
_FORBIDDEN = Reason("names a file that this user may not read")

KnownFile = tuple[int, bytes] | bytes | Reason
"""What a scan found of a file: its size and digest, or its very content, or why it cannot be read."""

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    **tars.DECOMPRESSORS,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda file: pa.CompressedInputStream(file, "zstd"),
}


class _Checksummed(io.RawIOBase):
    def __init__(self, path: str) -> None:
        self.file = storage.open_file(path)
        self.hash = xxhash.xxh3_128()

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self.file.read(size)
        self.hash.update(data)
        return data

    def readinto(self, buffer: Any) -> int:
        count = self.file.readinto(buffer)
        self.hash.update(memoryview(buffer)[:count])
        return count


def _open_only_member(path: str) -> io.BufferedReader | None:
    """Opens the file in a zip of one file. Returns None for any other zip."""
    try:
        archive = zips.Zip(storage.entry_of(path), storage.readable(path))
    except DataError:  # Its reader will say what it seems to be.
        return None
    members = [item for name, item in archive.members.items() if not any(map(is_hidden, name.split("/")))]
    if len(members) != 1:
        return None
    if members[0].fault:
        raise storage.MemberError.of(archive.path_of(members[0]), members[0].fault)
    return archive.open(members[0])


class SourceStream:
    """Reads a file's content from start to end. Compression is told by content, whatever the name.

    A zip of one file counts as that file, compressed.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._stored = _Checksummed(path)
        head = self._stored.file.peek(16)
        opener = next((item for signature, item in _DECOMPRESSORS.items() if re.match(signature, head)), None)
        self._member = _open_only_member(path) if head.startswith(zips.SIGNATURES) else None
        self.is_verbatim = not (opener or self._member or storage.is_compressed(path))
        """Whether any worker can read a part of the content, at the same offset in the file."""
        self._content = self._member or (opener(self._stored) if opener else self._stored)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stored.file.close()
        if self._member:
            self._member.close()

    def read(self, size: int) -> bytes:
        """Reads `size` bytes of content, or fewer at the end."""
        try:
            return self._content.read(size)
        except tars.DAMAGE as error:
            if getattr(error, "errno", None):
                raise
            raise DataError(
                f"{messages.path(self.path)} is a cut or damaged archive: {error}.\nCopy or export it again."
            ) from None

    @property
    def checksum(self) -> int:
        """XXH3-128 of the stored bytes that have been read."""
        return checksum_of(self.path) if self._member else self._stored.hash.intdigest()


def changed_error(path: str) -> DataError:
    return DataError(
        f"{messages.path(path)} changed while it was being read.\nBuild again when nothing is writing to it."
    )


def read_whole(path: str, size: int) -> bytes:
    """Reads a file, and checks that it still has the size that it was listed with."""
    data = storage.read(path, 0, None if storage.is_url(path) else size + 1)
    if len(data) != size:
        if storage.is_url(path) and storage.read(path, 0, 2) == _GZIP_SIGNATURE != data[:2]:  # It came unpacked.
            raise DataError(f"{messages.path(path)} is stored with `Content-Encoding: gzip`.\nUpload it without that.")
        raise changed_error(path)
    return data


def _member_fault(error: storage.MemberError) -> Reason:
    return Reason(f"names a file that {error.fault}", "Unpack the archive, or make it again.")


def fault_of_file(path: str, error: OSError) -> Reason | None:
    """Says what is wrong with a file on a disk or in an archive, whose reading gave an error.

    Returns None for any error that might pass, as a bucket's may, since that must not decide a dataset's rows.
    """
    if isinstance(error, storage.MemberError):
        return _member_fault(error)
    if not storage.is_url(path):
        if isinstance(error, PermissionError):
            return _FORBIDDEN
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP) and os.path.islink(path):
            return _BROKEN_LINK
    return None


def read_start(path: str, size: int) -> bytes | None:
    """Reads a file's first bytes, to see what it is. Gives None for a file whose row a build would reject."""
    try:
        return storage.read(path, 0, size)
    except OSError as error:
        if not isinstance(error, FileNotFoundError) and fault_of_file(path, error) is None:
            raise
        return None


def fault_of_size(path: str, size: int, limits: Limits) -> Reason | None:
    """Refuses a member of an archive that is too large to be read whole, as part of one row."""
    if size > limits.row_bytes and storage.archive_of(path):
        return Reason(f"names a member of an archive that is {limits.exceeded('row_bytes')}", "Raise that limit.")
    return None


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
        """Reads the part again. Raises DataError if it has changed since the scan."""
        content = storage.read(self.path, self.offset, self.size)
        if xxhash.xxh3_64_intdigest(content) != self.checksum:
            raise changed_error(self.path)
        return content


def _spellings(cell: bytes) -> Iterator[bytes]:
    """Yields a path as written, then for a space after the delimiter, and then for a list made on Windows."""
    yield cell
    others = dict.fromkeys([cell.strip(), cell.strip().replace(b"\\", b"/")])
    yield from (other for other in others if other != cell)


class ReferredFiles:
    """Reads the files that cells name, and notes each one that it looks for."""

    def __init__(self, known: Mapping[str, KnownFile], limits: Limits | None = None) -> None:
        self._limits = limits or Limits()
        self._known = known
        """The files that are sources themselves."""
        self.seen: list[tuple[str, storage.Entry | None, bytes]] = []

    def _read_known(self, path: str, size: int, digest: bytes) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            data = storage.read(path, 0, size)
            if xxhash.xxh3_128_digest(data) == digest:
                return data
        raise changed_error(path)

    def _read(self, entry: storage.Entry) -> bytes | Reason:
        try:
            return fault_of_size(entry.path, entry.size, self._limits) or read_whole(entry.path, entry.size)
        except storage.MemberError as error:
            return _member_fault(error)

    def find(
        self, cell: bytes, folder: str, fence: Callable[[str], Reason | None]
    ) -> tuple[str, bytes, Callable[[], bytes]] | Reason:
        """Finds the file that a cell names, or says why there is none. `fence` says why a path may not be read.

        Returns the file's path, its digest, and a function that gives its content.
        """
        reason = NOT_THERE
        if b"\0" in cell:
            return reason
        for spelling in _spellings(cell):
            name = os.fsdecode(spelling)
            path = os.path.join(folder, name)
            known = self._known.get(path)
            if isinstance(known, bytes):
                return path, xxhash.xxh3_128_digest(known), functools.partial(bytes, known)
            if isinstance(known, Reason):
                return known
            if known:
                return path, known[1], functools.partial(self._read_known, path, *known)
            if storage.is_url(name) and not name.startswith(storage.SCHEMES):
                continue
            if name.startswith("~"):  # In a cell it is part of a name, and not the home folder.
                name = f"./{name}"
            path = storage.join(folder, name)
            if refusal := fence(path):
                reason = refusal
                continue
            entry = storage.stat(path)
            if entry is None or entry.is_folder or entry.is_special:
                self.seen.append((path, None, b""))
                reason = _SPECIAL if entry and entry.is_special else reason
                continue
            data = self._read(entry)
            if isinstance(data, Reason):
                self.seen.append((path, None, b""))
                return data
            digest = xxhash.xxh3_128_digest(data)
            self.seen.append((path, entry, digest))
            return path, digest, functools.partial(bytes, data)
        return reason
