"""NumPy's .npy and .npz, sliced on the first axis. Nothing is ever unpickled."""

from __future__ import annotations

import contextlib
import io
import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill import messages, storage
from shardmill.errors import DataError, ShardmillError
from shardmill.sources import nesting
from shardmill.sources.base import ChunkSize, File
from shardmill.sources.columnar.arrays import ArrayStream, check_row_bytes, cut_error, zip_arrays
from shardmill.sources.columnar.batches import BatchFormat
from shardmill.spec.limits import Limits
from shardmill.spec.sources import NumpySource

_MOST_HEADER_BYTES = 1 << 18


class _Stored(NamedTuple):
    """An array whose header has been read, so that `file` is at its first value."""

    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    file: IO[bytes]
    bytes_left: int


def _read_header(file: IO[bytes], file_size: int) -> _Stored:
    """Reads a header of any version. Raises ValueError."""
    major, _ = np.lib.format.read_magic(file)
    length = int.from_bytes(file.read(2 if major == 1 else 4), "little")
    if length > _MOST_HEADER_BYTES:
        raise ValueError(f"its header claims {length:,} bytes")
    header = file.read(length)
    if major == 3:  # It is version 2 in UTF-8, and NumPy has no public reader for it.
        header = header.decode().encode("ascii", "backslashreplace")
    as_version_2 = io.BytesIO(len(header).to_bytes(4, "little") + header)
    shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(as_version_2, max_header_size=len(header))
    return _Stored(shape, is_fortran, dtype, file, file_size - file.tell())


def _outline(dtype: np.dtype[Any], axes: int) -> pa.DataType:
    """Gives the structs and lists that a row with so many axes becomes, without the types of its values."""
    fields = dtype.base.names
    if fields:
        return pa.struct({name: _outline(dtype.base[name], axes + dtype.ndim) for name in fields})
    kind = pa.null()
    for _ in range(axes + dtype.ndim):
        kind = pa.list_(kind)
    return kind


def _fields(arrays: dict[str, _Stored]) -> list[pa.Field]:
    return [pa.field(name, _outline(array.dtype, len(array.shape[1:]))) for name, array in arrays.items()]


class _FortranRows:
    """Reads a Fortran-ordered array as rows. It holds the whole array, over which each row is spread."""

    def __init__(self, array: _Stored) -> None:
        values = np.frombuffer(array.file.read(math.prod(array.shape) * array.dtype.itemsize), array.dtype)
        self._rest = values.reshape(array.shape, order="F")
        self._row_bytes = math.prod(array.shape[1:]) * array.dtype.itemsize

    def read(self, size: int) -> bytes:
        rows, self._rest = np.split(self._rest, [size // self._row_bytes])
        return rows.tobytes("C")


def _stream(path: str, name: str, array: _Stored, limits: Limits) -> ArrayStream:
    """Checks that an array is rows of plain values, all of which are there, and starts to read them."""
    shape, dtype = array.shape, array.dtype
    if dtype.hasobject or dtype.kind in "cm" or not dtype.itemsize or not shape or min(shape) < 0 or 0 in shape[1:]:
        problem = "Python objects, which would have to be unpickled" if dtype.hasobject else f"{dtype} of shape {shape}"
        raise DataError(
            f"The array {messages.quote(name)} of {messages.path(path)} holds {problem}.\n"
            "Save it as rows of numbers or strings, or leave it out."
        )
    stream = ArrayStream(path, dtype, shape, array.file.read)
    check_row_bytes(path, stream.row_bytes, limits)
    if shape[0] * stream.row_bytes > array.bytes_left:
        raise cut_error(path)
    return stream._replace(read=_FortranRows(array).read) if array.is_fortran else stream


class NumpyFormat(BatchFormat[NumpySource]):
    extensions = (".npy", ".npz")
    columns_vary = True

    def reads_whole(self, archive: str) -> bool:
        """A zip of arrays is an .npz file, whatever its name."""
        with storage.open_file(archive) as file:
            if not file.peek(2).startswith(b"PK"):
                return False
            with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as members:
                return any(name.endswith(".npy") for name in members.namelist())
        return False

    def _name_of_array(self, path: str) -> str:
        """Names the one array of a .npy file: by the file's stem if a feature asks for that, or else `array`."""
        stem = os.path.splitext(os.path.basename(path))[0]
        asked = (str(feature.column or name) for name, feature in self.features.items())
        return stem if any(column.split(".")[0].split("[")[0] == stem for column in asked) else "array"

    def _read_headers(self, path: str, files: contextlib.ExitStack) -> dict[str, _Stored]:
        file = files.enter_context(storage.open_file(path))
        if not file.peek(2).startswith(b"PK"):
            return {self._name_of_array(path): _read_header(file, storage.entry_of(path).size)}
        archive = files.enter_context(zipfile.ZipFile(file))
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if not members:
            raise DataError(f"{messages.path(path)} is a zip archive with no arrays in it. Unpack it.")
        return {
            member.filename.removesuffix(".npy"): _read_header(
                files.enter_context(archive.open(member)), member.file_size
            )
            for member in members
        }

    @contextlib.contextmanager
    def _opened(self, path: str) -> Iterator[dict[str, _Stored]]:
        """Opens a file's arrays, by name, and turns what is wrong with its content into a DataError."""
        try:
            with contextlib.ExitStack() as files:
                yield self._read_headers(path, files)
        except (zipfile.BadZipFile, zlib.error, EOFError, pa.ArrowNotImplementedError, ValueError) as error:
            if isinstance(error, ShardmillError):
                raise
            raise DataError(f"{messages.path(path)} cannot be read as NumPy arrays: {error}.\nSave it again.") from None

    def header(self, file: File) -> Sequence[str]:
        with self._opened(file.path) as arrays:
            return list(nesting.paths_by_name(_fields(arrays)))

    def batches(self, file: File, size: ChunkSize) -> Iterator[pa.RecordBatch]:
        path = file.path
        with self._opened(path) as arrays:
            needed = self.needed_fields(path, _fields(arrays)) or list(arrays)
            streams = {name: _stream(path, name, arrays[name], self.limits) for name in needed}
            yield from zip_arrays(streams, size, self.limits)
