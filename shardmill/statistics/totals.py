"""Exact totals. They add up in any order, so they cannot depend on how rows were divided."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from shardmill.codec.data import Array, Column, Integers, Kind, Parsed
from shardmill.media import sound_files
from shardmill.spec import features as spec
from shardmill.statistics.model import FeatureStatistics, Number


def _add_counts(first: Integers | None, second: Integers | None) -> Integers | None:
    if first is None or second is None:
        return second if first is None else first
    return first + second


class Totals(NamedTuple):
    """The exact statistics of one feature in some records."""

    missing: int = 0
    defaulted: int = 0
    values: int = 0
    not_finite: int = 0
    min: Number | None = None
    max: Number | None = None
    class_counts: Integers | None = None
    defaulted_at: Integers | None = None
    unknown: int = 0
    truncated: int = 0
    unbucketed_max: float = -math.inf
    """For a feature with fitted buckets, the greatest of the values that were put in them."""
    rates: frozenset[int] = frozenset()
    """Those of its recordings, whose `values` are their samples."""

    def plus(self, other: Totals) -> Totals:
        return Totals(
            self.missing + other.missing,
            self.defaulted + other.defaulted,
            self.values + other.values,
            self.not_finite + other.not_finite,
            min((item for item in (self.min, other.min) if item is not None), default=None),
            max((item for item in (self.max, other.max) if item is not None), default=None),
            _add_counts(self.class_counts, other.class_counts),
            _add_counts(self.defaulted_at, other.defaulted_at),
            self.unknown + other.unknown,
            self.truncated + other.truncated,
            max(self.unbucketed_max, other.unbucketed_max),
            self.rates | other.rates,
        )

    def describe(self, feature: spec.AnyFeature) -> FeatureStatistics:
        names, classes = feature.counted_names, None
        if names is not None:
            counts = [0] * len(names) if self.class_counts is None else self.class_counts.tolist()
            classes = dict(zip(names, counts, strict=True))
        defaulted_at = None if self.defaulted_at is None else self.defaulted_at.tolist()
        unknown = self.unknown if feature.vocabulary_options else None
        described = {"defaulted_at": defaulted_at, "classes": classes, "unknown": unknown}
        return FeatureStatistics.model_validate(self._asdict() | described)


SplitTotals = dict[tuple[str, str], Totals]
"""The totals of each split and feature."""


def add_up(parts: Iterable[Mapping[tuple[str, str], Totals]]) -> SplitTotals:
    total: SplitTotals = {}
    for part in parts:
        for key, totals in part.items():
            total[key] = total[key].plus(totals) if key in total else totals
    return total


def packed_numbers(feature: spec.AnyFeature) -> np.dtype[Any] | None:
    """Gives the type of the numbers to unpack from a feature's bytes. An image's pixels are not measured."""
    return None if feature.is_media else feature.packed_type


def _of_numbers(numbers: Array, missing: int, feature: spec.AnyFeature) -> Totals:
    count, class_counts = len(numbers), None
    names = feature.counted_names
    if names is not None:
        class_counts = np.bincount(numbers - feature.first_class_id, minlength=len(names))
    if numbers.dtype.kind == "f":
        finite = np.isfinite(numbers)
        if not finite.all():
            numbers = numbers[finite]
    # Adding zero decides which of 0.0 and -0.0 is the least.
    low, high = (numbers.min().item() + 0, numbers.max().item() + 0) if len(numbers) else (None, None)
    unknown = count - int(np.count_nonzero(numbers)) if feature.vocabulary_options else 0
    return Totals(missing, 0, count, count - len(numbers), low, high, class_counts, unknown=unknown)


def _of_sounds(files: Iterable[bytes | memoryview], missing: int) -> Totals:
    measures = list(map(sound_files.measure, files))
    return Totals(
        missing, values=sum(item.samples for item in measures), rates=frozenset(item.rate for item in measures)
    )


def _pick(values: Array, splits: Integers | None, rows: Integers | slice) -> Array:
    """Picks the values of some rows, which are in rising order."""
    if splits is None:
        return values[rows]
    values = values[splits[0] : splits[-1]]
    if isinstance(rows, slice):
        return values
    chosen = np.zeros(len(splits) - 1, np.bool_)
    chosen[rows] = True
    return values[np.repeat(chosen, np.diff(splits))]


def of_column(column: Column, size: int, rows: Integers, feature: spec.AnyFeature) -> Totals:
    """Measures some of a column's `size` rows, which are in rising order."""
    present = rows if column.present is None else rows[column.present[rows]]
    missing = len(rows) - len(present)
    chosen = slice(None) if len(present) == size else present
    if packed := packed_numbers(feature):
        numbers = _pick(column.values, column.value_offsets, chosen).view(packed)
        return _of_numbers(numbers, missing, feature)
    if isinstance(feature, spec.Audio):
        assert column.value_offsets is not None
        bounds = zip(column.value_offsets[:-1][chosen].tolist(), column.value_offsets[1:][chosen].tolist(), strict=True)
        return _of_sounds((column.values[start:end].data for start, end in bounds), missing)
    if column.kind is not Kind.BYTES:
        return _of_numbers(_pick(column.values, column.row_splits, chosen), missing, feature)
    count = len(present) if column.row_splits is None else int(np.diff(column.row_splits)[chosen].sum())
    return Totals(missing, values=count)


def numbers_in(parsed: Parsed, feature: spec.AnyFeature) -> Array | None:
    """Gives a feature's stored numbers, or None if it holds none."""
    if packed := packed_numbers(feature):
        return np.frombuffer(b"".join(parsed.values), packed)
    return None if parsed.values.dtype.hasobject else parsed.values


def of_parsed(parsed: Parsed, feature: spec.AnyFeature) -> Totals:
    missing, numbers = int(np.count_nonzero(parsed.counts < 0)), numbers_in(parsed, feature)
    if isinstance(feature, spec.Audio):
        return _of_sounds(parsed.values, missing)
    return Totals(missing, values=len(parsed.values)) if numbers is None else _of_numbers(numbers, missing, feature)
