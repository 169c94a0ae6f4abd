"""Parses text as numbers. The kernel takes the plain ones, and Arrow sorts out the rest, at once if they are clean."""

from __future__ import annotations

import re
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import codec
from shardmill.codec import arrow
from shardmill.codec.data import Array, Flags
from shardmill.reasons import Reason
from shardmill.validation import text
from shardmill.validation.findings import Fault

_DECIMAL = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_SHORT_INTEGER = r"\A-?[0-9]{1,18}(?:\.0*)?\z"
_INFINITY = r"\A[+-]?(?i:inf|infinity)\z"

_NOT_A_NUMBER = Reason("is not a number")
_NOT_WHOLE = Reason("is not a whole number", "To accept fractions, make the feature a float32.")


class Numbers(NamedTuple):
    values: Array
    """Arbitrary where a value is missing or at fault."""
    missing: Flags
    faults: list[Fault]

    @property
    def are_valid(self) -> Flags:
        return ~np.logical_or.reduce([self.missing, *(fault.where for fault in self.faults)])


def _does_not_fit(dtype: np.dtype[Any]) -> Reason:
    return Reason(f"does not fit {dtype}")


def _cast(cells: pa.Array, skip: Flags, dtype: np.dtype[Any]) -> Array:
    """Casts the cells that are not skipped. Raises ArrowInvalid."""
    cast = text.as_string(arrow.with_nulls(cells, skip)).cast(pa.from_numpy_dtype(dtype))
    return arrow.numbers(cast)


def _try_cast(cells: pa.Array, missing: Flags, dtype: np.dtype[Any]) -> Array | None:
    """Casts a clean column at once, or gives None.

    It also declines what Arrow reads and we do not: hexadecimal, which can wrap around, and overflow to infinity.
    """
    content = arrow.content(cells)
    if dtype.kind != "f" and (content.max(initial=0) > ord("9") or (content == ord(".")).any()):
        return None
    try:
        values = _cast(cells, missing, dtype)
    except pa.ArrowInvalid:
        return None
    return values if dtype.kind != "f" or (np.isfinite(values) | missing).all() else None


def _exact_integer(cell: bytes, dtype: np.dtype[Any]) -> int | Reason:
    """Parses one cell exactly, or gives the reason that it has no value."""
    if not re.fullmatch(_DECIMAL.encode(), cell):
        return _NOT_A_NUMBER
    try:
        number = Decimal(cell.decode())
    except InvalidOperation:  # Its exponent is beyond all reason.
        return _does_not_fit(dtype)
    if not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        return _does_not_fit(dtype)
    return int(number) if number == int(number) else _NOT_WHOLE


def _sort_out_integers(cells: pa.Array, missing: Flags, dtype: np.dtype[Any]) -> Numbers:
    short = text.matches(cells, _SHORT_INTEGER)
    whole_parts = pc.list_element(pc.split_pattern(arrow.with_nulls(cells, ~short), ".", max_splits=1), 0)
    numbers = narrow(Numbers(_cast(whole_parts, ~short, np.dtype(np.int64)), ~short, []), dtype)
    values, faults = numbers.values.copy(), numbers.faults
    # What is left has an exponent, 19 digits or more, or a fault. Each spelling is worked out once, exactly.
    rest = np.flatnonzero(~short & ~missing)
    spellings = cells.take(rest).dictionary_encode()
    outcomes = [_exact_integer(cell, dtype) for cell in spellings.dictionary.to_pylist()]
    which = arrow.numbers(spellings.indices)
    values[rest] = np.array([0 if isinstance(outcome, Reason) else outcome for outcome in outcomes], dtype)[which]
    for reason in {outcome for outcome in outcomes if isinstance(outcome, Reason)}:
        where = np.zeros(len(cells), np.bool_)
        where[rest] = np.array([outcome == reason for outcome in outcomes])[which]
        faults.append(Fault(where, reason))
    return Numbers(values, missing, sorted(faults, key=lambda fault: fault.reason))


