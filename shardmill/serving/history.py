"""The other rows that a served row is compared with: those of its `past`, or of its group."""

from __future__ import annotations

import datetime
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.data import Flags, Hashes, Integers, Spans
from shardmill.inspection.foreign import SPLIT
from shardmill.reasons import Reason
from shardmill.serving.faults import require_accepted
from shardmill.serving.records import RecordMaker
from shardmill.serving.restoring import Restored
from shardmill.spec.choosing.dependencies import DRAW, frame_inputs, inputs_of
from shardmill.sql.expression import Expression
from shardmill.steps import hashing
from shardmill.steps.frames.aggregates import narrowed
from shardmill.steps.frames.bounds import Events
from shardmill.steps.frames.carrying import from_rows, to_rows
from shardmill.steps.frames.series import Series
from shardmill.steps.rows.values import RowValues, first_alike
from shardmill.validation.expressions import date_column, evaluate_on
from shardmill.validation.findings import Fault
from shardmill.validation.frames import prepare_for_frames
from shardmill.validation.table import Cells
from shardmill.validation.validated import Validated

_KEY_TYPES = [pa.uint64(), pa.uint64(), pa.bool_()]


class Keyed(NamedTuple):
    """What one `by` needs to know of some rows."""

    hashes: Hashes
    checks: Hashes
    has_key: Flags
    columns: list[pa.Array]
    """The inputs of its frames."""


class OtherRows(NamedTuple):
    is_kept: Flags
    """Whether `where` keeps each row."""
    times: Integers
    keyed: list[Keyed]
    """One for each Series."""


def _keys_of(part: Validated, by: Sequence[str]) -> tuple[Hashes, Hashes, Flags]:
    has_key = RowValues(part, by).are_whole() if by else np.ones(part.size, np.bool_)
    return *hashing.hash_twice(part, by), has_key


def _apply_where(where: Expression, part: Validated, date: datetime.date) -> None:
    """Drops the rows that the build would have. A served row has no `_draw` or `_split`, so those drop none."""
    unknown = {DRAW: pa.nulls(part.size, pa.float64()), SPLIT: pa.nulls(part.size, pa.string())}
    needs_more = bool(unknown.keys() & inputs_of(where, part.features))
    result = evaluate_on(part, where.as_filter(negated=needs_more), date_column(date, part.size) | unknown)
    part.findings.reject("`where`", Fault(result.failed, Reason("fails on this row", result.remedy)))
    part.findings.drop((arrow.flags(result.values) == needs_more) & ~result.undefined & ~result.failed)


class OtherRowsReader:
    """Validates raw rows as the build did, but only in the features that some Series need."""

    def __init__(self, series: Sequence[Series], restored: Restored, make: Callable[[Restored], RecordMaker]) -> None:
        self._series, self._time, self._where = series, restored.config.time, restored.config.where
        self._framed = {name: restored.features[name] for item in series for name in item.frames}
        inputs = [self._where, *(frame.known for item in series for frame in item.frames.values())]
        inputs += [item for feature in self._framed.values() for item in frame_inputs(feature)]
        names = [name for item in inputs if item for name in inputs_of(item, restored.features)]
        names += [*(name for item in series for name in item.by), *filter(None, [self._time])]
        self._maker = make(restored.narrowed(names, restored.features))

    def _carried(self, part: Validated, cells: Cells, date: datetime.date) -> Spans:
        if self._time:
            prepare_for_frames(part, self._time, self._framed, date)
        if self._where:
            _apply_where(self._where, part, date)
        require_accepted(part, cells)
        is_kept = part.findings.accepted
        kept = arrow.with_nulls(arrow.number_array(np.arange(part.size)), ~is_kept)
        columns = [pa.array(is_kept), part.converted[self._time] if self._time else kept]
        for series in self._series:
            columns += [*map(pa.array, _keys_of(part, series.by)), *series.columns_of(part, kept)]
        return arrow.spans(to_rows(columns))

    def read(self, rows: Any, date: datetime.date, noun: str) -> OtherRows:
        carried = self._maker.make(rows, date, functools.partial(self._carried, date=date), noun=noun)
        types = [kind for series in self._series for kind in (*_KEY_TYPES, *series.types.values())]
        columns = iter(from_rows(carried, [pa.bool_(), pa.int64(), *types]))
        history = OtherRows(arrow.flags(next(columns)), arrow.numbers(next(columns)), [])
        for series in self._series:
            hashes, checks, has_key, *inputs = itertools.islice(columns, len(_KEY_TYPES) + len(series.types))
            history.keyed.append(Keyed(arrow.numbers(hashes), arrow.numbers(checks), arrow.flags(has_key), inputs))
        return history


def aggregates_for(
    part: Validated, time: str, series: Series, history: OtherRows, past: Keyed
) -> dict[str, dict[str, pa.Array]]:
    """Computes the aggregates of new rows from a history. The new rows do not see each other."""
    hashes, checks, has_key = _keys_of(part, series.by)
    firsts = first_alike(np.append(past.hashes, hashes), np.append(past.checks, np.where(has_key, checks, ~checks)))
    times = np.append(history.times, arrow.numbers(part.converted[time]))
    order, earlier = np.lexsort([times, firsts]), len(history.times)
    places = arrow.with_nulls(arrow.number_array(order), order >= earlier)
    columns = {name: column.take(places) for name, column in zip(series.types, past.columns, strict=True)}
    is_seen = np.append(history.is_kept & past.has_key, np.zeros(part.size, np.bool_))
    events, own = Events(firsts[order], times[order], order, is_seen[order], columns), np.argsort(order)[earlier:]
    return {
        name: {key: narrowed(item.take(own)) for key, item in results.items()}
        for name, _, results in series.evaluate(events)
    }
