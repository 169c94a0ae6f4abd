"""Spells the keys of a join alike, whatever format and type they came in."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.errors import DataError
from shardmill.spec.features import String
from shardmill.validation import text
from shardmill.validation.vectors import items_of

SEPARATOR = b"\0"
"""It stands between the columns of a key."""

_TEXT = String(type="string")
_DAY = r"\A([0-9]{4}-[0-9]{2}-[0-9]{2})"
_RESPELLINGS = (
    # Each has the bytes that a key must hold for it to matter, so that most columns skip it.
    (b".", r"\A(-?[0-9]+)\.0*\z", r"\1"),
    (b":", rf"{_DAY}[T ]([0-9:]{{8}}(?:\.[0-9]*)?)(?:Z|\+00:?00)?\z", r"\1 \2"),
    (b":", rf"{_DAY}( [0-9:]{{8}})(?:(\.[0-9]*[1-9])|\.)0*\z", r"\1\2\3"),
    (b":", rf"{_DAY} 00:00:00\z", r"\1"),
    (b"T", r"\A(True|TRUE)\z", "true"),
    (b"F", r"\A(False|FALSE)\z", "false"),
)


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp(values.type.unit))
    if not pa.types.is_floating(values.type):
        return text.from_any(values)
    numbers = arrow.numbers(values)  # Arrow would write a large whole number with an exponent.
    is_whole = (np.abs(numbers) < 2.0**63) & (numbers == np.floor(numbers)) & arrow.flags(values.is_valid())
    whole = arrow.number_array(np.where(is_whole, numbers, 0).astype(np.int64))
    return pc.if_else(is_whole, text.from_any(whole), text.from_any(arrow.with_nulls(values, np.isnan(numbers))))


def _key_text(column: pa.Array, lookup: str) -> pa.Array:
    items = items_of([column], _TEXT)
    if any(fault.where.any() for fault in items.faults):
        raise DataError(
            f"The look-up {lookup!r} is joined on a column that holds lists.\nJoin on single values, such as NAME[0]."
        )
    cells = text.trim(_as_text(items.values))
    for mark, pattern, replacement in _RESPELLINGS:
        if text.holds_any(cells, mark):
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    return arrow.with_nulls(cells, text.is_empty(cells)).cast(pa.large_binary())


def join_keys(columns: Sequence[pa.Array], lookup: str) -> pa.Array:
    """Makes one value of each row's key. It is null where any of the columns is empty."""
    parts = [_key_text(column, lookup) for column in columns]
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, pa.scalar(SEPARATOR, pa.large_binary()))
