"""Zip archives, whose members can each be read without the others."""

from __future__ import annotations

import bz2
import contextlib
import copy
import io
import lzma
import re
import shutil
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO

from shardmill import messages
from shardmill.storage.archives.base import (
    EXPANDS,
    LINK,
    Archive,
    Member,
    MemberError,
    check_expansion,
    damaged_error,
    expansion_limit,
    plain_name,
)
from shardmill.storage.archives.scratch import Scratch
from shardmill.storage.base import Entry, RangeFile, Readable

SIGNATURES = (b"PK\3\4", b"PK\5\6", b"PK\7\x08", b"PK00")
"""How a zip starts: with a member, with none, or with the mark of one that could have been split."""

_LOCAL_HEADER = struct.Struct("<4s22xHH")
"""Its signature, and the lengths of the name and of the extra fields that follow it."""
_USUAL_EXTRA = 64
_ENCRYPTED, _UTF8 = 0x1, 0x800
_UNICODE_PATH = 0x7075
_QUICK_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_METHODS = (*_QUICK_METHODS, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_OTHER_METHODS = {9: "Deflate64", 93: "Zstandard", 95: "XZ", 98: "PPMd"}
_DAMAGED = "is damaged in its archive"
_FAILURES = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error, EOFError, OSError)
_STEP = 1 << 20
_MOST_SKIPPED = 16 << 10
"""The bytes between two members that cost less to read than another request."""


def _unicode_path(info: zipfile.ZipInfo) -> str | None:
    """Reads the extra field in which some programs repeat a name as UTF-8."""
    extra = info.extra
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        if kind == _UNICODE_PATH and extra[5:9] == zlib.crc32(info.orig_filename.encode("cp437")).to_bytes(4, "little"):
            return extra[9 : 4 + size].decode()
        extra = extra[4 + size :]
    return None


def _name(info: zipfile.ZipInfo) -> str:
    """A Mac writes UTF-8 without saying so, and some programs on Windows write backslashes. Raises ValueError."""
    name = info.filename
    if not info.flag_bits & _UTF8 and not name.isascii():
        try:
            name = _unicode_path(info) or info.orig_filename.encode("cp437").decode()
        except UnicodeError:  # In a Chinese or Japanese code page, a character's second byte may be a backslash's.
            if "/" in name:
                return name
            if re.search(r"[^\0-\x7f]\\", name):
                raise ValueError(f"the name {messages.quote(name)} is in a code page that it does not state") from None
    return name.replace("\\", "/")


def _bounded(file: IO[bytes], info: zipfile.ZipInfo) -> IO[bytes]:
    """Decompresses bzip2 or LZMA a little at a time. `zipfile` would expand all that it reads, whatever the size."""
    if info.compress_type == zipfile.ZIP_BZIP2:
        return bz2.BZ2File(file)
    _, options, window = struct.unpack("<IBI", file.read(9))
    settings = {"lc": options % 9, "lp": options // 9 % 5, "pb": options // 45}
    window = min(window, max(info.file_size, 1 << 12))
    return lzma.LZMAFile(
        file, format=lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA1, "dict_size": window, **settings}]
    )


def _fault(info: zipfile.ZipInfo) -> str:
    if stat.S_ISLNK(info.external_attr >> 16):
        return LINK
    if info.flag_bits & _ENCRYPTED:
        return "is encrypted in its archive"
    if info.compress_type not in _METHODS:
        method = _OTHER_METHODS.get(info.compress_type, f"method {info.compress_type}")
        return f"is compressed with {method}, which Python cannot read"
    if info.header_offset < 0:
        return _DAMAGED
    return EXPANDS if info.file_size > expansion_limit(info.compress_size) else ""


def _blamed(error: Exception, path: str) -> Exception:
    """Blames the member, unless it was the store that failed."""
    return error if getattr(error, "errno", None) else MemberError.of(path, _DAMAGED)


def _data_start(header: bytes) -> int:
    signature, name_length, extra_length = _LOCAL_HEADER.unpack_from(header)
    if signature != SIGNATURES[0]:
        raise zipfile.BadZipFile
    return _LOCAL_HEADER.size + name_length + extra_length


class _Content:
    """Streams a member, whose CRC is checked at its end. A reader that jumps about gets a scratch copy."""

    def __init__(self, path: str, file: IO[bytes], info: zipfile.ZipInfo) -> None:
        self._path, self._file, self._info = path, file, info
        self._stream: zipfile.ZipExtFile | None = None
        self._copy: Scratch | None = None

    def _from_start(self) -> zipfile.ZipExtFile:
        self._file.seek(self._info.header_offset)
        self._file.seek(self._info.header_offset + _data_start(self._file.read(_LOCAL_HEADER.size)))
        if self._info.compress_type in _QUICK_METHODS:
            return zipfile.ZipExtFile(self._file, "r", self._info)
        plain = copy.copy(self._info)
        plain.compress_type, plain.compress_size = zipfile.ZIP_STORED, plain.file_size
        return zipfile.ZipExtFile(_bounded(self._file, self._info), "r", plain)

    def read(self, offset: int, size: int) -> bytes:
        try:
            self._stream = self._stream or self._from_start()
            if self._copy is None and offset != self._stream.tell():
                scratch = Scratch()
                shutil.copyfileobj(self._from_start(), scratch, _STEP)
                self._copy = scratch
            data = self._copy.read(offset, size) if self._copy else self._stream.read(size)
            if len(data) != size:
                raise EOFError
            return data
        except _FAILURES as error:
            raise _blamed(error, self._path) from None


