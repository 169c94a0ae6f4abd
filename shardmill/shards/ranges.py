"""Ranges of a shard that cannot be mapped into memory, since it is compressed or in a bucket."""

from __future__ import annotations

import bisect
import contextlib
import os
import zlib
from collections.abc import Iterator
from io import BufferedReader

from shardmill import storage
from shardmill.codec.streams import Inflater

_MOST_OPEN = 4


class OpenFiles:
    """Keeps the last few files of a bucket open, so that they go on reading ahead. Threads may share it."""

    def __init__(self) -> None:
        self._idle: dict[tuple[str, int], BufferedReader] = {}

    @contextlib.contextmanager
    def borrow(self, path: str) -> Iterator[BufferedReader]:
        key = path, os.getpid()  # A fork lacks the thread that reads ahead.
        file = self._idle.pop(key, None) or storage.open_file(path)
        try:
            yield file
        finally:
            if not storage.is_url(path):
                file.close()
        if not file.closed:
            self._idle[key] = file
            for old in list(self._idle)[:-_MOST_OPEN]:
                self._idle.pop(old, None)

    def read(self, path: str, start: int, end: int) -> bytes:
        with self.borrow(path) as file:
            file.seek(start)
            return file.read(max(end - start, 0))


class CompressedShard:
    """Reads from the nearest earlier bookmark: one of a few that it has left on the way, or one that it is given."""

    def __init__(self, compression: str, spacing: int) -> None:
        self._spacing = spacing
        self._bookmarks = {0: Inflater(compression)}

    def read(self, file: BufferedReader, start: int, end: int, *others: Inflater | None) -> tuple[bytes, Inflater]:
        """Reads a range of content, which is short if the stream is damaged. Also returns a bookmark near it."""
        marks = sorted([*self._bookmarks.values(), *filter(None, others)], key=lambda mark: mark.offset)
        last = marks[bisect.bisect_right([mark.offset for mark in marks], start) - 1]
        inflater, parts = last.copy(), []
        with contextlib.suppress(EOFError, zlib.error):
            while inflater.offset < end:
                last = inflater.copy()
                self._bookmarks.setdefault(last.stored_offset // self._spacing, last)
                part = inflater.read(file)
                if not part:
                    break
                parts.append(part[max(start - last.offset, 0) : end - last.offset])
        return b"".join(parts), last
