"""Spells the keys of a join alike, whatever format and type they came in."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.errors import DataError
from shardmill.spec.features import String
from shardmill.validation import text
from shardmill.validation.spellings import as_text, one_spelling
from shardmill.validation.vectors import items_of

SEPARATOR = b"\0"
"""It stands between the columns of a key."""

_TEXT = String(type="string")
_DAY = r"\A([0-9]{4}-[0-9]{2}-[0-9]{2})"
_TIME_RESPELLINGS = (
    # Each has the bytes that a key must hold for it to matter, so that most columns skip it.
    (b":", rf"{_DAY}[T ]([0-9:]{{8}}(?:\.[0-9]*)?)(?:Z|\+00:?00)?\z", r"\1 \2"),
    (b":", rf"{_DAY}( [0-9:]{{8}})(?:(\.[0-9]*[1-9])|\.)0*\z", r"\1\2\3"),
    (b":", rf"{_DAY} 00:00:00\z", r"\1"),
)


def _key_text(column: pa.Array, lookup: str, is_legacy: bool) -> pa.Array:
    items = items_of([column], _TEXT)
    if any(fault.where.any() for fault in items.faults):
        raise DataError(
            f"The look-up {lookup!r} is joined on a column that holds lists.\nJoin on single values, such as NAME[0]."
        )
    values = items.values
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp(values.type.unit))
    cells = one_spelling(text.trim(as_text(values)), keeps_exponents=is_legacy)
    for mark, pattern, replacement in _TIME_RESPELLINGS:
        if text.holds_any(cells, mark):
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    return arrow.with_nulls(cells, text.is_empty(cells)).cast(pa.large_binary())


def join_keys(columns: Sequence[pa.Array], lookup: str, is_legacy: bool) -> pa.Array:
    """Makes one value of each row's key. It is null where any of the columns is empty."""
    parts = [_key_text(column, lookup, is_legacy) for column in columns]
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, pa.scalar(SEPARATOR, pa.large_binary()))
