"""The base of the handlers whose rows are single values or lists of them, as opposed to files."""

from __future__ import annotations

import abc
import re
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import messages
from shardmill.codec import arrow
from shardmill.codec.data import Array, Flags, Hashes, Integers, offsets_of
from shardmill.reasons import MISSING, Reason
from shardmill.spec.features import shape_name
from shardmill.spec.features.base import BaseFeature, ValueFeature
from shardmill.validation import text
from shardmill.validation.findings import Fault, Least, Notice
from shardmill.validation.fitted.vocabulary import Vocabularies
from shardmill.validation.handlers.base import Handler
from shardmill.validation.lists import Items, map_values
from shardmill.validation.spellings import one_spelling, respelt
from shardmill.validation.validated import Validated
from shardmill.validation.vectors import items_of

ValueT = TypeVar("ValueT", bound=ValueFeature)
_MAY_BE_RESPELT = re.compile(r"(?i)[0-9]|true|false")


def _replace(array: pa.Array, where: Flags, one: pa.Array) -> pa.Array:
    if not arrow.is_list(array.type):
        return pc.if_else(pa.array(where), one.cast(array.type)[0], array)
    # Arrow's choice between lists copies one value at a time.
    return pa.concat_arrays([array, one.cast(array.type)]).take(np.where(where, len(array), np.arange(len(array))))


def _places_of(missing: Flags, row_splits: Integers, absent: Flags) -> tuple[Integers, Integers]:
    """Finds the row of each missing value, and its position there. Rows that are absent as a whole are left out."""
    found = np.flatnonzero(missing[row_splits[0] : row_splits[-1]]) + row_splits[0]
    rows = np.searchsorted(row_splits, found, "right") - 1
    return rows[~absent[rows]], (found - row_splits[rows])[~absent[rows]]


def _digest_by_row(lost: Array, items: Items) -> Hashes:
    """Sums up what each row's values lost. It is 0 for a row that lost nothing."""
    bits, splits = lost.view(np.uint64), items.splits
    positions = np.arange(splits[0], splits[-1]) - np.repeat(splits[:-1], np.diff(splits))
    weighted = bits[splits[0] : splits[-1]] * (2 * positions + 1).astype(np.uint64)
    return np.diff(np.append(np.uint64(0), np.cumsum(weighted))[splits - splits[0]])


_NULL_RESULT = MISSING._replace(
    remedy="Its `sql` gave NULL, as it does when a feature that it uses is missing, or it divides by 0. "
    "Drop such rows with `where`, or give the feature a `default`, or `optional: true`."
)


_ALWAYS_MISSING = "it is missing in all {count}. Check its `column`."


class Scalars(NamedTuple):
    values: pa.Array
    """Arbitrary where a value is missing or at fault."""
    missing: Flags
    faults: list[Fault]
    lost: Array | None = None
    """It is not 0 for a whole number or a time that was rounded, and tells apart those that became equal."""


def shapes_array(shapes: Integers, rows: pa.Array) -> pa.Array:
    """Turns a [rows, rank] matrix into the `NAME_shape` feature, which is left out wherever `rows` is."""
    lists = arrow.list_array(arrow.number_array(shapes.ravel()), offsets_of(np.full(len(shapes), shapes.shape[1])))
    return arrow.with_nulls(lists, arrow.flags(rows.is_null()))


def row_shapes(rows: pa.Array, feature: BaseFeature) -> Integers:
    """Measures each row, as a matrix of [rows, rank]."""
    unit = feature.stride * (feature.packed_type.itemsize if feature.packed_type else 1)
    shapes = np.tile(np.array([size or 0 for size in feature.dimensions], np.int64), (len(rows), 1))
    if feature.is_variable:
        shapes[:, feature.dimensions.index(None)] = np.diff(arrow.offsets(rows)) // unit
    return shapes


