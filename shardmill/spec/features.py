"""The feature types: what each accepts, and how it is stored."""

from __future__ import annotations

import datetime
import io
import math
import re
import string
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pydantic

from shardmill import messages, storage
from shardmill.spec.base import ANY_CASE, ONE_OR_MORE, Model, Name, Names, require_distinct
from shardmill.spec.templates import split_template

TRUE = ("true", "t", "yes", "y", "on", "1", "1.0")
FALSE = ("false", "f", "no", "n", "off", "0", "0.0")
TIME_UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
DIMENSIONS = ("height", "width", "channels")

RawDtype = Literal[
    "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64"
]


def _parse_shape(value: Any) -> Any:
    sizes = value if isinstance(value, list | tuple) else [value]
    shape = [None if str(size).lower() in ("null", "none", "~", "-1") else size for size in sizes]
    if shape.count(None) > 1:
        raise ValueError("only one dimension can be null, since a flat list of values cannot settle two.")
    return shape


Shape = Annotated[tuple[pydantic.PositiveInt | None, ...], pydantic.BeforeValidator(_parse_shape)]


def _flatten(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _flatten(item)] if isinstance(value, list | tuple) else [value]


def _parse_number(value: Any) -> int | float:
    """Keeps whole numbers exact. YAML's `.inf` and `.nan` are understood."""
    try:
        number = Decimal(str(value).lower().replace(".inf", "inf").replace(".nan", "nan"))
    except InvalidOperation:
        raise ValueError(f"{messages.quote(value)} is not a number.") from None
    whole = number.is_finite() and number.adjusted() < 20 and number == number.to_integral_value()
    return int(number) if whole else float(number)


Bound = Annotated[Any, pydantic.BeforeValidator(_parse_number)]


def _check_template(template: str) -> str:
    if not split_template(template)[0]:
        raise ValueError('it needs a column\'s name in braces, such as "masks/{stem}.png".')
    return template


Template = Annotated[str, pydantic.AfterValidator(_check_template)]


class BaseFeature(Model):
    stored_as: ClassVar[str]
    """The Example list that holds this type: "int64", "float32" or "bytes"."""

    type: str
    column: Name | Annotated[Names, pydantic.Field(min_length=1)] | None = pydantic.Field(default=None, exclude=True)
    optional: bool = False
    same_length_as: Name | None = pydantic.Field(default=None, exclude=True)

    @property
    def stored_kind(self) -> str:
        return self.stored_as

    @property
    def template(self) -> str | None:
        """Its `path`, if it has one."""
        return getattr(self, "path", None)

    @property
    def dimensions(self) -> tuple[int | None, ...]:
        """The shape of a row's values, with None for a size that varies."""
        raise NotImplementedError

    @property
    def is_variable(self) -> bool:
        return None in self.dimensions

    @property
    def stride(self) -> int:
        """The number of values in a row, or in each step along its unknown dimension."""
        return math.prod(size for size in self.dimensions if size is not None)


class ValueFeature(BaseFeature):
    """A scalar, or an array of them."""

    shape: Shape = ()
    default: Any = None
    value: Any = None
    separator: Name | None = pydantic.Field(default=None, exclude=True)
    missing: Annotated[tuple[str, ...], ONE_OR_MORE] = pydantic.Field(default=(), exclude=True)

    @property
    def dimensions(self) -> tuple[int | None, ...]:
        return self.shape

    @property
    def stores_shape(self) -> bool:
        return self.is_variable and len(self.shape) > 1

    def parse_scalar(self, value: Any) -> Any:
        """One value as the config spells it. Raises ValueError."""
        return str(value)

    def filling(self, constant: Any) -> list[Any]:
        """A row's values, from `default` or `value`. One value fills a fixed shape."""
        return constant if isinstance(constant, list) else [constant] * self.stride

    def _parse_constant(self, constant: Any) -> Any:
        if isinstance(constant, dict) or None in _flatten(constant):
            raise ValueError("give a value, or a list of them.")
        if not isinstance(constant, list | tuple):
            return self.parse_scalar(constant)
        values = [self.parse_scalar(item) for item in _flatten(constant)]
        if len(values) % self.stride if self.is_variable else len(values) != self.stride:
            raise ValueError(f"{messages.count(len(values), 'value')} cannot fill the shape {self.shape_text}.")
        return values

    @property
    def shape_text(self) -> str:
        return str(list(self.shape)).replace("None", "null")

    @pydantic.model_validator(mode="after")
    def _check_constants(self) -> Self:
        if self.value is not None and (self.column is not None or self.default is not None or self.optional):
            raise ValueError("`value` is a constant, so remove `column`, `default` and `optional`.")
        if self.separator and not self.shape:
            raise ValueError("`separator` splits a cell into a vector, so give it a `shape`, such as [null].")
        if self.default is not None and self.optional:
            raise ValueError("a missing value takes `default` or, with `optional`, is left out. Keep one.")
        for key in ("default", "value"):
            if (constant := getattr(self, key)) is not None:
                try:
                    setattr(self, key, self._parse_constant(constant))
                except ValueError as error:
                    raise ValueError(f"in `{key}`, {error}") from None
        return self