def _sort_out_floats(cells: pa.Array, missing: Flags, dtype: np.dtype[Any]) -> Numbers:
    finite, infinite = text.matches(cells, rf"\A{_DECIMAL}\z"), text.matches(cells, _INFINITY)
    values = _cast(cells, ~(finite | infinite), dtype)
    faults = [
        Fault(~(finite | infinite | missing), _NOT_A_NUMBER),
        Fault(finite & np.isinf(values), Reason("is too large")),
    ]
    return Numbers(values, missing, faults)


def _from_numbers(cells: pa.Array, wide: np.dtype[Any]) -> Numbers:
    values = arrow.numbers(cells)
    missing = np.isnan(values) if values.dtype.kind == "f" else np.zeros(len(cells), np.bool_)
    if cells.null_count:
        missing |= arrow.flags(cells.is_null())
    if values.dtype.kind != "f" and wide.kind != "f":
        return Numbers(values, missing, [])
    with np.errstate(invalid="ignore"):
        values = values.astype(np.float64, copy=False)
        if wide.kind == "f":
            return Numbers(values, missing, [])
        outside = ~((values >= np.iinfo(wide).min) & (values < float(np.iinfo(wide).max)) | missing)
        faults = [Fault(outside, _does_not_fit(wide)), Fault((np.floor(values) != values) & ~missing, _NOT_WHOLE)]
        return Numbers(values.astype(wide), missing, faults)


def _widest(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Chooses the 64-bit type that holds every value of `dtype`."""
    if dtype.kind == "f":
        return np.dtype(np.float64)
    return np.dtype(np.uint64 if dtype == np.uint64 else np.int64)


def parse_numbers(cells: pa.Array, dtype: np.dtype[Any]) -> Numbers:
    """Parses cells as integers or as float64, ready to be narrowed to `dtype`."""
    wide = _widest(dtype)
    if cells.type in arrow.DTYPES:
        return _from_numbers(cells, wide)
    cells = text.from_any(cells)
    if wide.kind == "u":
        return _from_text(cells, wide)
    values, are_plain = codec.read_numbers(arrow.spans(cells), wide)
    missing = text.is_empty(cells)
    if not len(others := np.flatnonzero(~(are_plain | missing))):
        return Numbers(values, missing, [])
    values[others], missing[others], faults = _from_text(cells.take(arrow.number_array(others)), wide)
    return Numbers(values, missing, [fault.among(others, len(cells)) for fault in faults])


def _from_text(cells: pa.Array, wide: np.dtype[Any]) -> Numbers:
    missing = text.is_empty(cells)
    values = _try_cast(cells, missing, wide)
    if values is None:
        cells = pc.replace_substring(text.trim(cells), "\N{MINUS SIGN}".encode(), b"-")
        missing = text.is_empty(cells) | text.is_among(cells, text.NO_NUMBER)
        cells = pc.if_else(pa.array(missing), pa.scalar(b"", cells.type), cells)
        values = _try_cast(cells, missing, wide)
    if values is None:
        sort_out = _sort_out_floats if wide.kind == "f" else _sort_out_integers
        return sort_out(cells, missing, wide)
    return Numbers(values, missing, [])


def narrow(numbers: Numbers, dtype: np.dtype[Any]) -> Numbers:
    """Casts numbers to another type of the same kind. What does not fit is at fault."""
    values, missing, faults = numbers
    if values.dtype == dtype:
        return numbers
    with np.errstate(over="ignore", invalid="ignore"):
        narrowed = values.astype(dtype)
    if dtype.kind == "f":
        outside = np.isinf(narrowed) & np.isfinite(values)
    else:
        outside = (values < np.iinfo(dtype).min) | (values > np.iinfo(dtype).max)
    return Numbers(narrowed, missing, [*faults, Fault(outside & ~missing, _does_not_fit(dtype))])
