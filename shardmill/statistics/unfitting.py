"""Restates the statistics of numbers in their source's terms, where two versions fitted them differently.

A stored number allows a range of source values: a bucket's, or what float32 rounds to it. The two versions'
quantiles are put as close together as those ranges allow, so neither a fit nor a rounding can look like drift.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from shardmill.codec.data import Array
from shardmill.spec.features import AnyFeature
from shardmill.statistics.model import FeatureStatistics, Number, SplitStatistics

_FAR = np.finfo(np.float64).max / 4
"""It stands for an open end, and can still be added to another."""


class Measured(NamedTuple):
    """One feature in one split of one version."""

    feature: AnyFeature
    found: FeatureStatistics
    records: int

    @classmethod
    def of(cls, name: str, feature: AnyFeature, split: SplitStatistics) -> Measured:
        return cls(feature, split.features[name], split.records)


class _Ranges(NamedTuple):
    """The least and the greatest source value that each quantile may be."""

    lows: Array
    highs: Array


def is_fitted_alike(one: AnyFeature, other: AnyFeature) -> bool:
    """Tells whether two features fill, scale and bucket a number in the same way, if at all."""
    first, second = (
        (item.fitted_values.fill, item.fitted_values.center, item.fitted_values.spread, item.bucket_boundaries)
        for item in (one, other)
    )
    return first == second


def _source_ranges(quantiles: list[Number], feature: AnyFeature, position: int) -> _Ranges:
    fitted = feature.fitted_values
    if feature.bucket_boundaries:
        boundaries = np.array(feature.bucket_boundaries[position], np.float64)
        lows, highs = np.append(-_FAR, boundaries), np.append(np.nextafter(boundaries, -_FAR), _FAR)
        buckets = np.array(quantiles, np.int64)
        return _Ranges(lows[buckets], highs[buckets])
    if feature.stored_kind != "float32":
        return _Ranges(np.array(quantiles, np.float64), np.array(quantiles, np.float64))
    center, spread = (fitted.center[position], fitted.spread[position]) if fitted.center and fitted.spread else (0, 1)
    if not spread:  # Every value is stored as 0.
        return _Ranges(np.full(len(quantiles), -_FAR), np.full(len(quantiles), _FAR))
    stored = np.array(quantiles, np.float32)
    with np.errstate(over="ignore"):
        below, above = (np.nextafter(stored, np.float32(way)).astype(np.float64) for way in (-np.inf, np.inf))
        lows, highs = np.nextafter(below * spread + center, -np.inf), np.nextafter(above * spread + center, np.inf)
    return _Ranges(lows.clip(-_FAR, _FAR), highs.clip(-_FAR, _FAR))


def _share_filled(measured: Measured, position: int) -> float:
    """Gives the share of a position's values that `fill` supplied. A list's are not counted, so any may be."""
    if measured.feature.is_variable:
        return 1
    found = measured.found
    return (found.defaulted + (found.defaulted_at[position] if found.defaulted_at else 0)) / max(measured.records, 1)


def _refilled(ranges: _Ranges, old: Measured, new: Measured, position: int) -> _Ranges:
    """Moves the new version's filled values to where the old one would have put them."""
    old_fill, new_fill = old.feature.fitted_values.fill, new.feature.fitted_values.fill
    if not old_fill or not new_fill or old_fill[position] == new_fill[position]:
        return ranges
    at_fill = np.flatnonzero((ranges.lows <= new_fill[position]) & (new_fill[position] <= ranges.highs))
    filled = round(_share_filled(new, position) * (len(ranges.lows) - 1))
    moved = at_fill[:filled]  # Any others are the source's own values.
    if not len(moved):
        return ranges
    lows, highs = ranges.lows.copy(), ranges.highs.copy()
    lows[moved] = highs[moved] = old_fill[position]
    lows.sort()
    highs.sort()
    # Only whole quantiles can move, so each may now be one place out.
    return _Ranges(np.append(lows[0], lows[:-1]), np.append(highs[1:], highs[-1]))


def _closest(
    before: list[Number], after: list[Number], old: Measured, new: Measured, position: int
) -> tuple[list[Number], list[Number]]:
    """Chooses source values for two lists of stored quantiles, as near to each other as they can be."""
    first = _source_ranges(before, old.feature, position)
    second = _refilled(_source_ranges(after, new.feature, position), old, new, position)
    middle = (np.maximum(first.lows, second.lows) + np.minimum(first.highs, second.highs)) / 2
    return middle.clip(*first).tolist(), middle.clip(*second).tolist()


def in_common_terms(old: Measured, new: Measured) -> tuple[FeatureStatistics, FeatureStatistics]:
    """Restates two versions' statistics of a feature, so that their drift is that of the source's values."""
    if is_fitted_alike(old.feature, new.feature):
        return old.found, new.found
    first, second = old.found.model_copy(deep=True), new.found.model_copy(deep=True)
    a, b = first.sampled, second.sampled
    a.frequent = b.frequent = None
    if a.values and b.values and old.feature.stride == new.feature.stride == 1:
        a.values.percentiles, b.values.percentiles = _closest(a.values.percentiles, b.values.percentiles, old, new, 0)
    else:  # They pool positions that each have a fit of their own.
        a.values = b.values = None
    if a.positions and b.positions and len(a.positions) == len(b.positions):
        for position, (before, after) in enumerate(zip(a.positions, b.positions, strict=True)):
            a.positions[position], b.positions[position] = _closest(before, after, old, new, position)
    return first, second
