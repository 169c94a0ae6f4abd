"""`past` and `future`: gives each row the aggregates of its frames, and the features that follow from them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.data import Flags
from shardmill.errors import DataError
from shardmill.spec.choosing.dependencies import framed, late_features
from shardmill.spec.frames import Frame, Future
from shardmill.sql.growth import MOST_VALUES
from shardmill.steps.frames.aggregates import Results, narrowed
from shardmill.steps.frames.bounds import Bounds, Events, later_by
from shardmill.steps.frames.carrying import from_rows
from shardmill.steps.frames.series import Series
from shardmill.steps.frames.sums import range_sums
from shardmill.steps.rows.valid import ValidRows
from shardmill.steps.rules.base import Changes, Notes, Partition
from shardmill.steps.rules.conditions import condition_inputs, unqualified
from shardmill.steps.rules.ordered import Ordered, OrderedRule, by_row, in_slices
from shardmill.validation.table import complete

_REPLY_VALUES = 1 << 21
"""The values of lists that are made at once."""
_TOO_LONG = (
    f"Among the rows with {{value}}, a frame has over {MOST_VALUES:,} rows, which is the most that a list can hold. "
    "It is that of {place}.\nGive it a `last` or a `first`."
)
_CROSSING = (
    "The `future` of {place} holds a row of another split, since the two splits both have rows at that time.\n"
    "Put all rows of one time in one split, or drop that row with `qualify`."
)


def _without_future(
    frame: Frame, width: int | None, bounds: Bounds, ordered: Ordered, last_times: Mapping[int, int]
) -> tuple[Flags, Flags]:
    """Finds the events whose future is not all in their own split, and those whose frame holds another's row."""
    members, starts, stops = bounds
    splits, is_cut, crosses = ordered.notes["split"], *np.zeros((2, len(starts)), np.bool_)
    key_ends = np.searchsorted(ordered.keys[members], ordered.keys, "right")
    for split in np.unique(splits).tolist():
        own, is_alike = np.flatnonzero(splits == split), splits[members] == split
        crosses[own] = range_sums(~is_alike, starts[own], stops[own]) > 0
        if width is None:
            is_cut[own] = range_sums(is_alike, starts[own], key_ends[own]) < (frame.most_rows or 0)
        else:
            is_cut[own] = later_by(ordered.notes["time"][own], width) > last_times[split]
    return is_cut, crosses


class FillFrames(OrderedRule):
    @functools.cached_property
    def _series(self) -> list[Series]:
        return Series.all_in(self.config.features)

    @property
    def _futures(self) -> list[Frame]:
        return [frame for frame in framed(self.config.features).values() if isinstance(frame, Future)]

    @property
    def is_needed(self) -> bool:
        return bool(self._series)

    @property
    def bys(self) -> Sequence[Sequence[str]]:
        return [series.by for series in self._series]

    @property
    def needs(self) -> Collection[str]:
        features, inputs = self.config.features, (name for series in self._series for name in series.types)
        late = late_features(features)
        partners = (item for name, own in features.items() if own.same_length_as for item in (name, own.same_length_as))
        return [*late, *partners, *inputs, *condition_inputs([self.config.qualify], self.config)]

    @property
    def drop_reasons(self) -> Sequence[str]:
        return ["no_future"] * bool(self._futures) + ["qualify"] * bool(self.config.qualify)

    @property
    def summarizes(self) -> bool:
        return any(frame.within for frame in self._futures)

    def send(self, rows: ValidRows) -> Iterator[Notes]:
        kept = np.flatnonzero(rows.part.findings.accepted)
        for by, series in enumerate(self._series if len(kept) else ()):
            yield self.notes_on(rows, kept, by, series.columns_of(rows.part, arrow.number_array(kept)))

    def summarize(self, partition: Partition) -> list[tuple[int, int]]:
        """Finds the last time of each split in each range."""
        notes = (found.notes for found in partition.ranges)
        return [
            (split, int(own["time"][own["split"] == split].max()))
            for own in notes
            for split in np.unique(own["split"]).tolist()
        ]

    def decide_ordered(self, ordered: Ordered, by: int, summaries: Sequence[Any]) -> Iterator[pa.RecordBatch]:
        if fault := self.out_of_order(ordered)[1]:
            yield fault
            return
        assert ordered.carried is not None
        series, notes, last_times = self._series[by], ordered.notes, dict(sorted(itertools.chain(*summaries)))
        columns = dict(zip(series.types, from_rows(ordered.carried, series.types.values()), strict=True))
        events = Events(ordered.keys, notes["time"].copy(), notes["row"], notes["has_key"], columns)
        results, (is_cut, crosses) = dict[str, Results](), np.zeros((2, len(notes)), np.bool_)
        for name, bounds, own in series.evaluate(events):
            results |= {f"{key}:{name}": item for key, item in own.items()}
            if isinstance(frame := series.frames[name], Future):
                found = _without_future(frame, series.width_of(frame), bounds, ordered, last_times)
                is_cut, crosses = is_cut | found[0], crosses | found[1]
        for lengths in (item.lengths for item in results.values() if np.max(item.lengths) > MOST_VALUES):
            yield ordered.fault(int(np.argmax(lengths)), _TOO_LONG)
            return
        sizes = np.zeros(len(notes), np.int64) + sum(item.lengths for item in results.values())
        for chosen in in_slices(ordered.in_source_order(np.arange(len(notes))), sizes, _REPLY_VALUES):
            taken = {name: item.take(chosen) for name, item in results.items()}
            yield ordered.replies(chosen, is_cut=pa.array(is_cut[chosen]), crosses=pa.array(crosses[chosen]), **taken)

    def apply_ordered(self, rows: ValidRows, replies: list[pa.RecordBatch]) -> Changes:
        by_series: dict[tuple[str, ...], list[pa.RecordBatch]] = {}
        for batch in replies:
            by_series.setdefault(tuple(batch.schema.names), []).append(batch)
        if len(by_series) < len(self._series):  # Another part has got a fault in their place, and stops the build.
            return Changes({"no_future": np.arange(rows.part.size)})
        results: dict[str, dict[str, pa.Array]] = {}
        is_cut, crosses = np.zeros((2, rows.part.size), np.bool_)
        for batch in (by_row(rows, own) for own in by_series.values()):
            is_cut |= arrow.flags(batch["is_cut"].fill_null(True))
            crosses |= arrow.flags(batch["crosses"])
            for column in batch.schema.names[3:]:
                key, _, name = column.partition(":")
                results.setdefault(name, {})[key] = narrowed(batch[column])
        late = complete(rows.part, results, self.config.date)
        dropped = {"no_future": np.flatnonzero(is_cut)} | unqualified(rows, self.config)
        crosses[np.concatenate(list(dropped.values()))] = False
        if (crosses & rows.part.findings.accepted).any():
            raise DataError(self.worded(_CROSSING, rows, int((crosses & rows.part.findings.accepted).argmax()), ()))
        return Changes(dropped, columns=late)
