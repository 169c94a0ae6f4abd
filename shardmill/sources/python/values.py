"""Python's values as the columns of a part.

Left to guess, Arrow would make a number of a bool among floats, and cut a datetime among dates to its day. So values
are sorted by their forms, and each form gets an array of its own.
"""

from __future__ import annotations

import contextlib
import datetime
import decimal
import enum
import io
import os
import sys
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from shardmill.codec import arrow
from shardmill.codec.data import Array
from shardmill.sources.python.parts import Role

_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")
_PLAIN_TYPES = {str: pa.large_string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


class Form(NamedTuple):
    """What the values of one Arrow array have in common."""

    leaf: str
    """Arrow's name for the type of the single values, or "decimal", or the NumPy type of an array."""
    depth: int = 0
    """How deep in lists they are."""
    role: Role = Role.PLAIN
    zone: str | None = None
    is_array: bool = False


_NOTHING, _BOOL, _INT, _UINT, _FLOAT = map(Form, ("null", "bool", "int64", "uint64", "double"))
_TEXT, _BYTES, UNFIT = Form("large_string"), Form("large_binary"), Form("large_string", role=Role.UNFIT)

Formed = tuple[Any, Form]
"""A value that nothing else refers to, and its form."""


def name_of(key: object) -> str:
    """Names a column by a key of any type. A tuple's parts are joined with dots."""
    if isinstance(key, tuple):
        return ".".join(str(part) for part in key if part != "")
    return key.decode(errors="backslashreplace") if isinstance(key, bytes) else str(key)


def describe_type(value: object) -> str:
    return f"a value of type {type(value).__name__}"


def as_ndarray(value: object) -> Array | None:
    """Views an array or a tensor of any library. Returns None for anything else, and for one that is on a GPU."""
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        return np.asanyarray(value) if hasattr(value, "__array__") else None
    return None


def for_arrow(array: Array) -> Array | None:
    """Converts an array to a type that Arrow has. Returns None if only its items can be converted, one by one."""
    if array.dtype.kind == "M" and np.datetime_data(array.dtype)[0] not in ("D", "s", "ms", "us", "ns"):
        return array.astype("datetime64[s]" if np.can_cast(array.dtype, "datetime64[s]") else "datetime64[ns]")
    if array.dtype.kind in "biufM" and array.dtype.itemsize <= 8:
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    return None


def _integer(value: int) -> Formed:
    if -(2**63) <= value < 2**63:
        return value, _INT
    return (value, _UINT) if 0 <= value < 2**64 else (str(decimal.Decimal(value)), _TEXT)


def _text(value: str) -> Formed:
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            return "a string with a lone surrogate", UNFIT
    return value, _TEXT


def _moment(value: datetime.datetime) -> Formed:
    unit = "ns" if getattr(value, "nanosecond", 0) else "us"
    if value.utcoffset() is None:
        return value, Form(f"timestamp[{unit}]")
    zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)  # zoneinfo's, or pytz's.
    offset = value.strftime("%z")
    if not zone and len(offset) == len("+0000") and value.utcoffset():
        zone = f"{offset[:3]}:{offset[3:]}"
    return value, Form(f"timestamp[{unit}]", zone=zone or "UTC")


def _image(image: Image.Image) -> Formed:
    file = io.BytesIO()
    try:
        if image.mode in _PNG_MODES:
            image.save(file, "PNG")
        else:
            image.save(file, "TIFF")
    except (OSError, ValueError):  # Pillow reads an opened file only now.
        return "an image that cannot be read", UNFIT
    if image.has_transparency_data:
        return file.getvalue(), _BYTES._replace(role=Role.RGBA_IMAGE)
    is_grey = Image.getmodebase(image.mode) == "L" and image.mode != "P"
    return file.getvalue(), _BYTES._replace(role=Role.GREY_IMAGE if is_grey else Role.RGB_IMAGE)


