"""How a notebook shows a Dataset: a table of its first elements, under their features' names and types."""

from __future__ import annotations

import contextlib
import html
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from shardmill import messages
from shardmill.reader.context import ReadContext
from shardmill.reader.elements import structure
from shardmill.reader.elements.ragged import Ragged
from shardmill.reader.iterator import next_epoch
from shardmill.reader.nodes import IndexedNode, Node, known_length
from shardmill.reader.sources.version import Load
from shardmill.spec.dates import time_text
from shardmill.spec.features import AnyFeature

_ELEMENTS, _COLUMNS, _ITEMS, _CHARACTERS = 5, 50, 8, 80


def _first_elements(node: Node) -> list[Any]:
    with ReadContext(next_epoch(node)) as context:
        if isinstance(node, IndexedNode) and node.size:
            return list(node.fetch(np.arange(min(node.limit, _ELEMENTS)), context).elements())
        return node.cursor(context).read(_ELEMENTS)


def _value_text(value: Any, feature: AnyFeature | None) -> str:
    if isinstance(value, bytes):
        return value[: 4 * _CHARACTERS].decode(errors="backslashreplace")
    if feature and isinstance(value, np.int64):
        if feature.class_names and 0 <= value - feature.first_class_id < len(feature.class_names):
            return f"{value} ({feature.class_names[value - feature.first_class_id]})"
        with contextlib.suppress(OverflowError):
            return time_text(int(value), feature.time_unit, feature.time_zone) if feature.time_unit else str(value)
    return str(value)


def _leaf_text(leaf: Any, feature: AnyFeature | None) -> str:
    """Writes a value or a short list out, and gives the type and shape of anything larger."""
    if isinstance(leaf, Ragged):
        return f"{len(leaf):,} lists"
    if getattr(leaf, "ndim", 0) > 1:
        return f"{leaf.dtype} {list(leaf.shape)}"
    if not isinstance(leaf, np.ndarray):
        return _value_text(leaf, feature)
    if not leaf.ndim:
        return _value_text(leaf[()], feature)
    items = ", ".join(_value_text(item, feature) for item in leaf[:_ITEMS])
    return f"[{items}, … {len(leaf):,} in all]" if len(leaf) > _ITEMS else f"[{items}]"


def _row(texts: Iterable[str], cell: Callable[[str], str]) -> str:
    cells = (cell(html.escape(messages.printable(messages.shorten(text, _CHARACTERS)))) for text in texts)
    return f"<tr>{''.join(cells)}</tr>"


def as_html(node: Node) -> str:
    loads = [step for step in node.walk() if isinstance(step, Load)]
    features = {path: meaning.feature for load in loads for path, meaning in load.decoder.meanings().items()}
    elements = [dict(structure.leaves(element)) for element in _first_elements(node)]
    paths = list(elements[0] if elements else features)
    shown, length = paths[:_COLUMNS], known_length(node)
    rows = [_row((".".join(map(str, path)) or "value" for path in shown), "<th>{}</th>".format)]
    if features:
        types = (features[path].type_text if path in features else "" for path in shown)
        rows.append(_row(types, "<td><i>{}</i></td>".format))
    for element in elements:
        texts = (_leaf_text(element.get(path, ""), features.get(path)) for path in shown)
        rows.append(_row(texts, "<td>{}</td>".format))
    caption = ".".join(step.name for step in node.walk())
    caption += "" if length is None else f": {messages.count(length, 'element')}"
    caption += f", with {len(paths) - _COLUMNS:,} more features than are shown" if len(paths) > _COLUMNS else ""
    # Jupyter would take text between dollar signs for mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{caption}</p><table>{"".join(rows)}</table></div>'
