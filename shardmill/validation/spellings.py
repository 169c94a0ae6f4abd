"""Gives one spelling to a value that programs write in several ways, such as `17` and `17.0`."""

from __future__ import annotations

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.validation import text

_EXPONENT = r"\A-?[0-9](?:(?:\.[0-9]+)?[eE][+-]|\.[0-9]+[eE])[0-9]{1,2}\z"
"""As R, Python and Java write one. With neither a sign nor a point, as in `12e3`, it is likelier to be an id."""
_RESPELLINGS = (
    # Each has the byte that a cell must hold for it to matter, so that most columns skip it.
    (b".", r"\A(-?[0-9]+)\.0*\z", r"\1"),
    (b"T", r"\A(True|TRUE)\z", "true"),
    (b"F", r"\A(False|FALSE)\z", "false"),
)


def as_text(values: pa.Array) -> pa.Array:
    """Spells out values of any type. Unlike Arrow, it writes a large whole float with no exponent, and NaN as null."""
    if not pa.types.is_floating(values.type):
        return text.from_any(values)
    numbers = arrow.numbers(values)
    is_whole = (np.abs(numbers) < 2.0**63) & (numbers == np.floor(numbers)) & arrow.flags(values.is_valid())
    whole = arrow.number_array(np.where(is_whole, numbers, 0).astype(np.int64))
    return pc.if_else(is_whole, text.from_any(whole), text.from_any(arrow.with_nulls(values, np.isnan(numbers))))


def _without_exponents(cells: pa.Array) -> pa.Array:
    if not text.holds_any(cells, b"eE") or not (found := text.matches(cells, _EXPONENT)).any():
        return cells
    distinct = cells.filter(found).dictionary_encode()
    plain = [f"{Decimal(cell.decode()).normalize():f}".encode() for cell in distinct.dictionary.to_pylist()]
    return pc.replace_with_mask(cells, pa.array(found), pa.array(plain, cells.type).take(distinct.indices))


def one_spelling(cells: pa.Array, keeps_exponents: bool = False) -> pa.Array:
    """Respells whole numbers, numbers with exponents, and booleans. `017` and `1.10` stay, since codes look so."""
    cells = cells if keeps_exponents else _without_exponents(cells)
    for mark, pattern, replacement in _RESPELLINGS:
        if text.holds_any(cells, mark):
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def respelt(names: list[str]) -> list[bytes]:
    """Applies `one_spelling` to some names."""
    cells: list[bytes] = one_spelling(pa.array([name.encode() for name in names], pa.large_binary())).to_pylist()
    return cells