def _array(array: Array) -> Formed:
    typed = None if np.ma.is_masked(array) else for_arrow(array)
    if typed is None:
        return formed(array.tolist())
    if not typed.ndim and typed.dtype.kind != "b" and typed != typed:  # NaN or NaT.
        return None, _NOTHING
    if not typed.ndim and typed.dtype.kind != "M":
        return formed(typed.item())
    return np.array(typed), Form(typed.dtype.name, typed.ndim, is_array=True)


def _list(items: Sequence[Any]) -> Formed:
    types = set(map(type, items))
    if types == {float}:
        return list(items), _FLOAT._replace(depth=1)
    if types == {int} and min(items) >= -(2**63) and max(items) < 2**63:
        return list(items), _INT._replace(depth=1)
    pairs = [formed(item) for item in items]
    pairs = [formed(_as_lists(value)) if form.is_array else (value, form) for value, form in pairs]
    if unfit := next((value for value, form in pairs if form == UNFIT), None):
        return unfit, UNFIT
    values, forms = [value for value, _ in pairs], {form for _, form in pairs}
    depth = max((form.depth for form in forms), default=0)
    leaves = {form._replace(depth=0) for form in forms} - {_NOTHING}
    if leaves == {_INT, _FLOAT}:
        values, leaves = _as_floats(values), {_FLOAT}
    if len(leaves) > 1 or any(form.depth < depth and form.leaf != "null" for form in forms):
        return "a list that mixes types or depths", UNFIT
    leaf = leaves.pop() if leaves else _NOTHING
    return (values, leaf._replace(depth=depth + 1)) if leaf.role is Role.PLAIN else ("a list of images", UNFIT)


def _as_lists(array: Array) -> Any:
    return arrow.from_ndarray(array[None])[0].as_py()


def _as_floats(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_floats, value))
    return None if value is None else float(value)


def _is_pandas_gap(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)


def formed(value: Any) -> Formed:
    """Copies a value, since a generator may fill one buffer again and again, and finds its form."""
    match value:
        case str():
            return _text(str.__str__(value))
        case bool():
            return value, _BOOL
        case int():
            return _integer(int(value))
        case float():
            return (float(value), _FLOAT) if value == value else (None, _NOTHING)
        case list() | tuple() | range():
            return _list(value)
        case _ if value is None or _is_pandas_gap(value):
            return None, _NOTHING
        case bytes() | bytearray() | memoryview():
            return bytes(value), _BYTES
        case datetime.datetime():
            return _moment(value)
        case datetime.date():
            return value, Form("date32")
        case datetime.time():
            return value, Form("time64[us]")
        case datetime.timedelta():
            return value, Form("duration[us]")
        case decimal.Decimal():
            return (value, Form("decimal")) if value.is_finite() else formed(float(value))
        case uuid.UUID():
            return str(value), _TEXT
        case os.PathLike():
            return formed(os.fspath(value))
        case enum.Enum():
            return formed(value.value)
        case Image.Image():
            return _image(value)
        case np.floating():
            return formed(float(value))
    array = as_ndarray(value)
    return (describe_type(value), UNFIT) if array is None else _array(array)


def plain_arrays(values: list[Any]) -> list[pa.Array]:
    """Converts the values that JSON has, a type at a time, as a Gatherer would. Returns no arrays for any others."""
    types = set(map(type, values)) - {type(None)}
    if not types <= _PLAIN_TYPES.keys():
        return []
    arrays = []
    for kind in types if len(types) < 2 else filter(types.__contains__, dict.fromkeys(map(type, values))):
        own = values if len(types) < 2 else [value if type(value) is kind else None for value in values]
        try:
            array = pa.array(own, _PLAIN_TYPES[kind], from_pandas=kind is float)  # NaN is a missing value.
        except (OverflowError, UnicodeError):
            return []
        if array.null_count < len(array):
            arrays.append(array)
    return arrays