class NumberFeature(ValueFeature):
    min: Bound = None
    max: Bound = None

    @property
    def number_type(self) -> np.dtype[Any]:
        return np.dtype(self.type)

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


class Int64(NumberFeature):
    stored_as = "int64"
    type: Literal["int64"]


class Float32(NumberFeature):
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


class Bool(ValueFeature):
    stored_as = "int64"
    type: Literal["bool"]

    def parse_scalar(self, value: Any) -> Any:
        if str(value).lower() not in TRUE + FALSE:
            raise ValueError(f"{messages.quote(value)} is neither true nor false.")
        return str(value).lower() in TRUE


class String(ValueFeature):
    stored_as = "bytes"
    type: Literal["string"]
    hash_buckets: Annotated[int, pydantic.Field(ge=1, lt=2**63)] | None = None

    @property
    def stored_kind(self) -> str:
        return "int64" if self.hash_buckets else "bytes"


class Bytes(ValueFeature):
    stored_as = "bytes"
    type: Literal["bytes"]
    path: Template | None = pydantic.Field(default=None, exclude=True)

    @pydantic.model_validator(mode="after")
    def _check_path(self) -> Self:
        if self.path and self.model_fields_set & {"shape", "default", "value", "missing"}:
            raise ValueError("with `path`, it is one file, so the only other option is `optional`.")
        return self


class Label(ValueFeature):
    """The index of a class. Without `classes`, they are inferred from the data."""

    stored_as = "int64"
    type: Literal["label"]
    classes: Names | None = None
    classes_file: Name | None = pydantic.Field(default=None, exclude=True)
    first_id: Annotated[int, pydantic.Field(ge=-(2**62), le=2**62)] = 0

    @pydantic.model_validator(mode="before")
    @classmethod
    def _read_classes(cls, data: Any, info: pydantic.ValidationInfo) -> Any:
        if not isinstance(data, dict) or not isinstance(name := data.get("classes_file"), str):
            return data
        if data.get("classes") is not None:
            raise ValueError("`classes` and `classes_file` each list the classes. Keep one.")
        path = storage.join((info.context or {}).get("folder", ""), name)
        try:
            with io.TextIOWrapper(storage.open_file(path), encoding="utf-8-sig") as file:
                lines = file.read().rstrip().split("\n")
        except (OSError, UnicodeError) as error:
            raise ValueError(
                f"cannot read {messages.path(path)} as UTF-8: {getattr(error, 'strerror', error)}."
            ) from None
        if "" in lines:
            raise ValueError(
                f"{messages.path(path)}:{lines.index('') + 1} is blank, but each line is a class. Remove it."
            )
        return data | {"classes": lines}

    @pydantic.field_validator("classes")
    @classmethod
    def _trim_classes(cls, classes: tuple[str, ...]) -> tuple[str, ...]:
        """As cells are trimmed."""
        return require_distinct(tuple(name.strip(string.whitespace) or name for name in classes))

    def parse_scalar(self, value: Any) -> Any:
        if not str(value) or str(value) != str(value).strip():
            raise ValueError(f"{messages.quote(value)} cannot name a class. Use a name such as 'unknown'.")
        if self.classes is not None and str(value) not in self.classes:
            raise ValueError(f"{messages.quote(value)} is not a class. {messages.suggest(str(value), self.classes)}")
        return str(value)


