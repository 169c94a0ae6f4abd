"""`split_last`: holds out the last rows of each value."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.spec.choosing.sections import SplitLast
from shardmill.steps.rows.splits import TRAIN, UNPLACED
from shardmill.steps.rows.valid import ValidRows
from shardmill.steps.rules.base import Changes, Notes
from shardmill.steps.rules.ordered import Ordered, OrderedRule, by_row


class SplitLastRows(OrderedRule):
    @property
    def is_needed(self) -> bool:
        return self.config.split_last is not None

    @property
    def _options(self) -> SplitLast:
        assert self.config.split_last
        return self.config.split_last

    @property
    def bys(self) -> Sequence[Sequence[str]]:
        return [self._options.by]

    def send(self, rows: ValidRows) -> Iterator[Notes]:
        yield self.notes_on(rows, rows.members(UNPLACED), 0, [])

    def decide_ordered(self, ordered: Ordered, by: int, summaries: Sequence[Any]) -> Iterator[pa.RecordBatch]:
        """Gives each row the index of its split, counted from the last that is named. The training split follows."""
        sizes, ends = np.bincount(ordered.keys), np.cumsum(list(self._options.rows.values())[::-1])
        later_rows = np.cumsum(sizes)[ordered.keys] - np.arange(len(ordered.keys)) - 1
        splits = np.where(sizes[ordered.keys] > ends[-1], np.searchsorted(ends, later_rows, "right"), len(ends))
        events = ordered.in_source_order(np.arange(len(splits)))
        yield ordered.replies(events, split=pa.array(splits[events], pa.int8()))

    def apply_ordered(self, rows: ValidRows, replies: list[pa.RecordBatch]) -> Changes:
        codes = arrow.numbers(by_row(rows, replies)["split"].fill_null(-1))
        splits = {name: members for name, members in rows.splits.items() if name != UNPLACED}
        for code, name in enumerate([*reversed(self._options.rows), TRAIN]):
            splits[name] = np.union1d(rows.members(name), np.flatnonzero(codes == code))
        return Changes(splits=splits)
