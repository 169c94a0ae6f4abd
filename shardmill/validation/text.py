"""Operations on whole columns of text cells, which may hold any bytes."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.codec.data import Flags

NO_NUMBER = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "nil", "\\n", "?", "-", "--")
"""What stands for a missing number or boolean, in any case."""

_TAIL = r"[\x80-\xbf]"
_UTF8 = (
    rf"\A(?:[\x00-\x7f]|[\xc2-\xdf]{_TAIL}|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef]{_TAIL}"
    rf"|(?:\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3]{_TAIL}){_TAIL}){_TAIL})*\z"
)


def _is_large(cells: pa.Array) -> bool:
    return cells.type in (pa.large_binary(), pa.large_string())


def as_string(cells: pa.Array) -> pa.Array:
    """Views cells as strings, unchecked, for Arrow's ASCII functions: they are safe on any bytes, but take strings."""
    return cells.view(pa.large_string() if _is_large(cells) else pa.string())


def as_binary(cells: pa.Array) -> pa.Array:
    return cells.view(pa.large_binary() if _is_large(cells) else pa.binary())


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.string(), pa.large_binary(), pa.large_string())


def from_any(cells: pa.Array) -> pa.Array:
    """Spells out values of any type, as binary cells."""
    if is_text(cells.type):
        return as_binary(cells)
    if pa.types.is_union(cells.type):
        which, members = arrow.union_members(cells)
        return pc.choose(which, *(from_any(member).cast(pa.large_binary()) for member in members))
    if pa.types.is_fixed_size_binary(cells.type) or pa.types.is_binary_view(cells.type):
        return cells.cast(pa.large_binary())
    return as_binary(cells.cast(pa.large_string()))


def is_empty(cells: pa.Array) -> Flags:
    bounds = arrow.offsets(cells)
    empty = bounds[1:] == bounds[:-1]
    return empty | arrow.flags(cells.is_null()) if cells.null_count else empty


def trim(cells: pa.Array) -> pa.Array:
    return as_binary(pc.ascii_trim_whitespace(as_string(cells)))


def matches(cells: pa.Array, pattern: str) -> Flags:
    """Searches each cell for an RE2 pattern, a byte being a character."""
    return arrow.flags(pc.match_substring_regex(as_binary(cells), pattern))


def is_among(cells: pa.Array, words: Iterable[str]) -> Flags:
    """Finds the cells that are one of some lower-case words, in any case."""
    lower = as_binary(pc.ascii_lower(as_string(cells)))
    return arrow.flags(pc.is_in(lower, pa.array([word.encode() for word in words], lower.type)))


def holds_any(cells: pa.Array, characters: bytes) -> bool:
    content = arrow.content(cells)
    return any((content == code).any() for code in characters)


def is_not_utf8(cells: pa.Array) -> Flags:
    try:
        if arrow.content(cells).max(initial=0) >= 0x80:
            as_string(cells).validate(full=True)
    except pa.ArrowInvalid:
        return ~matches(cells, _UTF8) & ~is_empty(cells)
    return np.zeros(len(cells), np.bool_)
