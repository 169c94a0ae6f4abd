"""Single values, as text or already typed, to each feature type."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.codec.data import Flags
from shardmill.spec import features as spec
from shardmill.validation import text
from shardmill.validation.findings import Fault
from shardmill.validation.numbers import narrow, parse_numbers
from shardmill.validation.timestamps import parse_timestamps


class Scalars(NamedTuple):
    values: pa.Array
    """Arbitrary where a value is missing or at fault."""
    missing: Flags
    faults: list[Fault]
    rounded: Flags | None = None
    """Whole numbers that the type does not hold exactly, or times that are finer than their unit."""


def _numbers(cells: pa.Array, feature: spec.NumberFeature) -> Scalars:
    exact = parse_numbers(cells, feature.number_type)
    values, missing, faults = narrow(exact, feature.number_type)
    if feature.min is not None:
        faults.append(Fault((exact.values < feature.min) & ~missing, f"is below the minimum of {feature.min}"))
    if feature.max is not None:
        faults.append(Fault((exact.values > feature.max) & ~missing, f"is above the maximum of {feature.max}"))
    rounded = None
    if values.dtype.kind == "f":
        rounded = (values != exact.values) & (np.floor(exact.values) == exact.values) & ~missing
        if values.dtype != exact.values.dtype:  # From here up, parsing may already have rounded it.
            rounded |= (np.abs(exact.values) >= 2**53) & np.isfinite(exact.values) & ~missing
    return Scalars(arrow.number_array(values), missing, faults, rounded)


def _booleans(cells: pa.Array) -> Scalars:
    cells = text.trim(cells)
    true, missing = (text.is_among(cells, spec.TRUE), text.is_empty(cells) | text.is_among(cells, text.NO_NUMBER))
    unknown = ~(true | missing | text.is_among(cells, spec.FALSE))
    return Scalars(arrow.number_array(true.astype(np.int64)), missing, [Fault(unknown, "is neither true nor false")])


def _strings(cells: pa.Array) -> Scalars:
    return Scalars(cells, text.is_empty(cells), [Fault(text.is_not_utf8(cells), "is not valid UTF-8")])


def class_names(cells: pa.Array) -> Scalars:
    return _strings(text.trim(text.from_any(cells)))


def classes_array(feature: spec.Label) -> pa.Array:
    assert feature.classes is not None, "classes are inferred before validation"
    return pa.array([name.encode() for name in feature.classes], pa.large_binary())


def _labels(cells: pa.Array, feature: spec.Label) -> Scalars:
    names, missing, faults, _ = class_names(cells)
    ids = pc.index_in(names, classes_array(feature).cast(names.type))
    unknown = Fault(arrow.flags(ids.is_null()) & ~missing, "is not one of the classes")
    return Scalars(
        arrow.number_array(arrow.numbers(ids.fill_null(0)) + np.int64(feature.first_id)), missing, [*faults, unknown]
    )


def without_missing(cells: pa.Array, feature: spec.ValueFeature) -> pa.Array:
    """With nulls for the feature's own spellings of no value."""
    if not feature.missing:
        return cells
    written = text.trim(text.from_any(cells))
    spellings = pa.array([spelling.strip().encode() for spelling in feature.missing], written.type)
    return pc.if_else(pc.is_in(written, spellings), pa.scalar(None, cells.type), cells)


def convert(cells: pa.Array, feature: spec.ValueFeature) -> Scalars:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    cells = without_missing(cells, feature)
    if isinstance(feature, spec.NumberFeature):
        return _numbers(cells, feature)
    if isinstance(feature, spec.Timestamp):
        (values, missing, faults), finer = parse_timestamps(cells, feature)
        return Scalars(arrow.number_array(values), missing, faults, finer)
    cells = text.from_any(cells)
    if isinstance(feature, spec.Bool):
        return _booleans(cells)
    if isinstance(feature, spec.Label):
        return _labels(cells, feature)
    return _strings(cells) if isinstance(feature, spec.String) else Scalars(cells, text.is_empty(cells), [])


def constants(values: list[object], feature: spec.ValueFeature) -> pa.Array:
    """Values from the config, as `convert` would give them."""
    if isinstance(feature, spec.NumberFeature):
        return arrow.number_array(np.array(values, feature.number_type))
    if isinstance(feature, spec.Label):
        values = [(feature.classes or ()).index(str(value)) + feature.first_id for value in values]
    if feature.stored_as == "int64":
        return arrow.number_array(np.array(values, np.int64))
    return pa.array([str(value).encode() for value in values], pa.large_binary())
