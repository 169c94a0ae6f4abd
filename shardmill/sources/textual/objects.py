"""JSON values of any mix of types as one column, in which each leaf is its text."""

from __future__ import annotations

import contextlib
import json
import re
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.objects import spell_objects
from shardmill.sources import nesting

STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
Cell = tuple[Any, int]
"""A value with bytes for its leaves, and how deep in lists they are."""


class Irregular(Exception):
    """A value that no Arrow column can hold, or none that the first rows predict."""


def as_cell(value: Any) -> Cell:
    """Converts JSON that was parsed with its numbers kept as text. Raises Irregular."""
    if isinstance(value, dict):
        raise Irregular
    if value is None:
        return None, 0
    if not isinstance(value, list):
        return (json.dumps(value) if isinstance(value, bool) else value).encode(errors="surrogatepass"), 0
    items = [as_cell(item) for item in value]
    depths = {depth for item, depth in items if item not in (None, [])}
    if len(depths) > 1 or (depths == {0} and ([], 1) in items):
        raise Irregular
    return [item for item, _ in items], 1 + max((depth for _, depth in items), default=0)


def whole_cell(value: Any) -> Cell:
    """Converts a value for a feature that takes objects."""
    return as_cell(value) if value is None or isinstance(value, str) else (spell_objects(value), 0)


def _has_no_leaves(value: Any) -> bool:
    return isinstance(value, list) and all(item is None for item in value)


def to_column(cells: list[Cell]) -> pa.Array:
    """Gathers cells into a column, which is a union if some rows have lists where others have not."""
    deepest = max((depth for _, depth in cells), default=0)
    cells = [(value, deepest if _has_no_leaves(value) else depth) for value, depth in cells]
    depths = sorted({depth for value, depth in cells if value is not None}) or [0]
    children = []
    for depth in depths:
        kind = pa.binary()
        for _ in range(depth):
            kind = pa.list_(kind)
        children.append(pa.array([value if found == depth else None for value, found in cells], kind))
    if len(children) == 1:
        return children[0]
    which = np.searchsorted(depths, [depth for _, depth in cells]).astype(np.int8)
    return pa.UnionArray.from_sparse(arrow.number_array(which), children)


def is_string_at(text: bytes, path: nesting.Path) -> bool:
    """Checks whether the first JSON object in some text has a string at a path, or a list that starts with one."""
    with contextlib.suppress(ValueError, RecursionError):
        document = text[text.index(b"{") :].decode(errors="replace")
        value = nesting.select_json(json.JSONDecoder().raw_decode(document)[0], path)
        while isinstance(value, list):
            value = next((item for item in value if item not in (None, [])), None)
        return isinstance(value, str)
    return False
