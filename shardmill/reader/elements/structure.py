"""Elements are dicts and tuples, nested to any depth. Anything else is a leaf."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from shardmill import messages
from shardmill.errors import DataError

Path = tuple[Any, ...]


@functools.cache
def _is_nest(kind: type) -> bool:
    return issubclass(kind, Mapping | tuple)


def name_of(path: Path) -> str:
    """Names a leaf, for a message."""
    if not path:
        return "the element"
    return f"feature {path[0]!r}" if len(path) == 1 and isinstance(path[0], str) else f"component {list(path)}"


def outline(element: Any) -> str:
    """Describes the outermost level of an element, for a message."""
    if isinstance(element, Mapping):
        return f"a dict of {messages.listing(element)}"
    return f"a tuple of {len(element)}" if isinstance(element, tuple) else "a single value"


def rebuild(like: tuple[Any, ...], items: Sequence[Any]) -> tuple[Any, ...]:
    """Makes a tuple of the items, which is a named tuple if `like` is."""
    return type(like)(*items) if hasattr(like, "_fields") else tuple(items)


def map_leaves(function: Callable[[Any], Any], element: Any) -> Any:
    """Calls `function` on each leaf, and returns the results in the same structure."""
    if not _is_nest(element.__class__):
        return function(element)
    if isinstance(element, tuple):
        return rebuild(element, [map_leaves(function, item) for item in element])
    return {key: map_leaves(function, item) for key, item in element.items()}


def template_of(element: Any) -> Any:
    """Copies an element's structure, with None for each leaf."""
    return map_leaves(lambda _: None, element)


def unflatten(template: Any, items: Iterable[Any]) -> Any:
    """Arranges items, which are in the order of `leaves`, in the structure of `template`."""
    remaining = iter(items)
    return map_leaves(lambda _: next(remaining), template)


def leaves(element: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yields each leaf, after the keys and indices that lead to it."""
    if not _is_nest(element.__class__):
        yield path, element
        return
    children = enumerate(element) if isinstance(element, tuple) else element.items()
    for key, child in children:
        yield from leaves(child, (*path, key))


def _keys(element: Any) -> object:
    if isinstance(element, tuple):
        return len(element)
    return element.keys() if isinstance(element, dict | Mapping) else None


def combine(function: Callable[[Path, Sequence[Any]], Any], elements: Sequence[Any], path: Path = ()) -> Any:
    """Merges elements of one structure. Each leaf of the result is `function` of that leaf in all of them."""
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
