"""bucket_by_sequence_length: batches of elements whose lengths are alike."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Sequence
from typing import Any

from shardmill.errors import ConfigError, DataError
from shardmill.reader.arguments import whole_number
from shardmill.reader.context import ReadContext
from shardmill.reader.cursors import Cursor, call_user
from shardmill.reader.elements import collate
from shardmill.reader.elements.padding import Padding
from shardmill.reader.nodes import Node, StreamNode
from shardmill.reader.ops.batch import Batching


class Buckets(Batching, StreamNode):
    name = "bucket_by_sequence_length"
    advice = "Use padded_batch, which keeps positions."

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
        self._pad_to_boundary = pad_to_boundary

    def bucket_of(self, element: Any) -> int:
        length = call_user(self._length_of, element)
        bucket = bisect.bisect_right(self._boundaries, length)
        if self._pad_to_boundary and bucket == len(self._boundaries):
            raise DataError(f"A length of {length} is not below any boundary, so it cannot be padded to one.")
        return bucket

    def batch_of(self, bucket: int, elements: list[Any]) -> Any:
        """Makes one bucket's elements a batch."""
        join: Callable[[Sequence[Any]], Any] = self.padding or collate.stack
        if self.padding and self._pad_to_boundary:
            join = functools.partial(self.padding, varying_size=self._boundaries[bucket] - 1)
        return self.join_share(elements, self.batch_sizes[bucket], join)

    def cursor(self, context: ReadContext) -> Cursor:
        return _BucketsCursor(self.parent.cursor(context), self)


class _BucketsCursor(Cursor):
    def __init__(self, source: Cursor, node: Buckets) -> None:
        self._source = source
        self._node = node
        self._waiting: dict[int, list[Any]] = {}

    def __next__(self) -> Any:
        for element in self._source:
            bucket = self._node.bucket_of(element)
            self._waiting.setdefault(bucket, []).append(element)
            if len(self._waiting[bucket]) == self._node.batch_sizes[bucket]:
                return self._node.batch_of(bucket, self._waiting.pop(bucket))
        if self._node.drop_remainder or not self._waiting:
            raise StopIteration
        bucket = min(self._waiting)
        return self._node.batch_of(bucket, self._waiting.pop(bucket))
