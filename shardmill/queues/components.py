"""The `dtypes`, `shapes` and `names` that a queue may declare."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardmill.codec.data import Array
from shardmill.errors import ConfigError, DataError
from shardmill.reader.arguments import dtype_name
from shardmill.reader.elements import collate, structure


def as_structure(vals: Any) -> Any:
    """Converts a list of tensors, as TensorFlow takes them, to a tuple."""
    return tuple(vals) if isinstance(vals, list) else vals


def _is_one_shape(shapes: Sequence[Any]) -> bool:
    return all(size is None or isinstance(size, int) for size in shapes)


def check_shape(name: str, shape: tuple[int, ...], declared: Sequence[int | None], many: bool) -> None:
    """Checks a value's shape against the declared one. With `many`, it is a batch, whose first axis is free."""
    if many:
        shape = shape[1:]
    if len(shape) != len(declared) or any(
        size not in (None, actual) for size, actual in zip(declared, shape, strict=True)
    ):
        raise DataError(f"In this queue, {name} has the shape {tuple(declared)}, not {shape}.")


class Components:
    """What a queue accepts: any structure or, with `dtypes`, that many values, as in TensorFlow."""

    def __init__(self, dtypes: Any, shapes: Any, names: Any) -> None:
        self._names = [names] if isinstance(names, str) else names
        self._shapes = [shapes] if shapes is not None and _is_one_shape(shapes) else shapes
        self._dtypes = None
        if dtypes is not None:
            listed = map(dtype_name, dtypes if isinstance(dtypes, list | tuple) else [dtypes])
            self._dtypes = [np.dtype(object if name in ("string", "bytes", "str") else name) for name in listed]
        if any(item is not None and len(item) != len(self._dtypes or ()) for item in (self._names, self._shapes)):
            raise ConfigError("`shapes` and `names` need an item for each of `dtypes`.")

    def _convert(self, index: int, value: Any, dtype: np.dtype[Any], many: bool) -> Array:
        array, name = collate.to_array(value), structure.name_of((self._names[index] if self._names else index,))
        fits = (array.dtype.kind == "O") == (dtype.kind == "O") or not array.size
        converted = array.astype(dtype, copy=False) if fits else array
        if not fits or (dtype.kind in "biu" and not np.array_equal(converted, array)):
            raise DataError(f"In this queue, {name} is {'a string' if dtype.kind == 'O' else dtype}, not {value!r}.")
        if self._shapes is not None:
            check_shape(name, array.shape, self._shapes[index], many)
        return converted

    def accept(self, vals: Any, many: bool) -> Any:
        """Checks an element, or with `many` a batch, and converts it to the declared types."""
        if self._dtypes is None:
            return vals
        if self._names:
            if not isinstance(vals, Mapping) or vals.keys() != set(self._names):
                raise DataError(f"This queue takes a dict of {self._names}, not {structure.outline(vals)}.")
            vals = [vals[name] for name in self._names]
        values = vals if isinstance(vals, list | tuple) else [vals]
        if len(values) != len(self._dtypes):
            raise DataError(
                f"This queue takes a list with a value for each of its {len(self._dtypes)} dtypes, not {len(values)}."
            )
        converted = [self._convert(index, values[index], dtype, many) for index, dtype in enumerate(self._dtypes)]
        if self._names:
            return dict(zip(self._names, converted, strict=True))
        return converted[0] if len(converted) == 1 else tuple(converted)
