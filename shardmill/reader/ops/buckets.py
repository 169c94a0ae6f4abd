"""bucket_by_sequence_length: batches of elements whose lengths are alike."""

from __future__ import annotations

import bisect
import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from shardmill.errors import ConfigError, DataError
from shardmill.reader.arguments import whole_number
from shardmill.reader.context import ReadContext
from shardmill.reader.cursors import Cursor, Place, TimedCursor, call_user, changed_error, reread
from shardmill.reader.elements import collate
from shardmill.reader.elements.padding import Padding
from shardmill.reader.nodes import Node, StreamNode
from shardmill.reader.ops.batch import Batching


class Buckets(Batching, StreamNode):
    name = "bucket_by_sequence_length"
    looks_at_elements = True
    advice = "Use batch_by_length or padded_batch, which keep positions."

    def __init__(
        self,
        parent: Node,
        length_of: Callable[..., Any],
        boundaries: Sequence[int],
        batch_sizes: Sequence[int],
        padding: Padding | None,
        pad_to_boundary: bool,
        drop_remainder: bool,
    ) -> None:
        if len(batch_sizes) != len(boundaries) + 1 or list(boundaries) != sorted(set(boundaries)):
            raise ConfigError("bucket_boundaries must rise, and bucket_batch_sizes must have one more item.")
        super().__init__(parent, drop_remainder, padding)
        self.batch_sizes = [whole_number("Each of bucket_batch_sizes", size, 1) for size in batch_sizes]
        self._length_of = length_of
        self._boundaries = list(boundaries)
        self.pads_alike = pad_to_boundary

    def arguments(self) -> str:
        arguments = f"[{', '.join(map(str, self._boundaries))}], {self.batch_sizes}"
        return f"{arguments}, drop_remainder" if self.drop_remainder else arguments

    def bucket_of(self, element: Any) -> int:
        length = call_user(self._length_of, element)
        bucket = bisect.bisect_right(self._boundaries, length)
        if self.pads_alike and bucket == len(self._boundaries):
            raise DataError(f"A length of {length} is not below any boundary, so it cannot be padded to one.")
        return bucket

    def batch_of(self, bucket: int, elements: list[Any]) -> Any:
        """Makes one bucket's elements a batch."""
        join: Callable[[Sequence[Any]], Any] = self.padding or collate.stack
        if self.padding and self.pads_alike:
            join = functools.partial(self.padding, varying_size=self._boundaries[bucket] - 1)
        return self.join_share(elements, self.batch_sizes[bucket], join)

    def cursor(self, context: ReadContext) -> Cursor:
        cursor = _BucketsCursor(self.parent.cursor(context), self)
        return TimedCursor(cursor, context.stopwatch(self))


class _Bookmark(NamedTuple):
    """The source's place when so many of its elements had been read."""

    read: int
    source: Place


class _Waiting(NamedTuple):
    """One bucket's elements, which all came after the bookmark."""

    bookmark: _Bookmark
    elements: list[Any]


class _BucketsCursor(Cursor):
    """Its place is a bookmark from before the oldest waiting element, and how many wait in each bucket.

    Those that wait in a bucket are the last that were read for it.
    """

    def __init__(self, source: Cursor, node: Buckets) -> None:
        self._source = source
        self._node = node
        self._read = 0
        self._waiting: dict[int, _Waiting] = {}
        """By bucket, with the oldest first."""

    def _bookmark(self) -> _Bookmark:
        return _Bookmark(self._read, self._source.place())

    def __next__(self) -> Any:
        bookmark = self._bookmark()
        for element in self._source:
            self._read += 1
            bucket = self._node.bucket_of(element)
            if bucket not in self._waiting:
                self._waiting[bucket] = _Waiting(bookmark, [])
            elements = self._waiting[bucket].elements
            elements.append(element)
            if len(elements) == self._node.batch_sizes[bucket]:
                return self._batch_of(bucket)
        if self._node.drop_remainder or not self._waiting:
            raise StopIteration
        return self._batch_of(min(self._waiting))

    def _batch_of(self, bucket: int) -> Any:
        return self._node.batch_of(bucket, self._waiting.pop(bucket).elements)

    def place(self) -> Place:
        counts = tuple([(bucket, len(waiting.elements)) for bucket, waiting in self._waiting.items()])
        bookmark = next(iter(self._waiting.values())).bookmark if counts else self._bookmark()
        return self._read, counts, bookmark

    def restore(self, place: Place) -> None:
        self._read, counts, bookmark = place[0], place[1], _Bookmark(*place[2])
        self._source.restore(bookmark.source)
        last: dict[int, collections.deque[Any]] = {bucket: collections.deque(maxlen=n) for bucket, n in counts}
        for element in reread(self._source, self._read - bookmark.read):
            if (bucket := self._node.bucket_of(element)) in last:
                last[bucket].append(element)
        if any(len(elements) != elements.maxlen for elements in last.values()):
            raise changed_error(f"the elements that were waiting in {self._node.name} now have other lengths")
        self._waiting = {bucket: _Waiting(bookmark, list(elements)) for bucket, elements in last.items()}