class Zip(Archive):
    def __init__(self, entry: Entry, store: Readable) -> None:
        self._store = store
        try:
            with store.open(entry.path) as file, zipfile.ZipFile(file) as archive:
                named = [(name, info) for info in archive.infolist() if not (name := _name(info)).endswith("/")]
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            cause = "its list of members is missing" if "not a zip" in str(error) else error
            raise damaged_error(entry.path, cause) from None
        infos = [info for _, info in named]
        if sum(info.compress_size for info in infos) > entry.size:
            raise damaged_error(entry.path, "its members overlap, or parts of it are in other files")
        members = [Member(plain_name(name), info.file_size, info.header_offset, _fault(info)) for name, info in named]
        check_expansion(entry, sum(member.size for member in members if not member.fault))
        self._stored = {m.name: (i.compress_type, i.compress_size, i.CRC) for m, i in zip(members, infos, strict=True)}
        """Each member's method, stored size and CRC. A ZipInfo for each would take several times the memory."""
        super().__init__(entry, members)

    def is_compressed(self, member: Member) -> bool:
        method, _, _ = self._stored[member.name]
        return method != zipfile.ZIP_STORED

    def open(self, member: Member) -> io.BufferedReader:
        info = zipfile.ZipInfo(member.name)
        info.header_offset, info.file_size = member.offset, member.size
        info.compress_type, info.compress_size, info.CRC = self._stored[member.name]
        file = self._store.open(self.entry.path)
        content = _Content(self.path_of(member), file, info)
        return io.BufferedReader(RangeFile(member.size, content.read, file.close))

    def _likely_end(self, member: Member) -> int:
        """Guesses generously where a member's data ends, which only its own header can tell."""
        _, stored_size, _ = self._stored[member.name]
        return member.offset + _LOCAL_HEADER.size + len(member.name) + _USUAL_EXTRA + stored_size

    def _read_stretch(self, first: Member, last: Member) -> bytes:
        return self._store.read(self.entry.path, first.offset, self._likely_end(last) - first.offset)

    def _unpack(self, member: Member, stored: bytes) -> bytes:
        """Mostly needs no more than `stored`, from the header on. `ZipFile.read` takes three requests, under a lock."""
        method, stored_size, crc = self._stored[member.name]
        start = _data_start(stored)
        data = stored[start : start + stored_size]
        if len(data) < stored_size:
            data = self._store.read(self.entry.path, member.offset + start, stored_size)
        if method == zipfile.ZIP_DEFLATED:
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, member.size + 1)
        if len(data) != member.size or zlib.crc32(data) != crc:
            raise zipfile.BadZipFile
        return data

    def _neighbours(self, members: Sequence[Member]) -> Iterator[list[tuple[Member, int]]]:
        """Groups the members that one request can read. Each comes with its likely end."""
        group: list[tuple[Member, int]] = []
        for member in sorted(members, key=lambda member: member.offset):
            if group and (member.offset > group[-1][1] + _MOST_SKIPPED or member.offset > group[0][0].offset + _STEP):
                yield group
                group = []
            group.append((member, self._likely_end(member)))
        if group:
            yield group

    def read_together(self, members: Sequence[Member]) -> dict[str, bytes]:
        contents = {}
        for group in self._neighbours([item for item in members if self._stored[item.name][0] in _QUICK_METHODS]):
            first, last = group[0][0], group[-1][0]
            with contextlib.suppress(*_FAILURES):  # `read` will say what is wrong.
                stretch = self._read_stretch(first, last)
                for member, end in group:
                    stored = stretch[member.offset - first.offset : end - first.offset]
                    contents[member.name] = self._unpack(member, stored)
        return contents

    def read(self, member: Member, offset: int, size: int) -> bytes:
        method, _, _ = self._stored[member.name]
        try:
            if size == member.size and method in _QUICK_METHODS:
                return self._unpack(member, self._read_stretch(member, member))
            if method == zipfile.ZIP_STORED:
                start = _data_start(self._store.read(self.entry.path, member.offset, _LOCAL_HEADER.size))
                return self._store.read(self.entry.path, member.offset + start + offset, size)
        except _FAILURES as error:
            raise _blamed(error, self.path_of(member)) from None
        with self.open(member) as file:
            file.seek(offset)
            return file.read(size)
