"""Validates a feature that is not a file: its values, its shape, and what stands in for missing ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import messages
from shardmill.codec import arrow
from shardmill.codec.data import Array, Flags, Hashes, Integers, offsets_of
from shardmill.reasons import MISSING, Reason
from shardmill.spec.features.base import ValueFeature
from shardmill.validation.converters import converter_of
from shardmill.validation.findings import Fault, Findings, Least, Notice
from shardmill.validation.lists import Items
from shardmill.validation.vectors import items_of

_NULL_RESULT = MISSING._replace(
    remedy="Its `sql` gave NULL, as it does when a feature that it uses is missing, or it divides by 0. "
    "Drop such rows with `where`, or give the feature a `default`, or `optional: true`."
)
_ALWAYS_MISSING = "it is missing in all {count}. Check its `column`."


def _rows(values: pa.Array, row_splits: Integers | None, feature: ValueFeature) -> pa.Array:
    """Groups single values into one element for each row."""
    if feature.packed_type:
        splits = np.arange(len(values) + 1) if row_splits is None else row_splits
        return arrow.binary_array(arrow.numbers(values), splits * feature.packed_type.itemsize)
    return values if row_splits is None else arrow.list_array(values, row_splits)


def _constant_row(constant: object, feature: ValueFeature) -> pa.Array:
    values = converter_of(feature).constants(feature.filling(constant))
    return _rows(values, np.array([0, len(values)]) if feature.shape else None, feature)


def _replace(array: pa.Array, where: Flags, one: pa.Array) -> pa.Array:
    return pc.if_else(pa.array(where), one.cast(array.type)[0], array)


def _missing_rows(items: Items, missing: Flags, feature: ValueFeature) -> tuple[Flags, list[Fault]]:
    """Finds the rows with nothing but missing values, and the others whose length is wrong."""
    absent = items.all_in_row(missing)
    if items.row_splits is None:
        return absent, []
    lengths = np.diff(items.row_splits)
    if feature.is_variable:
        wrong, reason = lengths % feature.stride != 0, f"does not fill the shape {feature.shape_text}"
        absent &= (lengths == 1) | feature.holds_boxes  # Four empty columns are no box.
        if items.null_rows is not None and (feature.optional or feature.fallback is not None):
            absent |= items.null_rows
    else:
        wrong, reason = lengths != feature.stride, f"does not have {messages.count(feature.stride, 'value')}"
        absent = (absent & (~wrong | (lengths == 1))) | (lengths == 0)
    return absent, [Fault(wrong & ~absent, Reason(reason))]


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


def validate_values(name: str, feature: ValueFeature, columns: Sequence[pa.Array], findings: Findings) -> pa.Array:
    """Converts a feature's columns, and tells `findings` what is wrong with them.

    Returns a value for each row: null where it is left out, and arbitrary where the row is rejected.
    """
    if feature.value is not None:
        return _constant_row(feature.value, feature).take(np.zeros(len(findings.accepted), np.int64))
    items, converter = items_of(columns, feature), converter_of(feature)
    values, missing, value_faults, lost = converter.convert(items.values)
    absent, length_faults = _missing_rows(items, missing, feature)
    faults = [*items.faults, *(Fault(items.any_in_row(f.where), f.reason) for f in value_faults), *length_faults]

    if items.row_splits is not None and missing.any():
        if feature.fallback is None or isinstance(feature.fallback, list):
            faults.append(Fault(items.any_in_row(missing) & ~absent, Reason("has a missing value among its others")))
        else:
            values = _replace(values, missing, converter.constants([feature.fallback]))
            if not feature.is_variable:
                findings.defaulted_at[name] = _places_of(missing, items.row_splits, absent)
    rows = _rows(values, items.row_splits, feature)
    if feature.fallback is not None:
        rows = _replace(rows, absent, _constant_row(feature.fallback, feature)) if absent.any() else rows
        findings.defaulted[name] = absent
    elif feature.optional or feature.holds_boxes:
        rows = arrow.with_nulls(rows, absent)
    else:
        faults.append(Fault(absent, _NULL_RESULT if feature.expression else MISSING))

    unfilled = absent if items.null_rows is None else absent | items.null_rows
    findings.notice(Notice(name, _ALWAYS_MISSING, least=Least.ALL), unfilled)
    for fault in faults:
        findings.reject(name, fault)
    if lost is not None:
        findings.notice(Notice(name, converter.rounding_notice), items.any_in_row(lost != 0))
        findings.lost[name] = _digest_by_row(lost, items)
    return rows


def shapes_array(shapes: Integers, rows: pa.Array) -> pa.Array:
    """Turns a [rows, rank] matrix into the `NAME_shape` feature, which is left out wherever `rows` is."""
    lists = arrow.list_array(arrow.number_array(shapes.ravel()), offsets_of(np.full(len(shapes), shapes.shape[1])))
    return arrow.with_nulls(lists, arrow.flags(rows.is_null()))


def row_shapes(rows: pa.Array, feature: ValueFeature) -> Integers:
    """Measures each row, as a matrix of [rows, rank]."""
    unit = feature.stride * (feature.packed_type.itemsize if feature.packed_type else 1)
    shapes = np.tile(np.array([size or 0 for size in feature.shape], np.int64), (len(rows), 1))
    if feature.is_variable:
        shapes[:, feature.shape.index(None)] = np.diff(arrow.offsets(rows)) // unit
    return shapes
