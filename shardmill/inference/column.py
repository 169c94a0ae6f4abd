"""Finds the narrowest feature that takes every value of one column.

Each candidate is tried with the build's own validation, so what is proposed builds with no rejects.
"""

from __future__ import annotations

import itertools
import os
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import storage
from shardmill.codec import arrow
from shardmill.codec.data import Integers
from shardmill.media import images
from shardmill.sources.textual.escapes import DUMP_NULL
from shardmill.spec import features as spec
from shardmill.spec.features.base import ValueFeature
from shardmill.spec.features.numbers import COARSE_FLOAT32
from shardmill.validation import text
from shardmill.validation.handlers import handler_of
from shardmill.validation.handlers.values import Scalars, ValueHandler
from shardmill.validation.lists import flatten_levels
from shardmill.validation.timestamps import DateOrders, find_orders
from shardmill.validation.vectors import items_of

_NOT_A_QUANTITY = r"(?:\A|[\s,\[])(?:[+-]?0[0-9]|\+[0-9]+(?:\z|\s))"
"""Leading zeros, and telephone numbers."""
_BARE_EXPONENT = r"(?:\A|[\s,\[])[0-9]+[eE][0-9]+\z"
"""It is a hexadecimal id, such as 12e3, unless the column has fractions too."""
_GAPS = pa.array([b"NA", b"N/A", b"#N/A", b"<NA>", b"NaN", b"nan", b"NULL", b"null", b"None", b"?"])
_LONG_INTEGER = r"\A\s*-?[0-9]{19,}\s*\z"
_FRACTION = r"\A\s*[+-]?[0-9]*\.[0-9]*[1-9][0-9]*\s*\z"
_SEVERAL = r"\[|[0-9.]\s+[-0-9.]|,\s|,.*,"
_DATE_OR_GAP = r"\w[-/. ]\w+[-/., ]+\w|\A[^0-9]{0,6}\z"
_IMAGE_PATH = r"(?i)\.(jpe?g|png|webp|tiff?|bmp|gif)\s*\z"
MOST_DISTINCT = 1000
_FIRST_ROWS = 256

_CANDIDATES: dict[str, Any] = {
    "int64": spec.Int64(type="int64"),
    "uint64": spec.Raw(type="raw", dtype="uint64"),
    "float32": spec.Float32(type="float32"),
    "float64": spec.Raw(type="raw", dtype="float64"),
    "bool": spec.Bool(type="bool"),
    "timestamp": spec.Timestamp(type="timestamp", format="day-first"),
    "int64 vector": spec.Int64(type="int64", shape=(None,)),
    "float32 vector": spec.Float32(type="float32", shape=(None,)),
    "float64 vector": spec.Raw(type="raw", dtype="float64", shape=(None,)),
    "string": spec.String(type="string"),
    "bytes": spec.Bytes(type="bytes"),
}


_NARROWER = {
    "float64": "float32",
    "int64 vector": "int64",
    "float32 vector": "float32",
    "float64 vector": "float32 vector",
    "bytes": "string",
}


def _may_be_dates(cells: pa.Array) -> bool:
    """Rules out cells that cannot be dates, far more quickly than parsing them would."""
    return bool(text.matches(cells.drop_null(), _DATE_OR_GAP).all())


def _candidates_for(kind: pa.DataType) -> set[str]:
    """Names the candidates that a column of this type may become.

    A value that has a type keeps it. Text may be nearly anything, since JSON's values can come as text.
    """
    if pa.types.is_boolean(kind):
        return {"bool"}
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return {"float32", "float64"}
    if pa.types.is_integer(kind):
        return {"int64", "uint64", "float32", "float64"}
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return {"timestamp"}
    return set(_CANDIDATES) - {"uint64"}


@dataclass
class Fit:
    """What one candidate has met so far."""

    missing_rows: int = 0
    missing_items: bool = False
    lengths: set[int] = field(default_factory=set)
    low: float = np.inf
    high: float = -np.inf
    lossy: float | None = None
    """A value whose digits float32 would not give back."""
    unit: str = "s"
    """The coarsest unit that keeps every time."""


def _lossy_example(values: pa.Array, narrowed: pa.Array, present: Any) -> float | None:
    """Finds the largest value whose digits float32 would not give back, if there is one."""
    if values.type in (pa.float16(), pa.float32()):
        return None
    exact = _scalars(values, _CANDIDATES["float64"]).values
    lost = arrow.flags(pc.not_equal(narrowed.cast(pa.string()).cast(pa.float64()), exact)) & present
    numbers = arrow.numbers(exact)[lost]
    return float(numbers[np.abs(numbers).argmax()]) if lost.any() else None


