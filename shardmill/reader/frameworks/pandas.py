"""Reads a Dataset into a pandas frame."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.reader.frameworks.arrow import features_of, to_arrow
from shardmill.reader.nodes import Node


def _arrays(lists: pa.Array) -> Any:
    """Turns each row of lists, nested to any depth, into one NumPy array of that rank. A null row is None."""
    values, shapes = lists, []
    starts = np.arange(len(lists) + 1)  # Where each row starts, among the values of the level that has been reached.
    while arrow.is_list(values.type):
        values, row_splits = arrow.unpack_lists(values)
        shapes.append(np.diff(row_splits[starts]) // np.diff(starts).clip(1))
        starts = row_splits[starts]
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    flat = values.to_numpy(zero_copy_only=False, writable=True)
    cells = np.full(len(lists), None)
    sizes, bounds = np.stack(shapes, axis=1).tolist(), starts.tolist()
    for row in np.flatnonzero(arrow.flags(lists.is_valid())).tolist():
        cells[row] = flat[bounds[row] : bounds[row + 1]].reshape(sizes[row])
    return cells


def _series(column: pa.Array, is_optional: bool) -> pd.Series:
    if arrow.is_list(column.type):
        return pd.Series(_arrays(column), dtype=object)
    if (is_optional or column.null_count) and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
        # NumPy has no missing integer, and a float cannot hold every one.
        masked = pd.array(np.empty(0, column.type.to_pandas_dtype())).dtype
        return column.to_pandas(types_mapper=lambda _: masked)
    return column.to_pandas()


def to_pandas(node: Node) -> pd.DataFrame:
    table = to_arrow(node)
    optional = {name for name, feature in features_of(node).items() if feature.optional}
    return pd.DataFrame({name: _series(arrow.whole(table[name]), name in optional) for name in table.column_names})