class ValueHandler(Handler[ValueT]):
    """Deals with shapes, missing values and defaults, so that a subclass only has to `parse` single values."""

    is_list_of_items: ClassVar[bool] = False
    """Whether a row that has no values at all is an empty list, even if it was read from several empty columns."""

    @abc.abstractmethod
    def parse(self, cells: pa.Array) -> Scalars:
        """Converts and checks cells of any Arrow type, each of which holds one value or null."""

    def constants(self, values: Sequence[object]) -> pa.Array:
        """Converts values from the config to what `parse` would give."""
        if self.feature.stored_as == "int64":
            return arrow.number_array(np.array(values, np.int64))
        return pa.array([str(value).encode() for value in values], pa.large_binary())

    def encoded(self, rows: pa.Array) -> pa.Array:
        """Turns converted rows into what the records hold, for a feature that has no vocabulary."""
        return rows

    @property
    def rounding_notice(self) -> str:
        """The warning about `Scalars.lost`, with a place for {count}."""
        return "values in {count} were rounded."

    def present_cells(self, cells: pa.Array) -> pa.Array:
        """Puts nulls in place of the spellings that the feature lists under `missing`."""
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if not self.feature.missing:
            return cells
        return pc.if_else(self._is_listed_as_missing(cells), pa.scalar(None, cells.type), cells)

    def _is_listed_as_missing(self, cells: pa.Array) -> Flags:
        written, listed = text.trim(text.from_any(cells)), [spelling.strip() for spelling in self.feature.missing]
        spellings = [spelling.encode() for spelling in listed]
        if not self.feature.is_legacy and any(_MAY_BE_RESPELT.search(spelling) for spelling in listed):
            written, spellings = one_spelling(written), respelt(listed)
        return arrow.flags(pc.is_in(written, pa.array(spellings, written.type)))

    def scalars(self, cells: pa.Array) -> Scalars:
        """Parses single values. Each one in a union is parsed as it would be among values of its own type."""
        if not pa.types.is_union(cells.type):
            return self.parse(self.present_cells(cells))
        which, arrays = arrow.union_members(cells)
        parsed = list(map(self.scalars, arrays))
        values = pc.choose(which, *(item.values for item in parsed))
        faults = [Fault(f.where & (which == n), f.reason) for n, item in enumerate(parsed) for f in item.faults]
        lost = np.choose(which, [0 if item.lost is None else item.lost for item in parsed])
        return Scalars(
            values, np.choose(which, [item.missing for item in parsed]), faults, lost if lost.any() else None
        )

    def _rows(self, values: pa.Array, row_splits: Integers | None) -> pa.Array:
        """Groups single values into one element for each row."""
        if packed := self.feature.packed_type:
            splits = np.arange(len(values) + 1) if row_splits is None else row_splits
            return arrow.binary_array(arrow.numbers(values), splits * packed.itemsize)
        return values if row_splits is None else arrow.list_array(values, row_splits)

    def _constant_row(self, constant: object) -> pa.Array:
        values = self.constants(self.feature.filling(constant))
        return self._rows(values, np.array([0, len(values)]) if self.feature.shape else None)

    def _missing_rows(self, items: Items, missing: Flags) -> tuple[Flags, list[Fault]]:
        """Finds the rows with nothing but missing values, and the others whose length is wrong."""
        feature, absent = self.feature, items.all_in_row(missing)
        if items.row_splits is None:
            return absent, []
        lengths = np.diff(items.row_splits)
        if feature.is_variable:
            wrong, reason = lengths % feature.stride != 0, f"does not fill the shape {feature.shape_text}"
            absent &= (lengths == 1) | self.is_list_of_items
            if items.null_rows is not None and (feature.optional or feature.fallback is not None):
                absent |= items.null_rows
        else:
            wrong, reason = lengths != feature.stride, f"does not have {messages.count(feature.stride, 'value')}"
            absent = (absent & (~wrong | (lengths == 1))) | (lengths == 0)
        return absent, [Fault(wrong & ~absent, Reason(reason))]

    def convert(self, columns: Sequence[pa.Array], part: Validated) -> pa.Array:
        name, feature, findings = self.name, self.feature, part.findings
        if feature.value is not None:
            return self._constant_row(feature.value).take(np.zeros(part.size, np.int64))

        items = items_of(columns, feature)
        values, missing, value_faults, lost = self.scalars(items.values)
        absent, length_faults = self._missing_rows(items, missing)
        faults = [*items.faults, *(Fault(items.any_in_row(f.where), f.reason) for f in value_faults), *length_faults]
        if items.row_splits is not None and missing.any():
            if feature.fallback is None or isinstance(feature.fallback, list):
                reason = Reason("has a missing value among its others")
                faults.append(Fault(items.any_in_row(missing) & ~absent, reason))
            else:
                values = _replace(values, missing, self.constants([feature.fallback]))
                if not feature.is_variable:
                    findings.defaulted_at[name] = _places_of(missing, items.row_splits, absent)

        rows = self._rows(values, items.row_splits)
        if feature.fallback is not None:
            rows = _replace(rows, absent, self._constant_row(feature.fallback)) if absent.any() else rows
            findings.defaulted[name] = absent
        elif feature.optional or self.is_list_of_items:
            rows = arrow.with_nulls(rows, absent)
        else:
            faults.append(Fault(absent, _NULL_RESULT if feature.expression else MISSING))

        unfilled = absent if items.null_rows is None else absent | items.null_rows
        findings.notice(Notice(name, _ALWAYS_MISSING, least=Least.ALL), unfilled)
        for fault in faults:
            findings.reject(name, fault)
        if lost is not None:
            findings.notice(Notice(name, self.rounding_notice), items.any_in_row(lost != 0))
            findings.lost[name] = _digest_by_row(lost, items)
        return rows

    def stored(self, part: Validated, vocabularies: Vocabularies) -> dict[str, pa.Array]:
        feature, rows = self.feature, part.converted[self.name]
        values = map_values(rows, vocabularies.of(feature).ids) if feature.vocabulary_options else self.encoded(rows)
        if not feature.stores_shape:
            return {self.name: values}
        return {self.name: values, shape_name(self.name): shapes_array(row_shapes(rows, feature), rows)}
