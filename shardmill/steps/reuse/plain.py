"""Turns the outputs of a step into JSON data and back, by their type annotations.

The data names no class, so reading it runs no code of anyone's choosing, and renaming a class does not change it.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.steps.stash import InFile, Stashed

Restore = Callable[[Any, InFile], Any]
"""Makes a value of JSON data, and of the pack that its stashed bytes are in."""


def to_data(value: Any) -> Any:
    """Writes an object as the list of its fields, and a mapping as a list of pairs, since its keys may be tuples."""
    if isinstance(value, InFile):
        return [value.offset, value.offset + value.size]
    if dataclasses.is_dataclass(value):
        return [to_data(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, dict):
        return [[to_data(key), to_data(item)] for key, item in value.items()]
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(to_data, value))
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _of_fields(kind: Any) -> Restore:
    fields = {name: restorer(item) for name, item in typing.get_type_hints(kind).items()}
    return lambda data, pack: kind(**{name: fields[name](item, pack) for name, item in zip(fields, data, strict=True)})


def _of_container(origin: Any, arguments: tuple[Any, ...]) -> Restore:
    if origin is tuple and Ellipsis not in arguments:
        each = list(map(restorer, arguments))
        return lambda data, pack: tuple(restore(item, pack) for restore, item in zip(each, data, strict=True))
    first = restorer(arguments[0])
    if issubclass(origin, dict):
        second = restorer(arguments[1] if arguments[1:] else int)
        return lambda data, pack: origin({first(key, pack): second(item, pack) for key, item in data})
    return lambda data, pack: origin(first(item, pack) for item in data)


@functools.cache
def restorer(kind: Any) -> Restore:
    """Makes the function that undoes `to_data` for one type."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind == Stashed:
        return lambda data, pack: pack.part(*data)
    if origin in (typing.Union, types.UnionType):  # It is optional, or else some kinds of number.
        present = restorer(arguments[0])
        return lambda data, pack: None if data is None else present(data, pack)
    if origin in (np.ndarray, NDArray):  # From NumPy 2.5 on, NDArray is an alias of its own.
        return lambda data, pack: np.array(data, np.int64)
    if origin:
        return _of_container(origin, arguments)
    if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
        return _of_fields(kind)
    if kind is bytes:
        return lambda data, pack: data.encode("latin-1")
    return (lambda data, pack: kind(data)) if issubclass(kind, enum.Enum) else lambda data, pack: data
