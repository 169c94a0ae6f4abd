"""A column of any feature but an image: its shape, its missing values, and how it is stored."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import codec, messages
from shardmill.codec import arrow
from shardmill.codec.data import Flags, Integers, offsets_of
from shardmill.spec import features as spec
from shardmill.validation import scalars
from shardmill.validation.findings import Fault, Findings
from shardmill.validation.lists import Items
from shardmill.validation.vectors import items_of

MISSING = "is missing"
ALWAYS_MISSING = "it is missing in all {count}. Check its `column`."
"""Counted for any missing value, and shown only if that was every row."""


def _rows(values: pa.Array, row_splits: Integers | None, feature: spec.ValueFeature) -> pa.Array:
    """One element for each row, as it is stored."""
    if isinstance(feature, spec.Raw):
        splits = np.arange(len(values) + 1) if row_splits is None else row_splits
        return arrow.binary_array(arrow.numbers(values), splits * feature.number_type.itemsize)
    return values if row_splits is None else arrow.list_array(values, row_splits)


def _constant_row(constant: object, feature: spec.ValueFeature) -> pa.Array:
    values = scalars.constants(feature.filling(constant), feature)
    return _rows(values, np.array([0, len(values)]) if feature.shape else None, feature)


def _replace(array: pa.Array, where: Flags, one: pa.Array) -> pa.Array:
    return pc.if_else(pa.array(where), one.cast(array.type)[0], array) if where.any() else array


def _missing_rows(items: Items, missing: Flags, feature: spec.ValueFeature) -> tuple[Flags, list[Fault]]:
    """Rows with nothing but missing values, and the others whose length is wrong."""
    absent = items.all_in_row(missing)
    if items.row_splits is None:
        return absent, []
    lengths = np.diff(items.row_splits)
    if feature.is_variable:
        wrong, reason = lengths % feature.stride != 0, f"does not fill the shape {feature.shape_text}"
        absent &= lengths == 1
        if items.null_rows is not None and (feature.optional or feature.default is not None):
            absent |= items.null_rows
    else:
        wrong, reason = lengths != feature.stride, f"does not have {messages.count(feature.stride, 'value')}"
        absent = (absent & (~wrong | (lengths == 1))) | (lengths == 0)
    return absent, [Fault(wrong & ~absent, reason)]


def validate_values(name: str, feature: spec.ValueFeature, columns: Sequence[pa.Array], findings: Findings) -> pa.Array:
    """The feature's stored value in each row: null where it is left out, and arbitrary in a rejected row."""
    if feature.value is not None:
        return _constant_row(feature.value, feature).take(np.zeros(len(findings.accepted), np.int64))
    items = items_of(columns, feature)
    values, missing, value_faults, rounded = scalars.convert(items.values, feature)
    absent, length_faults = _missing_rows(items, missing, feature)
    faults = [*items.faults, *(Fault(items.any_in_row(f.where), f.reason) for f in value_faults), *length_faults]

    if items.row_splits is not None and missing.any():
        if feature.default is None or isinstance(feature.default, list):
            faults.append(Fault(items.any_in_row(missing) & ~absent, "has a missing value among its others"))
        else:
            values = _replace(values, missing, scalars.constants([feature.default], feature))
    rows = _rows(values, items.row_splits, feature)
    if feature.default is not None:
        rows = _replace(rows, absent, _constant_row(feature.default, feature))
        findings.defaulted[name] = absent
    elif feature.optional:
        rows = arrow.with_nulls(rows, absent)
    else:
        faults.append(Fault(absent, MISSING))

    findings.notice(name, ALWAYS_MISSING, absent if items.null_rows is None else absent | items.null_rows)
    for fault in faults:
        findings.reject(name, fault)
    if rounded is not None and isinstance(feature, spec.NumberFeature):
        notice = (
            f"whole numbers in {{count}} were rounded, since {feature.number_type} cannot hold them exactly. "
            "If they are ids, make the feature an int64."
        )
        findings.notice(name, notice, items.any_in_row(rounded))
    elif rounded is not None:
        findings.notice(
            name, "times in {count} were cut to whole units. A finer `unit` keeps them.", items.any_in_row(rounded)
        )
    return rows


def shapes_array(shapes: Integers, rows: pa.Array) -> pa.Array:
    """A [rows, rank] matrix as the `NAME_shape` feature, which is left out wherever `rows` is."""
    lists = arrow.list_array(arrow.number_array(shapes.ravel()), offsets_of(np.full(len(shapes), shapes.shape[1])))
    return arrow.with_nulls(lists, arrow.flags(rows.is_null()))


def row_shapes(rows: pa.Array, feature: spec.ValueFeature) -> Integers:
    """[rows, rank]"""
    unit = feature.stride * (feature.number_type.itemsize if isinstance(feature, spec.Raw) else 1)
    shapes = np.tile(np.array([size or 0 for size in feature.shape], np.int64), (len(rows), 1))
    if feature.is_variable:
        shapes[:, feature.shape.index(None)] = np.diff(arrow.offsets(rows)) // unit
    return shapes


def map_values(rows: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Replaces the single values of scalars or lists, and keeps their nulls."""
    is_list = arrow.is_list(rows.type)
    mapped = arrow.list_array(function(rows.values), arrow.offsets(rows)) if is_list else function(rows)
    return arrow.with_nulls(mapped, arrow.flags(rows.is_null()))


def hash_strings(strings: pa.Array, buckets: int) -> pa.Array:
    """XXH64 with seed 0, modulo `buckets`."""
    hashes = codec.hash_rows([arrow.to_column("", strings)], len(strings), 0) - np.uint64(1)
    return arrow.number_array((hashes % np.uint64(buckets)).view(np.int64))
