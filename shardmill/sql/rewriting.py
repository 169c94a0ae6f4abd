"""Rewrites an expression where DuckDB's own reading of it would surprise its writer.

- A time that is written with an offset keeps it. DuckDB drops the offset when it makes a TIMESTAMP.
- `AT TIME ZONE` takes a timestamp feature for the instant that it is, and not for a local time.
- `1e-3` is compared with a FLOAT as `0.001` is, in the FLOAT's precision.
- A call such as `range(n)` fails where its result would be huge.
- A condition is evaluated from left to right, so that one term can guard the next.
"""

from __future__ import annotations

import functools
import json
import re

from shardmill.sql import growth
from shardmill.sql.engine import SqlError, connection, quote_name
from shardmill.sql.tree import Node, operands_of, parse_tree, spell_tree, walk_tree

Types = tuple[tuple[str, str], ...]
"""The name and the SQL type of each input."""

_WITH_OFFSET = re.compile(r"\s*(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?)(\.\d+)? *([+-]\d\d(?::?\d\d)?)\s*")
_ZONELESS = re.compile(r"(?i)timestamp(_[mun]?s)?|datetime")
_COMPARISONS = ("COMPARISON", "BETWEEN", "OPERATOR")
_FLOAT_RANGE = (1e-37, 1e38)


def _cast(node: Node, kind: str, function: str = "CAST") -> None:
    """Wraps a node in a cast, in place."""
    wrapper = parse_tree(f"{function}(NULL AS {kind})") | {"child": dict(node)}
    node.clear()
    node.update(wrapper)


def _literal(node: Node, kind: str) -> str:
    literal = node.get("literal", {})
    return str(literal.get("text", "")) if literal.get("kind") == kind else ""


def _changes_zone(node: Node) -> bool:
    return str(node.get("function_name")).lower() == "timezone" and len(node["arguments"]) == 2


class _Rewriter:
    def __init__(self, types: Types) -> None:
        self._inputs = ", ".join(f"NULL::{kind} AS {quote_name(name)}" for name, kind in types) or "NULL"
        self._times = {name.lower() for name, kind in types if kind.startswith("TIMESTAMP")}

    def _type_of(self, node: Node) -> str:
        """It is empty for what has no type by itself, such as a lambda's parameter."""
        try:
            query = f"DESCRIBE SELECT {spell_tree(node)} FROM (SELECT {self._inputs})"
            with connection() as sql:
                return str(sql.execute(query).fetchall()[0][1])
        except SqlError:
            return ""

    def _keep_offsets(self, operands: list[Node]) -> None:
        literals = [(item, found) for item in operands if (found := _WITH_OFFSET.fullmatch(_literal(item, "STRING")))]
        if literals and any(self._type_of(item).startswith(("TIMESTAMP", "DATE")) for item in operands):
            for item, found in literals:
                clock = found[1] if found[1].count(":") == 2 else f"{found[1]}:00"
                with connection() as sql:
                    query = "SELECT TRY_CAST(? AS TIMESTAMPTZ)::TIMESTAMP::VARCHAR"
                    [(in_utc,)] = sql.execute(query, [clock + found[3]]).fetchall()
                item["literal"]["text"] = in_utc + (found[2] or "") if in_utc else found[0]

    def _narrow_exponents(self, operands: list[Node]) -> None:
        literals = [item for item in operands if "e" in _literal(item, "NUMERIC").lower()]
        if literals and any(self._type_of(item) == "FLOAT" for item in operands):
            for item in literals:
                if _FLOAT_RANGE[0] < abs(float(_literal(item, "NUMERIC"))) < _FLOAT_RANGE[1]:
                    _cast(item, "FLOAT")

    def _is_instant(self, node: Node) -> bool:
        """Tells whether a time is a feature's. A cast, or another change of zone, makes it a local time."""
        below = list(walk_tree(node))
        uses_time = any(item.get("column_names", [""])[0].lower() in self._times for item in below)
        is_local = node["class"] == "CAST" or any(map(_changes_zone, below))
        return uses_time and not is_local and bool(_ZONELESS.fullmatch(self._type_of(node)))

    def _limit_growth(self, call: Node, operands: list[Node]) -> None:
        receivers = [quote_name(call["schema"])] if call.get("schema") not in (None, "", "main") else []
        arguments, function = [*receivers, *map(spell_tree, operands)], call["function_name"].lower()
        if operands:
            are_times = self._type_of(operands[-1]) == "INTERVAL"
            limited = parse_tree(growth.guarded(function, arguments, are_times))
            operands[-1].clear()
            operands[-1].update(limited)

    def rewrite(self, node: Node, is_in_change_of_zone: bool = False) -> None:
        operands = list(operands_of(node))
        is_instant = _changes_zone(node) and not is_in_change_of_zone and self._is_instant(operands[-1])
        for operand in operands:
            self.rewrite(operand, _changes_zone(node))
        if str(node.get("function_name")).lower() in growth.GROWING:
            self._limit_growth(node, operands)
        elif is_instant:
            _cast(operands[-1], "TIMESTAMPTZ")
        elif node["class"] == "CAST":
            kind, function = node["type_expr"], "TRY_CAST" if node["try_cast"] else "CAST"
            depth = 0
            while kind["type_name"] == "list":
                kind, depth = kind["children"][0], depth + 1
            if _ZONELESS.fullmatch(kind["type_name"]) and (self._type_of(node["child"]) or "VARCHAR").startswith(
                "VARCHAR"
            ):
                zoned = "TIMESTAMPTZ_NS" if kind["type_name"].lower() == "timestamp_ns" else "TIMESTAMPTZ"
                _cast(node["child"], zoned + "[]" * depth, function)
        else:
            self._keep_offsets(operands)
            if node["class"] in _COMPARISONS:
                self._narrow_exponents(operands)


def _holds(node: Node, value: bool) -> str:
    """Spells a test of whether a condition has a value, which looks at no more terms than it must. It is never NULL."""
    if node["type"] == "OPERATOR_NOT":
        return _holds(node["children"][0], not value)
    if node["class"] != "CONJUNCTION":
        return f"coalesce({'' if value else 'NOT '}({spell_tree(node)})::BOOLEAN, false)"
    needs_all = (node["type"] == "CONJUNCTION_AND") == value
    cases = (f"WHEN {'NOT ' * needs_all}{_holds(term, value)} THEN {not needs_all}" for term in node["children"])
    return f"(CASE {' '.join(cases)} ELSE {needs_all} END)"


@functools.lru_cache(1024)
def rewritten(text: str, types: Types, tests_for: bool | None) -> str:
    """Gives the SQL to run for an expression or, with `tests_for`, for whether a condition has that value."""
    node = parse_tree(text)
    before = json.dumps(node)
    _Rewriter(types).rewrite(node)
    if tests_for is not None:
        return _holds(node, tests_for)
    return text if json.dumps(node) == before else spell_tree(node)
