"""Joins the chunks of small files, so that each file does not pay the fixed costs of a Block."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from shardmill.sources.base import Chunk, ChunkSize


class ScannedChunk(NamedTuple):
    """A chunk, as its scan found it."""

    input: int
    rows_before: int
    place: str
    chunk: Chunk[Any]


class ChunkJoiner:
    """Holds consecutive chunks back for as long as they have one key and fit in one chunk."""

    def __init__(self, size: ChunkSize) -> None:
        self._size = size
        self._held: list[ScannedChunk] = []
        self._key: Hashable = None
        self._rows = self._bytes = 0

    def add(self, found: ScannedChunk, key: Hashable) -> Iterator[ScannedChunk]:
        """Takes the next chunk. One whose key is None is joined with no other."""
        rows, size = found.chunk.rows, found.chunk.bytes
        if key != self._key or self._rows + rows > self._size.rows or self._bytes + size > self._size.bytes:
            yield from self.flush()
        self._held.append(found)
        self._key, self._rows, self._bytes = key, self._rows + rows, self._bytes + size
        if key is None:
            yield from self.flush()

    def flush(self) -> Iterable[ScannedChunk]:
        held, self._held, self._rows, self._bytes = self._held, [], 0, 0
        return held if len(held) < 2 else [held[0]._replace(chunk=Chunk.join([item.chunk for item in held]))]
