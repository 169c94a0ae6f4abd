"""The handlers of numbers, booleans and times."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.codec.data import Flags
from shardmill.reasons import Reason
from shardmill.spec.features.numbers import COARSE_FLOAT32, FALSE, TRUE, Bool, MeasuredFeature, NumberFeature
from shardmill.spec.features.timestamps import Timestamp
from shardmill.validation import text
from shardmill.validation.findings import Fault
from shardmill.validation.fitted.measures import apply_measures, overflowed_rows
from shardmill.validation.fitted.vocabulary import Vocabularies
from shardmill.validation.handlers.values import Scalars, ValueHandler
from shardmill.validation.lists import map_values
from shardmill.validation.numbers import narrow, parse_numbers
from shardmill.validation.timestamps import parse_timestamps
from shardmill.validation.validated import Validated

_TOO_FAR = Reason(
    "is so far from the values that were fitted that scaling would make it infinite",
    "If it stands for no value, list it under `missing`. To reject such rows, set `min` and `max`.",
)


def _unpacked(rows: pa.Array, dtype: np.dtype[Any], is_list: bool) -> pa.Array:
    """Turns packed bytes back into numbers."""
    bounds = arrow.offsets(rows)
    numbers = arrow.content(rows).view(dtype).astype(np.float32 if dtype == np.float16 else dtype)
    lists = arrow.list_array(arrow.number_array(numbers), (bounds - bounds[0]) // dtype.itemsize)
    lists = arrow.with_nulls(lists, arrow.flags(rows.is_null()))
    return lists if is_list else pc.list_element(lists, 0)


def _without_nans(values: pa.Array) -> pa.Array:
    return arrow.with_nulls(values, np.isnan(arrow.numbers(values)))


class NumberHandler(ValueHandler[NumberFeature]):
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

    def encoded(self, rows: pa.Array) -> pa.Array:
        return apply_measures(rows, cast(MeasuredFeature, self.feature)) if self.feature.is_measured else rows

    def stored(self, part: Validated, vocabularies: Vocabularies) -> dict[str, pa.Array]:
        """Also rejects the rows that a `scale` would make infinite."""
        columns = super().stored(part, vocabularies)
        if "scale" in self.feature.fit_options:
            too_far = overflowed_rows(columns[self.name]) & part.findings.accepted
            part.findings.reject(self.name, Fault(too_far, _TOO_FAR))
        return columns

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


class BoolHandler(ValueHandler[Bool]):
    def parse(self, cells: pa.Array) -> Scalars:
        cells = text.trim(text.from_any(cells))
        true = text.is_among(cells, TRUE)
        missing = text.is_empty(cells) | text.is_among(cells, text.NO_NUMBER)
        unknown = Fault(~(true | missing | text.is_among(cells, FALSE)), Reason("is neither true nor false"))
        return Scalars(arrow.number_array(true.astype(np.int64)), missing, [unknown])


class TimestampHandler(ValueHandler[Timestamp]):
    def parse(self, cells: pa.Array) -> Scalars:
        (values, missing, faults), finer = parse_timestamps(cells, self.feature)
        return Scalars(arrow.number_array(values), missing, faults, finer if finer.any() else None)

    def for_sql(self, rows: pa.Array) -> pa.Array:
        return map_values(rows, lambda values: values.view(pa.timestamp(self.feature.unit)))

    @property
    def rounding_notice(self) -> str:
        return "times in {count} were cut to whole units. A finer `unit` keeps them."
