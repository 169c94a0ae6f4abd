"""What the formats share in which each file is one row, and its folder names its class."""

from __future__ import annotations

import functools
import io
import itertools
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from shardmill import codec, storage
from shardmill.reasons import Reason
from shardmill.sources.base import Chunk, ChunkSize, File, Format, Rows, Scanned, SourceT, Wanted
from shardmill.sources.files import KnownFile, fault_of_file, fault_of_size, read_whole
from shardmill.spec.limits import Limits
from shardmill.storage.disk import Disk

_SMALL_FILE = 16 << 10
"""A file of up to so many bytes travels in its chunk, which costs less than opening it again."""
_MANY_GROUPS, _MOST_GROWTH = 32, 16
"""Where there would still be so many groups, each may take up to so many times the usual rows."""


class ScannedFiles(NamedTuple):
    """The files of a chunk, with what the scan found of each. The chunk's `content` joins the small ones."""

    root: str
    known: dict[str, tuple[int, bytes] | Reason]


def portable(name: str) -> bytes:
    """Encodes a name alike on every file system, though some store an accent apart from its letter."""
    return os.fsencode(unicodedata.normalize("NFC", name))


def _folder_names(paths: Sequence[str], levels: int) -> list[bytes]:
    """Names the folder that lies so many levels above each file."""

    @functools.cache
    def name_above(start: str) -> bytes:
        for _ in range(levels):
            start = os.path.dirname(start)
        return portable(storage.folder_name(start))

    return [name_above(path[: path.rfind("/") + 1]) for path in paths]


def _from_root(paths: Sequence[str], root: str) -> Iterator[str]:
    return (path[len(root) :].lstrip("/") for path in paths)


_COLUMNS: dict[str, Callable[[Sequence[str], str], Iterable[bytes]]] = {
    "label": lambda paths, root: _folder_names(paths, 1),
    "grandparent": lambda paths, root: _folder_names(paths, 2),
    "path": lambda paths, root: map(portable, _from_root(paths, root)),
    "stem": lambda paths, root: (portable(os.path.splitext(os.path.basename(path))[0]) for path in paths),
}
"""The columns that the files' paths give."""


def _read(file: File, limits: Limits) -> bytes | Reason:
    if too_large := fault_of_size(file.path, file.size, limits):
        return too_large
    try:
        return read_whole(file.path, file.size)
    except OSError as error:
        fault = fault_of_file(file.path, error)
        if fault is None:
            raise
        return fault


def _read_small(files: Sequence[File], limits: Limits) -> dict[str, bytes]:
    """Reads small files by the folder, which saves most of the cost of each. It leaves out any that gives trouble."""
    contents = {}
    small = (file for file in files if file.size <= min(_SMALL_FILE, limits.row_bytes))
    for _, neighbours in itertools.groupby(small, lambda file: file.path.rpartition("/")[0]):
        paths, sizes = zip(*((file.path, file.size) for file in neighbours), strict=True)
        place = storage.readable(paths[0])
        found = codec.read_files(paths, sizes) if isinstance(place, Disk) else place.read_together(paths)
        for path, size, data in zip(paths, sizes, found, strict=True):
            if data is not None and len(data) == size:
                contents[path] = data
    return contents


def _size_and_digest(data: bytes | Reason) -> tuple[int, bytes] | Reason:
    return data if isinstance(data, Reason) else (len(data), xxhash.xxh3_128_digest(data))


def scan_file(file: File, limits: Limits) -> tuple[int, bytes] | Reason:
    """Reads a file for its digest. One that cannot be read stays a row, which a feature that needs it rejects."""
    return _size_and_digest(_read(file, limits))


def summarize(folder: str, found: Mapping[File, tuple[int, bytes] | Reason]) -> Scanned:
    """Sums up the names and contents of some files, so that those of a folder add up alike however they are grouped."""
    checksum, by_path = 0, {}
    for file, known in found.items():
        digest = b"" if isinstance(known, Reason) else known[1]
        checksum += xxhash.xxh3_128_intdigest(portable(file.relative_path) + b"\0" + digest)
        by_path[file.path] = int.from_bytes(digest) if digest else None
    return Scanned(folder, checksum, digests=by_path)


def _with_contents(chunk: Chunk[ScannedFiles]) -> dict[str, KnownFile]:
    """Gives what is known of each file, which for a small one is its content."""
    files = dict[str, KnownFile](chunk.detail.known)
    content = io.BytesIO(b"" if chunk.content is None else chunk.content)
    for path, known in chunk.detail.known.items():
        if not isinstance(known, Reason) and known[0] <= _SMALL_FILE:
            files[path] = content.read(known[0])
    return files


class FileRowsFormat(Format[SourceT, ScannedFiles]):
    """A format with a row for each file. Workers scan many files at a time."""

    gives_text = True

    file_column: ClassVar[str]
    """The column that stands for the file itself. Its cell is the path, by which a feature loads the file."""

    def identify(self, path: str) -> str:
        """Follows links to folders alone, since links to one image under several names are rows of their own."""
        return self.in_real_folder(path)

    def group(self, files: Sequence[File], size: ChunkSize) -> Iterator[Sequence[File]]:
        """Fills each group to `size.bytes`. It takes more than `size.rows` of many small files on a disk."""
        many_rows = min(max(size.rows, len(files) // _MANY_GROUPS), _MOST_GROWTH * size.rows)
        for root, same_root in itertools.groupby(files, lambda file: file.root):
            rows = size.rows if storage.is_url(root) else many_rows
            group: list[File] = []
            held = 0
            for file in same_root:
                if held >= size.bytes or len(group) >= rows:
                    yield group
                    group, held = [], 0
                group.append(file)
                held += file.size
            yield group

    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[ScannedFiles] | Scanned]:
        found, small, contents = {}, [], _read_small(files, self.limits)
        for file in files:
            data = contents.get(file.path) or _read(file, self.limits)
            found[file] = _size_and_digest(data)
            if isinstance(data, bytes) and len(data) <= _SMALL_FILE:
                small.append(data)
        detail = ScannedFiles(files[0].root, {file.path: known for file, known in found.items()})
        yield Chunk(len(files), sum(file.size for file in files), detail, b"".join(small) or None)
        yield summarize(files[0].root, found)

    def columns(self, detail: ScannedFiles) -> Sequence[str]:
        return [self.file_column, *_COLUMNS]

    def parse(self, chunk: Chunk[ScannedFiles], wanted: Wanted) -> Rows:
        root, paths = chunk.detail.root, list(chunk.detail.known)
        cells = _COLUMNS | {self.file_column: lambda paths, root: map(os.fsencode, _from_root(paths, root))}
        return Rows(
            columns={name: pa.array(list(cells[name](paths, root)), pa.binary()) for name in wanted},
            positions=np.arange(len(paths)),
            path=paths.__getitem__,
            lines=np.zeros(len(paths), np.int64),
            text=lambda row: portable(File(paths[row], root, 0).relative_path),
            folder=root,
            known_files=_with_contents(chunk),
        )
