"""Elements are dicts and tuples, nested to any depth. Anything else is a leaf."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from shardmill import messages
from shardmill.errors import DataError

Path = tuple[Any, ...]


@functools.cache
def _is_nest(kind: type) -> bool:
    return issubclass(kind, Mapping | tuple)


def name_of(path: Path) -> str:
    if not path:
        return "the element"
    return f"feature {path[0]!r}" if len(path) == 1 and isinstance(path[0], str) else f"component {list(path)}"


def outline(element: Any) -> str:
    if isinstance(element, Mapping):
        return f"a dict of {messages.listing(element)}"
    return f"a tuple of {len(element)}" if isinstance(element, tuple) else "a single value"


def rebuild(like: tuple[Any, ...], items: Sequence[Any]) -> tuple[Any, ...]:
    return type(like)(*items) if hasattr(like, "_fields") else tuple(items)


def map_leaves(function: Callable[[Any], Any], element: Any) -> Any:
    if not _is_nest(element.__class__):
        return function(element)
    if isinstance(element, tuple):
        return rebuild(element, [map_leaves(function, item) for item in element])
    return {key: map_leaves(function, item) for key, item in element.items()}


def leaves(element: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if _is_nest(element.__class__):
        for key, item in enumerate(element) if isinstance(element, tuple) else element.items():
            yield from leaves(item, (*path, key))
    else:
        yield path, element


def _keys(element: Any) -> object:
    if isinstance(element, tuple):
        return len(element)
    return element.keys() if isinstance(element, dict | Mapping) else None


def combine(function: Callable[[Path, Sequence[Any]], Any], elements: Sequence[Any], path: Path = ()) -> Any:
    """One element, each of whose leaves is `function` of that leaf in all the elements."""
    first = elements[0]
    if not isinstance(first, Mapping | tuple):
        return function(path, elements)
    expected = _keys(first)
    for other in elements:
        if _keys(other) != expected:
            raise DataError(
                f"Elements must have one structure, but {name_of(path)} is {outline(first)}, and then {outline(other)}."
            )
    if isinstance(first, Mapping):
        return {key: combine(function, [item[key] for item in elements], (*path, key)) for key in first}
    return rebuild(first, [combine(function, items, (*path, i)) for i, items in enumerate(zip(*elements, strict=True))])


def call(function: Callable[..., Any], element: Any, *extra: Any) -> Any:
    """As in tf.data, a plain tuple is passed as separate arguments."""
    return function(*element, *extra) if type(element) is tuple else function(element, *extra)
