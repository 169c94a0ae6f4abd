"""`group`: makes one record of the rows with one value. Its first row becomes the record, and takes in the others."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill import codec
from shardmill.codec import arrow
from shardmill.codec.data import offsets_of
from shardmill.spec.choosing.sections import Grouping
from shardmill.spec.grouping import CONTEXT_ROWS, listed_features
from shardmill.steps.frames.aggregates import lists_of
from shardmill.steps.frames.carrying import from_rows
from shardmill.steps.frames.groups import as_lists
from shardmill.steps.frames.sums import range_sums
from shardmill.steps.rows.valid import ValidRows
from shardmill.steps.rules.base import Changes, Notes
from shardmill.steps.rules.ordered import Ordered, OrderedRule, by_row, in_slices
from shardmill.validation.validated import Validated

_REPLY_BYTES = 16 << 20
_NO_TIME = (
    "The rows with {value} are in several splits, and one of them is {place}.\n"
    "Keep them together with `split_by: {by}`, or set `time`, so that later splits can start with the earlier rows."
)


class GroupRows(OrderedRule):
    follows_fitting = answers_every_part = True

    @property
    def is_needed(self) -> bool:
        return self.config.group is not None

    @property
    def _options(self) -> Grouping:
        assert self.config.group
        return self.config.group

    @property
    def _listed(self) -> list[str]:
        return listed_features(self.config.features, self._options)

    @property
    def bys(self) -> Sequence[Sequence[str]]:
        return [self._options.by]

    @property
    def needs(self) -> Collection[str]:
        return [*super().needs, *self._listed]

    @property
    def drop_reasons(self) -> Sequence[str]:
        return ["too_old"]

    def _carried(self, part: Validated) -> list[pa.Array]:
        """Gives the listed features, and then the rows in which each took its default."""
        defaulted = (part.findings.defaulted[name] for name in self._listed if name in part.findings.defaulted)
        return [*(part.converted[name] for name in self._listed), *map(pa.array, defaulted)]

    def send(self, rows: ValidRows) -> Iterator[Notes]:
        if len(kept := np.flatnonzero(rows.part.findings.accepted)):
            yield self.notes_on(
                rows, kept, 0, [item.take(kept) for item in self._carried(rows.part)], takes_defaults=True
            )

    def decide_ordered(self, ordered: Ordered, by: int, summaries: Sequence[Any]) -> Iterator[pa.RecordBatch]:
        assert ordered.carried is not None
        turns, fault = self.out_of_order(ordered)
        order = np.argsort(turns, kind="stable")
        ends = np.cumsum(np.bincount(turns))
        own_starts, key_starts = np.append(0, ends[:-1]), np.searchsorted(ordered.keys, ordered.keys[ends - 1])
        if not self.config.time and len(shared := np.flatnonzero(own_starts > key_starts)):
            fault = ordered.fault(int(order[own_starts[shared[0]]]), _NO_TIME)
        if fault:
            yield fault
            return
        starts = np.maximum(key_starts, ends - min(self._options.last or len(order), len(order)))
        firsts = np.maximum(starts, own_starts)
        if len(too_old := order[np.arange(len(order)) < np.repeat(firsts, ends - own_starts)]):
            yield ordered.replies(ordered.in_source_order(too_old))
        carried = ordered.carried.select(order)
        bounds = offsets_of(carried.ends - carried.starts)
        values = arrow.binary_array(codec.join(carried), bounds)
        records = np.argsort(ordered.notes["row"][order[firsts]])
        for chosen in in_slices(records, bounds[ends] - bounds[starts], _REPLY_BYTES):
            lists, context = lists_of(values, starts[chosen], ends[chosen]), pa.array((firsts - starts)[chosen])
            yield ordered.replies(order[firsts[chosen]], rows=lists, context=context)

    def apply_ordered(self, rows: ValidRows, replies: list[pa.RecordBatch]) -> Changes:
        part, is_merged = rows.part, rows.part.findings.accepted.copy()
        numbers = [arrow.numbers(batch["row"]) for batch in replies if "rows" not in batch.schema.names]
        too_old = np.searchsorted(rows.row_numbers, np.concatenate(numbers or [np.zeros(0, np.int64)]))
        is_merged[too_old] = False
        if not (records := [batch for batch in replies if "rows" in batch.schema.names]):
            return Changes({"too_old": too_old}, merged=np.flatnonzero(is_merged))
        found = by_row(rows, records)
        members, splits = arrow.unpack_lists(found["rows"])
        columns = iter(from_rows(arrow.spans(members), [item.type for item in self._carried(part)]))
        for name in self._listed:
            part.converted[name] = as_lists(next(columns), splits, part.features[name])
        for name in (name for name in self._listed if name in part.findings.defaulted):
            part.findings.defaulted[name] = range_sums(arrow.flags(next(columns)), splits[:-1], splits[1:]) > 0
        part.converted[CONTEXT_ROWS] = found["context"]
        merged = np.flatnonzero(is_merged & arrow.flags(found["row"].is_null()))
        return Changes({"too_old": too_old}, columns=[*self._listed, CONTEXT_ROWS], merged=merged)
