"""The single values of rows, and how Arrow's lists give them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.data import Flags, Integers
from shardmill.spec import features as spec
from shardmill.validation.findings import Fault


class Items(NamedTuple):
    values: pa.Array
    row_splits: Integers | None
    """Each row's first value, and the last row's end. None means one value a row."""
    faults: list[Fault]
    """Of rows."""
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
        """False for a row with no values."""
        some = self.any_in_row(where)
        return some & ~self.any_in_row(~where) if self.row_splits is not None and some.any() else some


def flatten_levels(array: pa.Array) -> tuple[pa.Array, list[Integers]]:
    """The innermost values, and for each level of lists, where each list starts in the level below."""
    levels = []
    while arrow.is_list(array.type):
        array, splits = arrow.unpack_lists(array)
        levels.append(splits)
    return array, levels


def flatten_lists(array: pa.Array, feature: spec.ValueFeature) -> Items:
    """Nested lists must have the feature's inner dimensions, unless the feature is flat."""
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
    faults = [Fault(wrong, f"does not have the shape {feature.shape_text}")]
    return Items(values, in_values[-1], faults, arrow.flags(array.is_null()))


def as_scalars(items: Items) -> Items:
    """For a feature of one value, which a list of one can give."""
    lengths = np.diff(items.splits)
    places = arrow.with_nulls(arrow.number_array(items.splits[:-1].copy()), lengths == 0)
    return Items(items.values.take(places), None, [Fault(lengths > 1, "is a list, but the feature has no `shape`")])
