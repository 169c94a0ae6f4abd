"""With `lineage`, each record's line and source follow its packed row through the shuffle, until it is written."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import codec
from shardmill.codec import arrow
from shardmill.codec.data import Integers, Spans
from shardmill.shards.lineage import Places

_NUMBER = np.dtype("<i8")
"""The type of a line."""


def encode_places(sources: pa.Array, lines: Integers) -> pa.Array:
    """Spells each row's place as its line, followed by its source's name."""
    numbers = arrow.binary_array(lines.astype(_NUMBER).view(np.uint8), np.arange(len(lines) + 1) * _NUMBER.itemsize)
    return _side_by_side(numbers, sources)


def _side_by_side(first: pa.Array, second: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(first, second.cast(first.type), pa.scalar(b"", first.type))


def attach_places(rows: Spans, places: pa.Array) -> Spans:
    """Puts a place after each of some rows that lie end to end."""
    return arrow.spans(_side_by_side(arrow.binary_array(rows.data, np.append(0, rows.ends)), places))


def read_places(places: Spans) -> Places:
    """Undoes `encode_places`, without copying the sources' names."""
    middles = places.starts + _NUMBER.itemsize
    return Places(places._replace(starts=middles), np.frombuffer(codec.join(places._replace(ends=middles)), _NUMBER))
