"""Fills, scales and buckets numbers, with the values that were fitted."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.data import Array, Flags, Integers
from shardmill.spec.features.numbers import MeasuredFeature
from shardmill.validation.lists import Items


def _items(rows: pa.Array, stride: int) -> tuple[Items, Integers | int]:
    """Unpacks rows into single values, and gives the position of each in its vector."""
    if not arrow.is_list(rows.type):
        return Items(rows, None, []), 0
    values, splits = arrow.unpack_lists(rows)
    positions = 0 if stride == 1 else (np.arange(len(values)) - np.repeat(splits[:-1], np.diff(splits))) % stride
    return Items(values, splits, []), positions


def _scaled(numbers: Array, positions: Integers | int, feature: MeasuredFeature) -> Array:
    fitted = feature.fitted_values
    center, spread = np.array(fitted.center)[positions], np.array(fitted.spread)[positions]
    with np.errstate(all="ignore"):  # The numbers of rejected rows are arbitrary.
        return np.where(spread == 0, 0, (numbers.astype(np.float64) - center) / spread).astype(np.float32)


def _bucketed(numbers: Array, positions: Integers | int, feature: MeasuredFeature) -> Integers:
    if isinstance(feature.buckets, tuple):  # In the feature's own precision, so that 0.1 is at the boundary 0.1.
        with np.errstate(over="ignore"):
            listed = np.array(feature.buckets, np.float32 if numbers.dtype.kind == "f" else None)
        return np.searchsorted(listed, numbers, "right")
    boundaries = np.array(feature.fitted_values.boundaries)
    if isinstance(positions, int):
        return np.searchsorted(boundaries[0], numbers, "right")
    buckets, order = np.empty(len(numbers), np.int64), np.argsort(positions, kind="stable")
    for own, found in zip(boundaries, np.split(order, np.cumsum(np.bincount(positions))), strict=False):
        buckets[found] = np.searchsorted(own, numbers[found], "right")
    return buckets


def apply_measures(rows: pa.Array, feature: MeasuredFeature) -> pa.Array:
    """Turns converted rows into what the records hold."""
    items, positions = _items(rows, feature.stride)
    numbers = arrow.numbers(items.values)
    if feature.fill:
        numbers = np.where(np.isnan(numbers), np.array(feature.fitted_values.fill)[positions], numbers)
    if feature.scale:
        numbers = _scaled(numbers, positions, feature)
    elif feature.buckets:
        numbers = _bucketed(numbers, positions, feature)
    else:
        numbers = numbers.astype(np.float32)
    values = arrow.number_array(numbers)
    stored = values if items.row_splits is None else arrow.list_array(values, items.row_splits)
    return arrow.with_nulls(stored, arrow.flags(rows.is_null())) if rows.null_count else stored


def overflowed_rows(stored: pa.Array) -> Flags:
    """Finds the rows in which scaling took a value beyond what a float32 holds."""
    items, _ = _items(stored, 1)
    return items.any_in_row(np.isinf(arrow.numbers(items.values))) & arrow.flags(stored.is_valid())
