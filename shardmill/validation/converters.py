"""A converter for each feature type that is not a file: from single cells, as text or typed, to checked values."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import codec
from shardmill.codec import arrow
from shardmill.codec.data import Array, Flags
from shardmill.reasons import NOT_UTF8, Reason
from shardmill.spec import features as spec
from shardmill.spec.features.base import ValueFeature
from shardmill.spec.features.numbers import COARSE_FLOAT32, FALSE, TRUE, MeasuredFeature, NumberFeature
from shardmill.validation import text
from shardmill.validation.findings import Fault
from shardmill.validation.fitted.measures import apply_measures
from shardmill.validation.lists import map_values
from shardmill.validation.numbers import narrow, parse_numbers
from shardmill.validation.spellings import one_spelling, respelt
from shardmill.validation.timestamps import parse_timestamps

FeatureT = TypeVar("FeatureT", bound=ValueFeature)

_NOT_A_CLASS = Reason("is not one of the classes", "To accept a class, add it to the feature's `classes`.")
_MAY_BE_RESPELT = re.compile(r"(?i)[0-9]|true|false")


class Scalars(NamedTuple):
    values: pa.Array
    """Arbitrary where a value is missing or at fault."""
    missing: Flags
    faults: list[Fault]
    lost: Array | None = None
    """It is not 0 for a whole number or a time that was rounded, and tells apart those that became equal."""


class Converter(Generic[FeatureT]):
    """Converts one feature's values. A subclass defines `parse`, and whatever else is unusual about its type."""

    def __init__(self, feature: FeatureT) -> None:
        self.feature = feature

    def parse(self, cells: pa.Array) -> Scalars:
        """Converts and checks cells of any Arrow type, each of which holds one value or null."""
        raise NotImplementedError

    def constants(self, values: Sequence[object]) -> pa.Array:
        """Converts values from the config to what `parse` would give."""
        if self.feature.stored_as == "int64":
            return arrow.number_array(np.array(values, np.int64))
        return pa.array([str(value).encode() for value in values], pa.large_binary())

    def stored(self, rows: pa.Array) -> pa.Array:
        """Turns converted rows into what the records hold."""
        return rows

    def identity(self, rows: pa.Array) -> pa.Array:
        """Turns converted rows into what keys and splits compare, which depends on no class ids or buckets."""
        return rows

    def for_sql(self, rows: pa.Array) -> pa.Array:
        """Turns valid converted rows into what can be cast to the feature's `sql_type`."""
        return rows

    @property
    def rounding_notice(self) -> str:
        """The warning about `Scalars.lost`, with a place for {count}."""
        return "values in {count} were rounded."

    def present_cells(self, cells: pa.Array) -> pa.Array:
        """Puts nulls in place of the feature's own spellings of no value."""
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

    def convert(self, cells: pa.Array) -> Scalars:
        return self.parse(self.present_cells(cells))


