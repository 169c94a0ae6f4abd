"""IDX, the format of MNIST."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardmill import messages, storage
from shardmill.errors import DataError
from shardmill.sources.base import ChunkSize, File
from shardmill.sources.columnar.arrays import ArrayStream, zip_arrays
from shardmill.sources.columnar.batches import BatchFormat
from shardmill.sources.files import SourceStream
from shardmill.spec.sources import IdxSource

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def idx_rank(head: bytes) -> int:
    """Reads the number of axes from the start of an IDX file. Returns 0 for any other file."""
    return head[3] if len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _DTYPES and head[3] <= 8 else 0


def _open_array(stream: SourceStream) -> ArrayStream:
    head = stream.read(4)
    sizes = stream.read(4 * idx_rank(head))
    shape = struct.unpack(f">{len(sizes) // 4}I", sizes[: len(sizes) // 4 * 4])
    if not shape or len(shape) != idx_rank(head) or 0 in shape[1:]:
        raise DataError(f"{messages.path(stream.path)} is not an IDX file.\nCorrect `format`, `paths` or `labels`.")
    return ArrayStream(stream.path, np.dtype(_DTYPES[head[2]]), shape, stream.read)


class IdxFormat(BatchFormat[IdxSource]):
    extensions = (".idx",)

    def companions(self) -> list[str]:
        return [storage.join(self.folder, self.source.labels)] if self.source.labels else []

    def pick(self, named: list[str], in_folders: list[str]) -> list[str]:
        labels = set(map(storage.real, self.companions()))
        candidates = named + [path for path in in_folders if "idx" in os.path.basename(path)]
        paths = [path for path in candidates if storage.real(path) not in labels]
        if labels and len(paths) > 1:
            raise DataError(
                f"`labels` belongs to one file, but {len(paths)} match.\nMake each pair a source of its own."
            )
        return paths

    def batches(self, file: File, size: ChunkSize) -> Iterator[pa.RecordBatch]:
        path = file.path
        with contextlib.ExitStack() as files:
            paths = dict(zip(("image", "label"), (path, *self.companions()), strict=False))
            arrays = {name: _open_array(files.enter_context(SourceStream(item))) for name, item in paths.items()}
            yield from zip_arrays(arrays, size, self.limits)
            for array in arrays.values():
                if array.read(1):
                    raise DataError(f"{messages.path(array.path)} is longer than its header says.\nExport it again.")
