"""With `lineage`, each record's line and source follow its frame through the shuffle, until it is written."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import codec
from shardmill.codec import arrow
from shardmill.codec.data import FRAME_OVERHEAD, Buffer, Integers, Spans, offsets_of
from shardmill.shards.lineage import Places

_NUMBER = np.dtype("<i8")
"""The type of a line, and of the length that starts a frame."""


def encode_places(sources: pa.Array, lines: Integers) -> pa.Array:
    """Spells each row's place as its line, followed by its source's name."""
    numbers = arrow.binary_array(lines.astype(_NUMBER).view(np.uint8), np.arange(len(lines) + 1) * _NUMBER.itemsize)
    return _side_by_side(numbers, sources)


def _side_by_side(first: pa.Array, second: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(first, second.cast(first.type), pa.scalar(b"", first.type))


def attach_places(frames: Buffer, offsets: Integers, places: pa.Array) -> tuple[Buffer, Integers]:
    """Puts a place after each frame. Returns the pairs end to end, and the offsets between them."""
    pairs = arrow.spans(_side_by_side(arrow.binary_array(frames, offsets), places))
    return pairs.data, offsets_of(pairs.ends - pairs.starts)


def _numbers_at(data: Buffer, starts: Integers) -> Integers:
    return np.frombuffer(codec.join(Spans(data, starts, starts + _NUMBER.itemsize)), _NUMBER)


def frame_sizes(pairs: Spans) -> Integers:
    """Measures the frames alone."""
    return _numbers_at(pairs.data, pairs.starts) + FRAME_OVERHEAD


def detach_places(pairs: Spans) -> tuple[Spans, Places]:
    """Splits frames from their places, without copying either."""
    middles = pairs.starts + frame_sizes(pairs)
    sources = pairs._replace(starts=middles + _NUMBER.itemsize)
    return pairs._replace(ends=middles), Places(sources, _numbers_at(pairs.data, middles))
