"""Where bytes wait while Beam regroups them: the one difference between a local run and a cluster.

A cluster's shuffle spills to disk, so there the bytes travel in the elements. Beam's local runner
keeps every element in memory, so there they go to files, and the elements refer to them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import BinaryIO

from shardmill import messages
from shardmill.codec.data import Buffer
from shardmill.errors import DataLossError
from shardmill.store.output import Draft


@dataclass(frozen=True, slots=True)
class InElement:
    data: bytes

    @property
    def size(self) -> int:
        return len(self.data)

    def part(self, start: int, end: int) -> InElement:
        return InElement(self.data[start:end])

    def read(self) -> bytes:
        return self.data

    def read_into(self, buffer: memoryview) -> None:
        buffer[:] = self.data

    def on_disk(self, spool: BinaryIO) -> InFile:
        return InFile.append(spool, self.data)


@dataclass(frozen=True, slots=True)
class InFile:
    path: str
    offset: int
    size: int

    @classmethod
    def append(cls, file: BinaryIO, data: Buffer) -> InFile:
        offset = file.tell()
        return cls(file.name, offset, file.write(data))

    def part(self, start: int, end: int) -> InFile:
        return InFile(self.path, self.offset + start, end - start)

    def read(self) -> bytes:
        buffer = bytearray(self.size)
        self.read_into(memoryview(buffer))
        return bytes(buffer)

    def read_into(self, buffer: memoryview) -> None:
        with open(self.path, "rb") as file:
            file.seek(self.offset)
            if file.readinto(buffer) != self.size:
                raise DataLossError(f"The scratch file {messages.path(self.path)} was cut short. Build again.")

    def on_disk(self, spool: BinaryIO) -> InFile:
        return self


Stashed = InElement | InFile


@dataclass(frozen=True)
class Stash:
    draft: Draft | None
    """Whose scratch folder takes the bytes. With None, they stay in the elements."""

    def put(self, *buffers: Buffer) -> list[Stashed]:
        if self.draft is None:
            return [InElement(bytes(buffer)) for buffer in buffers]
        with open(self.draft.unique_scratch(), "xb") as file:
            return [InFile.append(file, buffer) for buffer in buffers]
