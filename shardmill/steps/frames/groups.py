"""Makes the lists of a grouped record."""

from __future__ import annotations

import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.data import Integers
from shardmill.spec.features import AnyFeature


def as_lists(column: pa.Array, splits: Integers, feature: AnyFeature) -> pa.Array:
    """Joins the converted rows of each group, as if the feature had been read with one more dimension."""
    if feature.packed_type:
        return arrow.binary_array(arrow.content(column), (arrow.offsets(column) - arrow.offsets(column)[0])[splits])
    if arrow.is_list(column.type):
        column, inner = arrow.unpack_lists(column)
        splits = inner[splits]
    return arrow.list_array(column, splits)
