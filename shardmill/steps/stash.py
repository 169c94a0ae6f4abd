"""Where bytes wait while Beam regroups them: the one difference between a local run and a cluster.

A cluster's shuffle spills to disk, so there the bytes travel in the elements. Beam's local runner keeps every element
in memory, so there they are spilled to files, and the elements refer to them.
"""

from __future__ import annotations

import itertools
import mmap
import os
import pickle
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

import numpy as np

from shardmill import messages, storage
from shardmill.codec.data import Buffer
from shardmill.errors import DataLossError
from shardmill.storage.disk import write_in_slices

_ALIGNMENT = 16


@dataclass(frozen=True, slots=True)
class InElement:
    """Bytes that travel in a Beam element."""

    data: bytes

    @property
    def size(self) -> int:
        return len(self.data)

    def part(self, start: int, end: int) -> InElement:
        return InElement(self.data[start:end])

    def read(self) -> bytes:
        return self.data

    def view(self) -> memoryview:
        return memoryview(self.data)

    def read_into(self, buffer: memoryview) -> None:
        buffer[:] = self.data

    def on_disk(self, spool: BinaryIO) -> InFile:
        return InFile.append(spool, self.data)


@dataclass(frozen=True, slots=True)
class InFile:
    """Bytes that wait in a scratch file."""

    path: str
    offset: int
    size: int

    @classmethod
    def append(cls, file: BinaryIO, data: Buffer) -> InFile:
        offset = file.tell()
        return cls(file.name, offset, write_in_slices(file, memoryview(data)))

    def part(self, start: int, end: int) -> InFile:
        return InFile(self.path, self.offset + start, end - start)

    def read(self) -> bytes:
        buffer = bytearray(self.size)
        self.read_into(memoryview(buffer))
        return bytes(buffer)

    def view(self) -> memoryview:
        """Maps the bytes of a file on a disk, so that only those which are used get read."""
        if storage.is_url(self.path):
            return memoryview(storage.read(self.path, self.offset, self.size))
        with open(self.path, "rb") as file:
            if os.fstat(file.fileno()).st_size < self.offset + self.size:
                raise self._truncated()
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return memoryview(mapped)[self.offset : self.offset + self.size]

    def _truncated(self) -> DataLossError:
        return DataLossError(f"The scratch file {messages.path(self.path)} was cut short. Build again.")

    def read_into(self, buffer: memoryview) -> None:
        with open(self.path, "rb") as file:
            file.seek(self.offset)
            if file.readinto(buffer) != self.size:
                raise self._truncated()

    def on_disk(self, spool: BinaryIO) -> InFile:
        return self


Stashed = InElement | InFile


def read_together(parts: Sequence[Stashed]) -> memoryview:
    """Reads parts into one buffer, end to end."""
    bounds = list(itertools.accumulate((part.size for part in parts), initial=0))
    buffer = np.empty(bounds[-1], np.uint8).data
    for part, (start, end) in zip(parts, itertools.pairwise(bounds), strict=True):
        part.read_into(buffer[start:end])
    return buffer


@dataclass(frozen=True)
class StashedObject:
    """A pickle, followed by the arrays that it refers to."""

    content: Stashed
    bounds: list[tuple[int, int]]

    def load(self) -> Any:
        """Unpickles it without copying its arrays, which are read-only."""
        view = self.content.view()
        pickled, *buffers = (view[start:end] for start, end in self.bounds)
        return pickle.loads(pickled, buffers=buffers)


@dataclass(frozen=True)
class Stash:
    folder: str | None = None
    """A folder on a local disk. With None, the bytes stay in the elements."""
    shared_folder: str = ""
    """Where files go if `folder` is None. Every worker can read it."""

    def put(self, *buffers: Buffer) -> list[Stashed]:
        if self.folder is None:
            return [InElement(bytes(buffer)) for buffer in buffers]
        with open(os.path.join(self.folder, secrets.token_hex(12)), "xb") as file:
            return [InFile.append(file, buffer) for buffer in buffers]

    def put_file(self, parts: Sequence[Buffer]) -> Stashed:
        """Writes one file that stays where it is, even on a cluster."""
        views = [memoryview(part) for part in parts]
        path = os.path.join(self.folder or self.shared_folder, secrets.token_hex(12))
        storage.write(path, cast(list[bytes], views), durable=False)
        return InFile(path, 0, sum(view.nbytes for view in views))

    def put_object(self, value: object) -> StashedObject:
        arrays: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
        parts: list[Buffer] = []
        bounds, size = [], 0
        for buffer in (memoryview(pickled), *(array.raw() for array in arrays)):
            padding = bytes(-len(buffer) % _ALIGNMENT)
            parts += [buffer, padding]
            bounds.append((size, size + len(buffer)))
            size += len(buffer) + len(padding)
        if self.folder is None:
            return StashedObject(InElement(b"".join(parts)), bounds)
        return StashedObject(self.put_file(parts), bounds)
