"""DuckDB's syntax tree of an expression."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from shardmill.sql.engine import connection

Node = dict[str, Any]
"""A node of DuckDB's syntax tree."""


def _statement(text: str) -> Any:
    with connection() as sql:
        return json.loads(sql.execute("SELECT json_serialize_sql(?)", [f"SELECT {text}"]).fetchall()[0][0])


def parse_tree(text: str) -> Node:
    node: Node = _statement(text)["statements"][0]["node"]["select_list"][0]
    return node


def spell_tree(node: Node) -> str:
    statement = _statement("1")
    statement["statements"][0]["node"]["select_list"] = [node]
    with connection() as sql:
        text = sql.execute("SELECT json_deserialize_sql(?::JSON)", [json.dumps(statement)]).fetchall()[0][0]
    return str(text).removeprefix("SELECT ")


def operands_of(tree: Any) -> Iterator[Node]:
    """Yields the expressions directly below a node."""
    for item in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(item, dict) and "class" in item:
            yield item
        elif isinstance(item, dict | list):
            yield from operands_of(item)


def walk_tree(node: Node) -> Iterator[Node]:
    yield node
    for operand in operands_of(node):
        yield from walk_tree(operand)
