"""Numbers and booleans."""

from __future__ import annotations

import math
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic

from shardmill import messages
from shardmill.spec.base import ANY_CASE
from shardmill.spec.features.base import FittedFeature, StoredKind, ValueFeature

TRUE = ("true", "t", "yes", "y", "on", "1", "1.0")
FALSE = ("false", "f", "no", "n", "off", "0", "0.0")

COARSE_FLOAT32 = 2**20
"""From here up, float32 has steps of an eighth or more, and would merge ids or times. It is not inferred for those."""

RawDtype = Literal[
    "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64"
]


_MOST_BUCKETS = _MOST_POSITIONS = 10_000
_SQL_TYPES = {"float16": "FLOAT", "float32": "FLOAT", "float64": "DOUBLE", "uint64": "UBIGINT"}


def _parse_number(value: Any) -> int | float:
    """Parses a number, keeping a whole one exact. YAML's `.inf` and `.nan` are understood."""
    try:
        number = Decimal(str(value).lower().replace(".inf", "inf").replace(".nan", "nan"))
    except InvalidOperation:
        raise ValueError(f"{messages.quote(value)} is not a number.") from None
    whole = number.is_finite() and number.adjusted() < 20 and number == number.to_integral_value()
    return int(number) if whole else float(number)


Bound = Annotated[Any, pydantic.BeforeValidator(_parse_number)]


class NumberFeature(ValueFeature):
    harmless_options = ("default", "value", "min", "max")
    list_syntax = "numbers"

    min: Bound = None
    max: Bound = None

    @property
    def is_measured(self) -> bool:
        """Whether it has `fill`, `scale` or `buckets`."""
        return False

    @property
    def number_type(self) -> np.dtype[Any]:
        return np.dtype(self.type)

    @property
    def stored_range(self) -> tuple[float | None, float | None]:
        return (None, None) if self.packed_type else (self.min, self.max)

    @property
    def sql_value_type(self) -> str:
        return _SQL_TYPES.get(self.number_type.name, "BIGINT")

    @property
    def range_exceptions(self) -> list[Any]:
        """A `default` may lie outside the range on purpose, as -1 for "unknown" does."""
        return self.constants

    def parse_scalar(self, value: Any) -> Any:
        number, dtype = _parse_number(value), self.number_type
        if dtype.kind == "f":
            fits = not math.isfinite(number) or abs(number) <= float(np.finfo(dtype).max)
        else:
            fits = isinstance(number, int) and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
        if not fits:
            raise ValueError(f"{messages.quote(value)} does not fit {dtype}.")
        return float(number) if dtype.kind == "f" else number

    @pydantic.model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if any(bound != bound for bound in (self.min, self.max)):
            raise ValueError("`min` and `max` cannot be NaN.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"`min` ({self.min}) is above `max` ({self.max}). Swap them.")
        return self


def _parse_buckets(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        if not str(value).isdecimal() or not 2 <= int(value) <= _MOST_BUCKETS:
            raise ValueError(f"this is a number of buckets from 2 to {_MOST_BUCKETS:,}, or a list of boundaries.")
        return int(value)
    boundaries = tuple(map(_parse_number, value))
    if not boundaries or not all(map(math.isfinite, boundaries)) or list(boundaries) != sorted(set(boundaries)):
        raise ValueError("the boundaries must be finite numbers in rising order, such as [18, 30, 65].")
    return boundaries


class MeasuredFeature(FittedFeature, NumberFeature):
    """Numbers that can be filled, and scaled or put in buckets."""

    fill: Annotated[Literal["mean", "median"], ANY_CASE] | None = None
    scale: Annotated[Literal["standard", "minmax"], ANY_CASE] | None = None
    buckets: Annotated[Any, pydantic.BeforeValidator(_parse_buckets)] = None
    """A number of quantiles, or a tuple of boundaries."""

    @property
    def is_measured(self) -> bool:
        return bool(self.fill or self.scale or self.buckets)

    @property
    def fallback(self) -> Any:
        """NaN stands for a missing value until `fill` has been fitted."""
        return math.nan if self.fill else self.default

    @property
    def stores_ids(self) -> bool:
        return bool(self.vocabulary or self.buckets)

    @property
    def stored_kind(self) -> StoredKind:
        if self.stores_ids:
            return "int64"
        return "float32" if self.scale else self.stored_as

    @property
    def stored_range(self) -> tuple[float | None, float | None]:
        if self.stores_ids:
            return 0, self.size and self.size - 1
        return (None, None) if self.scale else (self.min, self.max)

    @property
    def range_exceptions(self) -> list[Any]:
        return [] if self.stores_ids else [*self.constants, *(self.fitted_values.fill or ())]

    @property
    def type_text(self) -> str:
        if self.stores_ids:
            return f"{super().type_text} as {'buckets' if self.buckets else 'ids'}"
        return f"scaled {super().type_text}" if self.scale else super().type_text

    @pydantic.model_validator(mode="after")
    def _check_fit_options(self) -> Self:
        options = [name for name in self.fit_options if name != "fill"]
        if len(options) > 1:
            raise ValueError(f"`{options[0]}` and `{options[1]}` each decide what is stored. Keep one.")
        if self.vocabulary and self.type != "int64":
            raise ValueError("`vocabulary` is for a string or an int64. For ranges of numbers, use `buckets`.")
        if self.fill and self.type != "float32":
            raise ValueError("a mean or a median need not be whole, so make a feature with `fill` a float32.")
        if self.fill and (self.default is not None or self.optional):
            raise ValueError("`fill` replaces missing values. Remove `default` and `optional`.")
        if self.is_measured and not all(map(math.isfinite, self.constants)):
            raise ValueError("a value that is not finite cannot be scaled or put in a bucket. Use `fill`.")
        if self.is_measured and self.stride > _MOST_POSITIONS:
            raise ValueError(f"each position is fitted apart, and there can be at most {_MOST_POSITIONS:,}.")
        if isinstance(self.buckets, tuple):
            self.size = len(self.buckets) + 1
        return self


class Int64(MeasuredFeature):
    stored_as = "int64"
    type: Literal["int64"]


class Float32(MeasuredFeature):
    stored_as = "float32"
    type: Literal["float32"]


class Raw(NumberFeature):
    """One bytes value: a little-endian array."""

    stored_as = "bytes"
    type: Literal["raw"]
    dtype: Annotated[RawDtype, ANY_CASE]

    @property
    def number_type(self) -> np.dtype[Any]:
        return np.dtype(self.dtype)

    @property
    def packed_type(self) -> np.dtype[Any]:
        return self.number_type

    @property
    def type_text(self) -> str:
        return f"raw {self.dtype} {self.shape_text}" if self.shape else f"raw {self.dtype}"


class Bool(ValueFeature):
    stored_as = "int64"
    list_syntax = "numbers"
    type: Literal["bool"]

    @property
    def stored_range(self) -> tuple[int, int]:
        return 0, 1

    @property
    def value_type(self) -> str:
        return "bool"

    @property
    def sql_value_type(self) -> str:
        return "BOOLEAN"

    @property
    def counted_names(self) -> tuple[str, ...]:
        return "false", "true"

    def parse_scalar(self, value: Any) -> Any:
        if str(value).lower() not in TRUE + FALSE:
            raise ValueError(f"{messages.quote(value)} is neither true nor false.")
        return str(value).lower() in TRUE