def _is_uneven(levels: list[Integers]) -> bool:
    """Checks whether any row holds lists of different lengths side by side, as no array does."""
    rows = np.arange(len(levels[0]) - 1)
    for outer, inner in itertools.pairwise(levels):
        rows = np.repeat(rows, np.diff(outer))  # The row that each of the inner lists is in.
        if ((np.diff(rows) == 0) & (np.diff(inner, 2) != 0)).any():
            return True
    return False


class ColumnProfile:
    """The candidate features that still fit one column, and what its values have shown."""

    def __init__(self, typed_text: bool, lists_are_scalars: bool, rows_before: int) -> None:
        self.lists_are_scalars = lists_are_scalars
        self.fits = {name: Fit() for name in _CANDIDATES}
        self.rows, self.filled, self.came_late = rows_before, 0, rows_before > 0
        self.levels: list[set[int]] = []
        """The lengths of the lists at each level."""
        self.kind: pa.DataType = pa.null()
        self.is_image = True
        self.problem: str | None = None
        self.orders = DateOrders()
        self.distinct: set[bytes] = set()
        """Its values, until there are more than MOST_DISTINCT."""
        self.repeats = 0
        """In a column of text, the values that an earlier row of their chunk has too."""
        self.may_be_key = True
        self.had_commas = self.has_dump_nulls = False
        self.gaps: set[str] = set()
        """The spellings that it has of a missing value, such as NA."""
        self._has_vectors = self._has_points = self._has_bare_exponents = False
        self._typed_text = typed_text

    def _drop(self, *names: str) -> None:
        for name in names:
            self.fits.pop(name, None)

    def rule_out_numbers(self) -> None:
        self._drop("int64", "float32", "float64", "int64 vector", "float32 vector", "float64 vector")

    def _screen_text(self, cells: pa.Array, folder: str) -> None:
        """Drops the candidates that the look of the text rules out, and checks whether it names or holds images."""
        self.has_dump_nulls |= not self._typed_text and pc.any(pc.equal(cells, DUMP_NULL.encode())).as_py() is True
        if not self._typed_text and not self.levels:
            self.gaps.update(map(bytes.decode, cells.filter(pc.is_in(cells, _GAPS.cast(cells.type))).to_pylist()))
        if self._typed_text or self.levels:
            self._drop("int64 vector", "float32 vector", "float64 vector")
        if self._typed_text:
            self._drop("int64", "float32", "float64", "bool", "timestamp")
        if self.fits.keys() & {"float64", "float64 vector"}:
            if text.matches(cells, _NOT_A_QUANTITY).any():
                self._drop("int64", "float32", "float64", "int64 vector", "float32 vector", "float64 vector")
            if "int64" in self.fits and text.matches(cells, _FRACTION).any():  # Far quicker than trying them.
                self._drop("int64", "int64 vector", "bool", "timestamp")
            if text.matches(cells, _LONG_INTEGER).any():
                self._drop("float32", "float64", "float32 vector", "float64 vector")
            self._has_points |= text.holds_any(cells, b".")
            self._has_bare_exponents |= text.holds_any(cells, b"eE") and bool(text.matches(cells, _BARE_EXPONENT).any())
            self._has_vectors |= bool(text.matches(cells, _SEVERAL).any())
        if (
            "bool" in self.fits
            and not text.is_among(text.trim(cells), ("true", "false", "yes", "no", *text.NO_NUMBER)).all()
        ):
            self._drop("bool")
        if self.is_image:
            files = cells.filter(text.matches(cells, _IMAGE_PATH)).to_pylist()
            named = len(files) == len(cells) and all(
                storage.is_file(os.path.join(folder, os.fsdecode(f.strip()))) for f in files
            )
            self.is_image = named or all(images.has_signature(cell.as_py()) for cell in cells)

    def _try(self, name: str, values: pa.Array, counts: Integers, is_list: bool) -> None:
        """Validates values, each of which stands for `counts` cells, as one candidate. A fault drops the candidate."""
        feature, fit = _CANDIDATES[name], self.fits[name]
        if name == "timestamp":
            self.orders = self.orders.merge(find_orders(values))
            feature = feature.model_copy(update={"format": self.orders.order or "day-first", "unit": fit.unit})
        items = items_of([values], feature)
        converted, missing, faults, lost = _scalars(items.values, feature)
        if any(fault.where.any() for fault in (*items.faults, *faults)):
            self._drop(name)
            return
        if name == "timestamp" and lost is not None:
            fit.unit = {"s": "ms", "ms": "us", "us": "ns"}[fit.unit]
            self._try(name, values, counts, is_list)
            return
        absent = items.all_in_row(missing) & (np.diff(items.splits) == 1)
        if is_list:
            fit.missing_items |= bool(missing.any())
        else:
            fit.missing_items |= bool((items.any_in_row(missing) & ~absent).any())
            fit.missing_rows += int(counts[absent].sum())
        if feature.shape:
            fit.lengths |= set(np.unique(np.diff(items.splits)[~absent]).tolist())
        if name.startswith("int64") and not missing.all():
            present = arrow.numbers(converted)[~missing]
            fit.low, fit.high = min(fit.low, present.min()), max(fit.high, present.max())
        if name.startswith("float32"):
            is_settled = fit.lossy and np.abs(arrow.numbers(converted)[~missing]).max(initial=0) < COARSE_FLOAT32
            lossy = None if is_settled else _lossy_example(items.values, converted, ~missing)
            fit.lossy = fit.lossy or lossy
            if lossy and abs(lossy) >= COARSE_FLOAT32:
                self._drop(name)

    def _try_all(self, values: pa.Array, counts: Integers, is_list: bool) -> None:
        """Tries every candidate. A wider one takes over the result of a narrower one that still fits."""
        gaps_before = {name: fit.missing_rows for name, fit in self.fits.items()}
        for name in list(self.fits):
            narrower = _NARROWER.get(name, "")
            if narrower in self.fits:
                gaps = self.fits[narrower].missing_rows - gaps_before[narrower]
                self.fits[name].missing_rows += gaps
                self.fits[name].missing_items |= self.fits[narrower].missing_items
                if gaps < counts.sum():
                    self.fits[name].lengths |= self.fits[narrower].lengths if "vector" in narrower else {1}
                self.fits[name].lossy = self.fits[name].lossy or self.fits[narrower].lossy
            elif name == "timestamp" and text.is_text(values.type) and not _may_be_dates(values):
                self._drop(name)
            else:
                self._try(name, values, counts, is_list)

    def update(self, column: pa.Array, folder: str) -> None:
        """Takes in the column's cells from one chunk. Paths in them are relative to `folder`."""
        if not self.filled and len(column) > _FIRST_ROWS:  # They rule out most candidates, at little cost.
            self._update(column[:_FIRST_ROWS], folder)
            column = column[_FIRST_ROWS:]
        self._update(column, folder)

    def _update(self, column: pa.Array, folder: str) -> None:
        self.rows += len(column)
        if pa.types.is_union(column.type):
            self.problem = "it is a list in some rows, and not in others"
            return
        values, levels = flatten_levels(column.drop_null())
        if len(levels) > 1 and column.flatten().null_count:
            self.problem = "its lists hold nulls in place of lists"
        elif len(levels) > 1 and _is_uneven(levels):
            self.problem = "its lists differ in length within one row"
        values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        if not levels and text.is_text(values.type):
            values = values.filter(~text.is_empty(values))
        filled = len(levels[0]) - 1 if levels else len(values)
        if not filled:
            return
        if self.filled and len(values) and self.kind != pa.null() and len(levels) != len(self.levels):
            self.problem = "its lists are nested to different depths"
        self.filled += filled
        self.levels += [set() for _ in levels[len(self.levels) :]]
        for lengths, splits in zip(self.levels, levels, strict=False):
            lengths |= set(np.unique(np.diff(splits)).tolist())
        if not len(values):
            return
        self.kind = values.type
        self._drop(*self.fits.keys() - _candidates_for(values.type))
        counts = np.ones(len(values), np.int64)
        if text.is_text(values.type):
            tally = values.value_counts()  # Most columns repeat themselves, and each spelling is tried once.
            values, counts = tally.field("values"), arrow.numbers(tally.field("counts"))
            self._screen_text(text.as_binary(values).drop_null(), folder)
        else:
            self.is_image = False
        self._try_all(values, counts, bool(levels))
        if not levels and (self.may_be_key or len(self.distinct) <= MOST_DISTINCT or self.best == "string"):
            distinct = text.from_any(values).unique()
            self.repeats += filled - len(distinct)
            new = set(distinct[: MOST_DISTINCT + 1].to_pylist())
            self.may_be_key &= len(distinct) == filled and not new & self.distinct
            if len(self.distinct) <= MOST_DISTINCT:
                self.distinct |= new

    @property
    def best(self) -> str | None:
        """The narrowest candidate that fits. A number or a date needs at least one value that is not `NA`."""
        for name, fit in self.fits.items():
            if self._has_bare_exponents and not self._has_points and _CANDIDATES[name].number_type:
                continue
            if (self._has_vectors or "vector" not in name) and (fit.missing_rows < self.filled or name == "string"):
                return name
        return None


def _scalars(cells: pa.Array, feature: ValueFeature) -> Scalars:
    return cast(ValueHandler[Any], handler_of("", feature)).scalars(cells)
