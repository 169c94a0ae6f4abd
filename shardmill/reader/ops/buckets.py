"""bucket_by_sequence_length."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from shardmill.errors import ConfigError, DataError
from shardmill.reader.elements import collate, structure
from shardmill.reader.elements.padding import Padding
from shardmill.reader.node import Node, Pass, whole_number
from shardmill.reader.ops.batch import Batching


class Buckets(Batching):
    name = "bucket_by_sequence_length"
    stream_advice = "Use padded_batch, which keeps positions."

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
        super().__init__(parent)
        if len(batch_sizes) != len(boundaries) + 1 or list(boundaries) != sorted(set(boundaries)):
            raise ConfigError("bucket_boundaries must rise, and bucket_batch_sizes must have one more item.")
        self._length_of, self._boundaries = length_of, list(boundaries)
        self._batch_sizes = [whole_number("Each of bucket_batch_sizes", size, 1) for size in batch_sizes]
        self.padding, self._pad_to_boundary, self.drop_remainder = padding, pad_to_boundary, drop_remainder

    def _batch(self, bucket: int, elements: list[Any]) -> Any:
        def join(rows: Sequence[Any]) -> Any:
            if self.padding is None:
                return collate.stack(rows)
            return self.padding(rows, self._boundaries[bucket] - 1 if self._pad_to_boundary else None)

        return self.from_list(elements, self._batch_sizes[bucket], join)

    def stream(self, run: Pass) -> Iterator[Any]:
        waiting: dict[int, list[Any]] = {}
        for element in self.parent.iterate(run):
            length = structure.call(self._length_of, element)
            bucket = bisect.bisect_right(self._boundaries, length)
            if self._pad_to_boundary and bucket == len(self._boundaries):
                raise DataError(f"A length of {length} is not below any boundary, so it cannot be padded to one.")
            waiting.setdefault(bucket, []).append(element)
            if len(waiting[bucket]) == self._batch_sizes[bucket]:
                yield self._batch(bucket, waiting.pop(bucket))
        if not self.drop_remainder:
            for bucket in sorted(waiting):
                yield self._batch(bucket, waiting[bucket])
