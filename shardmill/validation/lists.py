"""The single values of rows, and how Arrow's lists give them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.data import Flags, Integers
from shardmill.reasons import Reason
from shardmill.spec.features.base import ValueFeature
from shardmill.validation.findings import Fault


class Items(NamedTuple):
    """The single values of some rows, end to end."""

    values: pa.Array
    row_splits: Integers | None
    """Each row's first value, and the last row's end. None means one value a row."""
    faults: list[Fault]
    """Each flags whole rows."""
    null_rows: Flags | None = None
    """Rows that have no list at all, as opposed to an empty one."""

    @property
    def splits(self) -> Integers:
        return np.arange(len(self.values) + 1) if self.row_splits is None else self.row_splits

    def any_in_row(self, where: Flags) -> Flags:
        if self.row_splits is None:
            return where
        rows = np.zeros(len(self.row_splits) - 1, np.bool_)
        if where.any():
            rows[np.searchsorted(self.row_splits, np.flatnonzero(where), side="right") - 1] = True
        return rows

    def all_in_row(self, where: Flags) -> Flags:
        """Finds the rows whose every value is flagged. A row with no values is not one."""
        some = self.any_in_row(where)
        return some & ~self.any_in_row(~where) if self.row_splits is not None and some.any() else some


def flatten_levels(array: pa.Array) -> tuple[pa.Array, list[Integers]]:
    """Unpacks nested lists into their innermost values and, for each level, where each list starts below it."""
    levels = []
    while arrow.is_list(array.type):
        array, splits = arrow.unpack_lists(array)
        levels.append(splits)
    return array, levels


def flatten_lists(array: pa.Array, feature: ValueFeature) -> Items:
    """Flattens each row. Nested lists must have the feature's inner dimensions, unless the feature is flat."""
    values, levels = flatten_levels(array)
    in_values = [levels[-1]]  # For each level, innermost first: where each list starts among the values.
    for splits in reversed(levels[:-1]):
        in_values.append(in_values[-1][splits])
    lengths, wrong = np.diff(in_values[-1]), np.zeros(len(array), np.bool_)
    size = np.ones(len(array), np.int64)
    for depth in range(1, min(len(levels), len(feature.shape))):
        size *= feature.shape[-depth] or lengths // feature.stride
        lists_of_rows = levels[0]
        for splits in levels[1:-depth]:
            lists_of_rows = splits[lists_of_rows]
        uneven = np.diff(in_values[depth - 1]) != np.repeat(size, np.diff(lists_of_rows))
        wrong |= Items(values, lists_of_rows, []).any_in_row(uneven)
    faults = [Fault(wrong, Reason(f"does not have the shape {feature.shape_text}"))]
    return Items(values, in_values[-1], faults, arrow.flags(array.is_null()))


def as_scalars(items: Items) -> Items:
    """Takes each row's only value, for a feature that has no `shape`."""
    lengths = np.diff(items.splits)
    places = arrow.with_nulls(arrow.number_array(items.splits[:-1].copy()), lengths == 0)
    return Items(
        items.values.take(places), None, [Fault(lengths > 1, Reason("is a list, but the feature has no `shape`"))]
    )


def map_values(rows: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Replaces the single values of scalars or lists, and keeps their nulls."""
    is_list = arrow.is_list(rows.type)
    mapped = arrow.list_array(function(rows.values), arrow.offsets(rows)) if is_list else function(rows)
    return arrow.with_nulls(mapped, arrow.flags(rows.is_null())) if rows.null_count else mapped