def _unpacked(rows: pa.Array, dtype: np.dtype[Any], is_list: bool) -> pa.Array:
    """Turns packed bytes back into numbers."""
    bounds = arrow.offsets(rows)
    numbers = arrow.content(rows).view(dtype).astype(np.float32 if dtype == np.float16 else dtype)
    lists = arrow.list_array(arrow.number_array(numbers), (bounds - bounds[0]) // dtype.itemsize)
    lists = arrow.with_nulls(lists, arrow.flags(rows.is_null()))
    return lists if is_list else pc.list_element(lists, 0)


def _without_nans(values: pa.Array) -> pa.Array:
    return arrow.with_nulls(values, np.isnan(arrow.numbers(values)))


class NumberConverter(Converter[NumberFeature]):
    def _bound_for(self, cells: pa.Array, bound: float) -> float:
        """Rounds a bound as the source rounded its floats, so that a float32's 0.1 is not above 0.1."""
        source, dtype = arrow.DTYPES.get(cells.type), self.feature.number_type
        if source is None or source.kind != "f" or dtype.kind != "f" or abs(bound) > float(np.finfo(source).max):
            return bound
        if source.itemsize < dtype.itemsize and not self.feature.packed_type:  # `verify` would find it out of range.
            return bound
        return float(source.type(bound))

    def _is_listed_as_missing(self, cells: pa.Array) -> Flags:
        """Compares numbers by their values, in the source's precision."""
        dtype, feature = self.feature.number_type, self.feature
        listed = parse_numbers(pa.array(feature.missing), dtype)
        values, found = listed.values[listed.are_valid], np.zeros(len(cells), np.bool_)
        if len(values) and not feature.is_legacy:
            numbers = parse_numbers(cells, dtype)
            if dtype.kind == "f":
                values = np.array([self._bound_for(cells, value) for value in values.tolist()])
            found = np.isin(numbers.values, values) & numbers.are_valid
            if listed.are_valid.all():
                return found
        return found | super()._is_listed_as_missing(cells)

    def parse(self, cells: pa.Array) -> Scalars:
        low, high, dtype = self.feature.min, self.feature.max, self.feature.number_type
        exact = parse_numbers(cells, dtype)
        values, missing, faults = narrow(exact, dtype)
        if low is not None:
            faults.append(
                Fault((exact.values < self._bound_for(cells, low)) & ~missing, Reason(f"is below the minimum of {low}"))
            )
        if high is not None:
            faults.append(
                Fault(
                    (exact.values > self._bound_for(cells, high)) & ~missing, Reason(f"is above the maximum of {high}")
                )
            )
        if self.feature.is_measured and dtype.kind == "f":
            faults.append(Fault(np.isinf(values) & ~missing, Reason("is infinite, so it cannot be fitted")))
        lost = None
        if values.dtype.kind == "f":
            may_be_id = (np.floor(exact.values) == exact.values) | (np.abs(exact.values) >= COARSE_FLOAT32)
            rounded = (values != exact.values) & may_be_id & ~missing
            if values.dtype != exact.values.dtype:  # From here up, parsing may already have rounded it.
                rounded |= (np.abs(exact.values) >= 2**53) & np.isfinite(exact.values) & ~missing
            lost = np.where(rounded, exact.values, 0) if rounded.any() else None
        return Scalars(arrow.number_array(values), missing, faults, lost)

    def constants(self, values: Sequence[object]) -> pa.Array:
        return arrow.number_array(np.array(values, self.feature.number_type))

    def stored(self, rows: pa.Array) -> pa.Array:
        return apply_measures(rows, cast(MeasuredFeature, self.feature)) if self.feature.is_measured else rows

    def for_sql(self, rows: pa.Array) -> pa.Array:
        if self.feature.packed_type:
            rows = _unpacked(rows, self.feature.packed_type, is_list=bool(self.feature.shape))
        return map_values(rows, _without_nans) if self.feature.number_type.kind == "f" else rows

    @property
    def rounding_notice(self) -> str:
        return (
            f"large or whole numbers in {{count}} were rounded, since {self.feature.number_type} cannot hold them "
            "exactly. If they are ids, make the feature an int64."
        )


class BoxesConverter(Converter[spec.Boxes]):
    """It reads the source's numbers as float64. `validation/boxes.py` makes the stored boxes from them."""

    def parse(self, cells: pa.Array) -> Scalars:
        dtype = np.dtype(np.float64)
        values, missing, faults = narrow(parse_numbers(cells, dtype), dtype)
        return Scalars(arrow.number_array(values), missing, faults)

    def for_sql(self, rows: pa.Array) -> pa.Array:
        numbers, splits = arrow.unpack_lists(rows)
        boxes = arrow.list_array(numbers, np.arange(0, len(numbers) + 1, 4))
        return arrow.with_nulls(arrow.list_array(boxes, splits // 4), arrow.flags(rows.is_null()))


class BoolConverter(Converter[spec.Bool]):
    def parse(self, cells: pa.Array) -> Scalars:
        cells = text.trim(text.from_any(cells))
        true = text.is_among(cells, TRUE)
        missing = text.is_empty(cells) | text.is_among(cells, text.NO_NUMBER)
        unknown = Fault(~(true | missing | text.is_among(cells, FALSE)), Reason("is neither true nor false"))
        return Scalars(arrow.number_array(true.astype(np.int64)), missing, [unknown])


class TimestampConverter(Converter[spec.Timestamp]):
    def parse(self, cells: pa.Array) -> Scalars:
        (values, missing, faults), finer = parse_timestamps(cells, self.feature)
        return Scalars(arrow.number_array(values), missing, faults, finer if finer.any() else None)

    def for_sql(self, rows: pa.Array) -> pa.Array:
        return map_values(rows, lambda values: values.view(pa.timestamp(self.feature.unit)))

    @property
    def rounding_notice(self) -> str:
        return "times in {count} were cut to whole units. A finer `unit` keeps them."


class BytesConverter(Converter[spec.Bytes]):
    def parse(self, cells: pa.Array) -> Scalars:
        cells = text.from_any(cells)
        return Scalars(cells, text.is_empty(cells), [])


def _as_utf8(cells: pa.Array) -> Scalars:
    return Scalars(cells, text.is_empty(cells), [Fault(text.is_not_utf8(cells), NOT_UTF8)])


class StringConverter(Converter[spec.String]):
    def parse(self, cells: pa.Array) -> Scalars:
        return _as_utf8(text.from_any(cells))

    def _hash(self, strings: pa.Array) -> pa.Array:
        """Takes XXH64 with seed 0, modulo `hash_buckets`."""
        assert self.feature.hash_buckets is not None
        hashes = codec.hash_rows([arrow.to_column("", strings)], len(strings), 0) - np.uint64(1)
        return arrow.number_array((hashes % np.uint64(self.feature.hash_buckets)).view(np.int64))

    def stored(self, rows: pa.Array) -> pa.Array:
        return map_values(rows, self._hash) if self.feature.is_hashed else rows

    def for_sql(self, rows: pa.Array) -> pa.Array:
        return map_values(rows, text.as_string)


class TokensConverter(Converter[spec.Tokens]):
    """It only shows the text to expressions. `validation/tokens` converts it, and makes its ids."""

    def for_sql(self, rows: pa.Array) -> pa.Array:
        place = len(self.feature.prompt_fields)
        return text.as_string(pc.list_element(rows, place) if place else rows)


class _Classes:
    """A label's classes, in the forms that finding ids needs. They are made once, and not for each block."""

    def __init__(self, names: tuple[str, ...]) -> None:
        # The spare name serves rejected rows, whose ids are arbitrary.
        self.names = pa.array([*(name.encode() for name in names), b""], pa.large_binary())
        self._places = {name.encode(): place for place, name in enumerate(names)}

    def places_of(self, names: pa.Array) -> pa.Array:
        """Finds each name among the classes, as it is or else in another spelling. It is null if it is not there."""
        places = self._exact_places(names)
        if places.null_count == names.null_count:
            return places
        others = pc.if_else(places.is_null(), names, pa.scalar(None, names.type)).dictionary_encode()
        found = pa.array(map(self._respelt_places.get, one_spelling(others.dictionary).to_pylist()), pa.int32())
        return pc.coalesce(places, found.take(others.indices))

    @functools.cached_property
    def _respelt_places(self) -> dict[bytes, int | None]:
        """It has None for a spelling that could be either of two classes."""
        places: dict[bytes, int | None] = {}
        for place, name in enumerate(one_spelling(self.names[:-1]).to_pylist()):
            places[name] = None if name in places else place
        return places

    def _exact_places(self, names: pa.Array) -> pa.Array:
        if len(self._places) <= 8 * len(names):
            return pc.index_in(names, self.names[:-1].cast(names.type))
        # Arrow would hash all the classes again, for a few rows.
        distinct = names.dictionary_encode()
        return pa.array(map(self._places.get, distinct.dictionary.to_pylist()), pa.int32()).take(distinct.indices)


_classes_of = functools.lru_cache(16)(_Classes)


class LabelConverter(Converter[spec.Label]):
    """Converts names to ids. While the classes have yet to be inferred, it keeps the names, and `stored` finds ids."""

    def names(self, cells: pa.Array) -> Scalars:
        """Reads cells as the names of classes, known or not."""
        return _as_utf8(text.trim(text.from_any(cells)))

    def _ids(self, places: pa.Array) -> pa.Array:
        return arrow.number_array(arrow.numbers(places.fill_null(0)) + np.int64(self.feature.first_id))

    def parse(self, cells: pa.Array) -> Scalars:
        names = self.names(cells)
        if self.feature.classes is None:
            return names
        places = _classes_of(self.feature.classes).places_of(names.values)
        unknown = Fault(arrow.flags(places.is_null()) & ~names.missing, _NOT_A_CLASS)
        return Scalars(self._ids(places), names.missing, [*names.faults, unknown])

    def constants(self, values: Sequence[object]) -> pa.Array:
        return self.parse(pa.array([str(value).encode() for value in values], pa.large_binary())).values

    def stored(self, rows: pa.Array) -> pa.Array:
        classes = _classes_of(self.feature.class_names)
        return map_values(rows, lambda item: self._ids(classes.places_of(item)) if text.is_text(item.type) else item)

    def _to_names(self, values: pa.Array) -> pa.Array:
        if text.is_text(values.type):
            return values
        names = _classes_of(self.feature.class_names).names
        return names.take((arrow.numbers(values) - self.feature.first_id).clip(0, len(names) - 1))

    def identity(self, rows: pa.Array) -> pa.Array:
        return map_values(rows, self._to_names)

    def for_sql(self, rows: pa.Array) -> pa.Array:
        return map_values(self.identity(rows), text.as_string)


CONVERTERS: dict[str, type[Converter[Any]]] = {
    "bool": BoolConverter,
    "boxes": BoxesConverter,
    "bytes": BytesConverter,
    "float32": NumberConverter,
    "int64": NumberConverter,
    "label": LabelConverter,
    "raw": NumberConverter,
    "string": StringConverter,
    "timestamp": TimestampConverter,
    "tokens": TokensConverter,
}
"""By feature type."""


def converter_of(feature: ValueFeature) -> Converter[Any]:
    return CONVERTERS[feature.type](feature)