def _parse_unit(value: Any) -> Any:
    return {"seconds": "s", "milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}.get(str(value), value)


class Timestamp(ValueFeature):
    """Units since the epoch, in UTC."""

    stored_as = "int64"
    type: Literal["timestamp"]
    unit: Annotated[Literal["s", "ms", "us", "ns"], pydantic.BeforeValidator(_parse_unit)] = "s"
    format: Name | None = pydantic.Field(default=None, exclude=True)

    @pydantic.field_validator("format")
    @classmethod
    def _check_format(cls, format: str) -> str:
        if "%" not in format and format not in ("iso", "day-first", "month-first", "epoch"):
            raise ValueError('this is iso, day-first, month-first, epoch, or a strptime format such as "%d/%m/%y".')
        return format

    def parse_scalar(self, value: Any) -> Any:
        if re.fullmatch(r"-?[0-9]{1,19}", str(value)) and abs(int(value)) < 2**63:
            return int(value)
        moment = datetime.datetime.fromisoformat(str(value))
        since = moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - datetime.datetime.fromtimestamp(0, datetime.UTC)
        return since // datetime.timedelta(microseconds=1) * TIME_UNITS[self.unit] // 10**6


class Image(BaseFeature):
    stored_as = "bytes"
    type: Literal["image"]
    path: Template | None = pydantic.Field(default=None, exclude=True)
    channels: int = 3
    resize: tuple[pydantic.PositiveInt, pydantic.PositiveInt] | None = None
    encoding: Annotated[Literal["original", "jpeg", "png", "raw"], ANY_CASE] = "original"
    exif: Annotated[Literal["apply", "ignore"], ANY_CASE] = "apply"

    @property
    def dimensions(self) -> tuple[int | None, ...]:
        return (*(self.resize or (None, None)), self.channels)

    @property
    def stores_shape(self) -> bool:
        return self.encoding == "raw" and self.resize is None

    @pydantic.model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.channels not in (1, 3, 4):
            raise ValueError("`channels` is 1 (grey), 3 (RGB) or 4 (RGBA).")
        if self.channels == 4 and self.encoding == "jpeg":
            raise ValueError("JPEG has no alpha channel. Use `encoding: png` or `channels: 3`.")
        if isinstance(self.column, tuple):
            raise ValueError("an image comes from one column.")
        return self


class Mask(Image):
    """A one-channel PNG of class ids."""

    type: Literal["mask"]  # type: ignore[assignment]
    channels: int = 1

    @pydantic.model_validator(mode="after")
    def _check_mask(self) -> Self:
        if given := self.model_fields_set & {"channels", "encoding", "exif"}:
            raise ValueError(f"a mask is always a one-channel PNG, as it is stored. Remove `{min(given)}`.")
        return self


AnyFeature = Int64 | Float32 | Bool | String | Bytes | Label | Timestamp | Raw | Image | Mask


def _expand(value: Any) -> Any:
    """`age: int64` is short for `age: {type: int64}`."""
    value = {"type": value} if isinstance(value, str) else value
    if isinstance(value, dict) and isinstance(value.get("type"), str):
        return value | {"type": value["type"].lower()}
    return value


Feature = Annotated[AnyFeature, pydantic.Field(discriminator="type"), pydantic.BeforeValidator(_expand)]
Features = dict[str, AnyFeature]


def shape_name(name: str) -> str:
    return f"{name}_shape"


def present_name(name: str) -> str:
    return f"{name}_present"


def image_dimension(feature: BaseFeature, features: Features) -> tuple[str, int] | None:
    """The image feature and the axis that a `column: NAME.height` refers to."""
    if isinstance(feature.column, str):
        name, _, dimension = feature.column.rpartition(".")
        if dimension in DIMENSIONS and isinstance(features.get(name), Image):
            return name, DIMENSIONS.index(dimension)
    return None
