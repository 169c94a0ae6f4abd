"""Computes aggregates over frames. Each result depends on nothing but its frame's rows in order."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import codec
from shardmill.codec import arrow
from shardmill.codec.data import Integers, Spans, offsets_of
from shardmill.spec.choosing.dependencies import result_types
from shardmill.spec.features import Features
from shardmill.sql.aggregates import Aggregate, take_apart
from shardmill.steps.frames.bounds import Bounds, Events
from shardmill.steps.frames.sums import sum_floats, sum_integers
from shardmill.validation.frames import input_name


class Results(NamedTuple):
    """One aggregate's result for each event. Lists are only made when they are taken, since they overlap."""

    values: pa.Array
    bounds: Bounds | None = None
    """If the results are lists, these are their ranges of `values`."""

    @property
    def lengths(self) -> Integers | int:
        return 1 if self.bounds is None else self.bounds.stops - self.bounds.starts

    def take(self, events: Integers) -> pa.Array:
        if self.bounds is None:
            return self.values.take(events)
        return lists_of(self.values, self.bounds.starts[events], self.bounds.stops[events])


def lists_of(values: pa.Array, starts: Integers, stops: Integers) -> pa.Array:
    """Makes a list of each range of some values."""
    splits = offsets_of(stops - starts)
    if values.type in arrow.DTYPES and not values.null_count:
        numbers = arrow.numbers(values)
        joined = codec.join(Spans(numbers.view(np.uint8), starts * numbers.itemsize, stops * numbers.itemsize))
        return arrow.list_array(arrow.number_array(np.frombuffer(joined, numbers.dtype)), splits)
    return arrow.list_array(
        values.take(np.arange(splits[-1]) + np.repeat(starts - splits[:-1], stops - starts)), splits
    )


def _ranks(values: pa.Array) -> Integers:
    return arrow.numbers(pc.rank(values, tiebreaker="dense")).view(np.int64)


def _count_distinct(values: pa.Array, starts: Integers, stops: Integers) -> Integers:
    """Takes the repeats off each frame's length. A pair of equal neighbours is in a consecutive run of frames."""
    ranks = _ranks(values)
    order = np.argsort(ranks, kind="stable")
    is_repeat = np.diff(ranks[order]) == 0
    first_frames = np.searchsorted(stops, order[1:][is_repeat], "right")
    end_frames = np.maximum(np.searchsorted(starts, order[:-1][is_repeat], "right"), first_frames)
    changes = np.bincount(first_frames, minlength=len(starts) + 1) - np.bincount(end_frames, minlength=len(starts) + 1)
    return stops - starts - np.cumsum(changes)[:-1]


def _place_of_least(ranks: Integers, starts: Integers, stops: Integers) -> Integers:
    """Finds the first least rank in each range, from two overlapping spans whose length is a power of two."""
    least, found = ranks * len(ranks) + np.arange(len(ranks)), np.zeros(len(starts), np.int64)
    lengths, span = stops - starts, 1
    while span <= lengths.max(initial=0):
        now = np.flatnonzero((span <= lengths) & (lengths < 2 * span))
        found[now] = np.minimum(least[starts[now]], least[stops[now] - span]) % len(ranks)
        least, span = np.minimum(least[:-span], least[span:]), 2 * span
    return found


def _total(function: str, values: pa.Array, starts: Integers, stops: Integers, sql_type: str) -> pa.Array:
    if sql_type == "HUGEINT":
        return sum_integers(arrow.numbers(values.cast(pa.int64())), starts, stops)
    sums = sum_floats(arrow.numbers(values.cast(pa.float64(), safe=False)), starts, stops)
    means = sums / np.maximum(stops - starts, 1) if function == "avg" else sums
    return arrow.with_nulls(arrow.number_array(means), ~np.isfinite(means))


def _compute(aggregate: Aggregate, sql_type: str, bounds: Bounds, columns: Mapping[str, pa.Array]) -> Results:
    function, column = aggregate.function, columns[input_name(aggregate.argument)] if aggregate.argument else None
    if aggregate.filter:
        bounds = bounds.only(arrow.flags(columns[input_name(aggregate.filter)]))
    if column is not None and function not in ("first", "last", "list"):
        bounds = bounds.only(arrow.flags(column.is_valid()))
    members, starts, stops = bounds
    if function == "count" or column is None:
        return Results(arrow.number_array(stops - starts))
    values, is_empty = column.take(members), starts == stops
    if function == "list":
        return Results(values, bounds)
    if function == "count_distinct":
        return Results(arrow.number_array(_count_distinct(values, starts, stops)))
    if function in ("sum", "avg"):
        return Results(arrow.with_nulls(_total(function, values, starts, stops, sql_type), is_empty))
    if function in ("min", "max"):
        places = _place_of_least(_ranks(values) * (1 if function == "min" else -1), starts, stops)
    else:
        places = starts if function == "first" else stops - 1
    return Results(values.take(arrow.with_nulls(arrow.number_array(places), is_empty)))


def aggregate(name: str, features: Features, bounds: Bounds, events: Events) -> dict[str, Results]:
    """Computes each aggregate in the `sql` of one feature."""
    feature = features[name]
    assert feature.expression
    aggregates, types = take_apart(feature.expression).aggregates, result_types(feature, features)
    return {key: _compute(item, types[key], bounds, events.columns) for key, item in aggregates.items()}


def narrowed(results: pa.Array) -> pa.Array:
    """Turns sums of 128 bits into int64s if they all fit, since those are validated far more quickly."""
    if results.type == pa.decimal128(38, 0):
        with contextlib.suppress(pa.ArrowInvalid):
            return results.cast(pa.int64())
    return results
