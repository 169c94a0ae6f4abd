"""Reads a Dataset into a pandas frame."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.reader.frameworks.arrow import meanings_of, to_arrow
from shardmill.reader.nodes import Node
from shardmill.spec.features import AnyFeature
from shardmill.spec.features.base import Dimensions


def _arrays(lists: pa.Array, declared: Dimensions) -> Any:
    """Turns each row of lists, nested to any depth, into one NumPy array of that rank. A null row is None.

    An empty row does not show its inner dimensions, so it takes those that its feature `declared`.
    If a row's inner lists differ in length, as in a sequence of sequences, each row is an array of arrays.
    """
    values, shapes = lists, []
    starts = np.arange(len(lists) + 1)  # Where each row starts, among the values of the level that has been reached.
    while arrow.is_list(values.type):
        values, row_splits = arrow.unpack_lists(values)
        shapes.append(np.diff(row_splits[starts]) // np.diff(starts).clip(1))
        if (np.diff(row_splits) != np.repeat(shapes[-1], np.diff(starts))).any():
            return lists.to_numpy(zero_copy_only=False)
        starts = row_splits[starts]
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_integer(values.type) and values.null_count:  # As floats, large integers would be rounded.
        flat = np.array(values.to_pylist(), object)
    else:
        flat = values.to_numpy(zero_copy_only=False, writable=True)
    cells = np.full(len(lists), None)
    measured = np.stack(shapes, axis=1)
    if len(declared) == len(shapes):
        measured[measured[:, 0] == 0, 1:] = [size or 0 for size in declared[1:]]
    sizes, bounds = measured.tolist(), starts.tolist()
    for row in np.flatnonzero(arrow.flags(lists.is_valid())).tolist():
        cells[row] = flat[bounds[row] : bounds[row + 1]].reshape(sizes[row])
    return cells


def _series(column: pa.Array, feature: AnyFeature | None) -> pd.Series:
    if arrow.is_list(column.type):
        return pd.Series(_arrays(column, feature.dimensions if feature else ()), dtype=object)
    is_optional = feature is not None and feature.optional
    if (is_optional or column.null_count) and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
        # NumPy has no missing integer, and a float cannot hold every one.
        masked = pd.array(np.empty(0, column.type.to_pandas_dtype())).dtype
        return column.to_pandas(types_mapper=lambda _: masked)
    return column.to_pandas()


def to_pandas(node: Node, decode: bool) -> pd.DataFrame:
    table = to_arrow(node, decode)
    features = {name: meaning.feature for name, meaning in meanings_of(node).items()}
    return pd.DataFrame({name: _series(arrow.whole(table[name]), features.get(name)) for name in table.column_names})
