"""NumPy's .npy and .npz, sliced on the first axis. Nothing is ever unpickled."""

from __future__ import annotations

import contextlib
import io
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from shardmill import messages, storage
from shardmill.errors import DataError, ShardmillError
from shardmill.sources.arrays import ArrayStream, zip_arrays
from shardmill.sources.base import ChunkSize
from shardmill.sources.batches import BatchFormat
from shardmill.spec.sources import NumpySource


def _open_array(path: str, name: str, file: IO[bytes]) -> ArrayStream:
    version = np.lib.format.read_magic(file)
    header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = header(file)
    if dtype.hasobject or dtype.kind in "cm" or not shape or 0 in shape[1:]:
        problem = "Python objects, which would have to be unpickled" if dtype.hasobject else f"{dtype} of shape {shape}"
        raise DataError(
            f"The array {messages.quote(name)} of {messages.path(path)} holds {problem}.\n"
            "Save it as rows of numbers or strings, or leave it out."
        )
    if is_fortran:  # A row is spread over the whole array.
        whole: Any = np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape, order="F")
        file = io.BytesIO(whole.tobytes("C"))
    return ArrayStream(path, dtype, shape, file.read)


class NumpyFormat(BatchFormat[NumpySource]):
    extensions = (".npy", ".npz")

    def _open(self, path: str, files: contextlib.ExitStack) -> dict[str, ArrayStream]:
        """Opens the arrays of a file that the features may need, by name."""
        file = files.enter_context(storage.open_file(path))
        is_archive = file.peek(2).startswith(b"PK")
        archive = files.enter_context(zipfile.ZipFile(file)) if is_archive else None
        names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")] if archive else ["array"]
        asked = [str(feature.column or name) for name, feature in self.features.items()]
        stem = os.path.splitext(os.path.basename(path))[0]
        if not archive and any(column.split(".")[0].split("[")[0] == stem for column in asked):
            names = [stem]
        used = [name for name in names if any(name.casefold() in column.casefold() for column in asked)]
        if self.features and not used:
            self.resolve(self.features, names, messages.path(path))
        if not names:
            raise DataError(f"{messages.path(path)} is a zip archive with no arrays in it. Unpack it.")
        return {
            name: _open_array(path, name, files.enter_context(archive.open(f"{name}.npy")) if archive else file)
            for name in used or names
        }

    def batches(self, path: str, size: ChunkSize) -> Iterator[pa.RecordBatch]:
        try:
            with contextlib.ExitStack() as files:
                yield from zip_arrays(self._open(path, files), size, self.limits)
        except (zipfile.BadZipFile, zlib.error, EOFError, pa.ArrowNotImplementedError, ValueError) as error:
            if isinstance(error, ShardmillError):
                raise
            raise DataError(f"{messages.path(path)} cannot be read as NumPy arrays: {error}.\nSave it again.") from None
