"""Parses an expression, and refuses whatever is not a reproducible function of one row."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from shardmill import messages
from shardmill.sql.engine import SqlError, connection, error_from, quote_name

_SELECT = "SELECT "
_ONE_ROW = "An expression sees one row at a time."
_OTHER_ROWS = f"{_ONE_ROW} To aggregate other rows, give a feature `past` or `future`."
_REFUSED = {
    "SUBQUERY": f"a subquery is not allowed. {_ONE_ROW} To join a table, use a config's `lookups`.",
    "WINDOW": f"a window function is not allowed. {_OTHER_ROWS} To keep one row of several, use a config's `dedupe`.",
    "STAR": "name each feature, in place of * or COLUMNS.",
    "PARAMETER": "an expression has no parameters.",
    "POSITIONAL_REFERENCE": "name the feature, in place of its number.",
}
"""By the class of a node in DuckDB's syntax tree."""
_IN_A_LIST = f"{_REFUSED['SUBQUERY']} To look in a list, use list_contains(LIST, VALUE) in place of ANY."

_CLOCK = re.compile(r"now|today|ago|transaction_timestamp|localtime(stamp)?|(get_)?current_(local)?(date|time.*)")
_SURROUNDINGS = re.compile(r"(current|pg|txid)_.*|(session_)?user|version|getvariable|get_block_size|in_search_path")
"""Functions that DuckDB does not mark as volatile, though their result does not follow from their arguments."""

_VARIES = "would give another dataset each time."


class Alternatives(NamedTuple):
    """What to advise in place of the functions whose results vary."""

    to_clock: str
    to_random: str


_IN_A_CONFIG = Alternatives(
    "Use `_date`, which is the build's --date.", "For a random share of the rows, use `_draw` in `where`."
)


class Reference(NamedTuple):
    """A name in an expression."""

    name: str
    position: int | None
    is_certain: bool
    """False where it may be something other than a column, such as a lambda's parameter."""


class Comparison(NamedTuple):
    """A name that is tested for being equal to a text, or among some."""

    name: str
    text: str
    position: int | None


def find_name(name: str, available: Collection[str]) -> str | None:
    """Finds a name as it is written or else, as SQL does, in any case."""
    if name in available:
        return name
    similar = [other for other in available if other.lower() == name.lower()]
    return similar[0] if len(similar) == 1 else None


@dataclass(frozen=True)
class Expression:
    text: str
    references: tuple[Reference, ...] = ()
    comparisons: tuple[Comparison, ...] = ()
    tests_for: bool | None = None

    def __str__(self) -> str:
        return self.text

    @property
    def only_name(self) -> str | None:
        """The name that it consists of, if it is nothing more."""
        name = self.references[0].name if len(self.references) == 1 else None
        return name if name is not None and self.text in (name, quote_name(name)) else None

    def inputs(self, available: Collection[str]) -> list[str]:
        """Lists the names that it uses, among those available."""
        found = (find_name(reference.name, available) for reference in self.references)
        return list(dict.fromkeys(name for name in found if name is not None))

    def unknown(self, available: Collection[str]) -> Reference | None:
        """Finds its first name that is not available."""
        certain = (reference for reference in self.references if reference.is_certain)
        return next((reference for reference in certain if find_name(reference.name, available) is None), None)

    def as_filter(self, negated: bool = False) -> Expression:
        """Makes a condition that is true just where this one is true, or false if `negated`.

        The right side of AND or OR is then computed only for the rows that need it.
        """
        return replace(self, tests_for=not negated)

    def mistake(self, message: str, position: int | None) -> ValueError:
        """Makes an error that shows the expression, with a mark under one of its bytes."""
        if position is None or position < 0:
            return ValueError(f"{message}\n    {messages.printable(messages.shorten(self.text, 100))}")
        encoded = self.text.encode()
        before = encoded[:position].decode(errors="ignore").rpartition("\n")[2]
        after = encoded[position:].decode(errors="ignore").partition("\n")[0]
        before = messages.printable(before if len(before) <= 60 else f"...{before[-57:]}")
        return ValueError(
            f"{message}\n    {before}{messages.printable(messages.shorten(after))}\n    {' ' * len(before)}^"
        )

    def type_given(self, columns: Mapping[str, str]) -> str:
        """Works out the SQL type of its result from those of its inputs. Raises ValueError if they do not fit."""
        declared = ", ".join(f"{quote_name(name)} {kind}" for name, kind in columns.items()) or "no_inputs BOOLEAN"
        # In a WHERE, DuckDB refuses all that gives more or fewer rows. DESCRIBE computes no constant, however large.
        start = "DESCRIBE SELECT 1 FROM inputs WHERE (\n"
        try:
            with connection() as sql:
                sql.execute(f"CREATE OR REPLACE TEMPORARY TABLE inputs ({declared})")
                sql.execute(f"{start}{self.text}\n) IS NULL").fetchall()
                return str(sql.execute(f"DESCRIBE SELECT (\n{self.text}\n) FROM inputs").fetchall()[0][1])
        except SqlError as error:
            message = str(error).replace("WHERE clause", "it")
            raise self.mistake(message, None if error.position is None else error.position - len(start)) from None


def _nodes(tree: Any, bound: frozenset[str] = frozenset()) -> Iterator[tuple[dict[str, Any], frozenset[str]]]:
    """Yields each node of a syntax tree, with the lambda parameters that are in force there."""
    if isinstance(tree, list):
        for item in tree:
            yield from _nodes(item, bound)
    elif isinstance(tree, dict):
        if tree.get("class") == "LAMBDA":
            bound |= {node["column_names"][0].lower() for node, _ in _nodes(tree["lhs"]) if "column_names" in node}
        if "class" in tree:
            yield tree, bound
        yield from _nodes(list(tree.values()), bound)


def position_in(node: Mapping[str, Any]) -> int | None:
    location = node.get("query_location", 2**64)
    return location - len(_SELECT) if location < 2**32 else None


def _syntax_tree(expression: Expression) -> Any:
    with connection() as sql:
        query = "SELECT json_serialize_sql(?, skip_null := true, skip_empty := true)"
        parsed = json.loads(sql.execute(query, [_SELECT + expression.text]).fetchall()[0][0])
    if parsed["error"] and parsed["error_type"] == "parser":
        error = error_from(parsed, "error_message")
        position = len(expression.text.encode()) if error.position is None else error.position - len(_SELECT)
        raise expression.mistake(f"{error}.", position)
    select = parsed["statements"][0]["node"] if len(parsed.get("statements", ())) == 1 else {}
    is_bare = select.keys() <= {"type", "cte_map", "select_list", "from_table", "aggregate_handling"}
    items = select.get("select_list", ())
    if not is_bare or len(items) != 1 or "alias" in items[0] or select["from_table"]["type"] != "EMPTY":
        raise expression.mistake("this must be one SQL expression, such as `price > 0 and not bot`.", None)
    return items[0]


@functools.cache
def _functions() -> dict[str, list[bool]]:
    """Says of each of DuckDB's functions whether it is an aggregate, and whether it is volatile."""
    with connection() as sql:
        query = """
            SELECT function_name, bool_and(function_type = 'aggregate'), bool_or(stability = 'VOLATILE')
            FROM duckdb_functions() WHERE function_type IN ('scalar', 'aggregate') GROUP BY function_name
        """
        return {name: facts for name, *facts in sql.execute(query).fetchall()}


def is_aggregate(node: Mapping[str, Any]) -> bool:
    return node["class"] == "FUNCTION" and _functions().get(node["function_name"].lower(), [False])[0]


def _refusals(
    calls: list[dict[str, Any]], alternatives: Alternatives, in_frame: bool
) -> Iterator[tuple[dict[str, Any], str]]:
    """Yields each call of a function that is not allowed, with the reason."""
    for call in calls:
        name = call["function_name"].lower()
        _, is_volatile = _functions().get(name, (False, False))
        has_receiver = call.get("schema", "main") != "main"
        if _CLOCK.fullmatch(name) or (name == "age" and len(call.get("arguments", ())) + has_receiver == 1):
            yield call, f"{name}() {_VARIES} {alternatives.to_clock}"
        elif name == "random":
            yield call, f"{name}() {_VARIES} {alternatives.to_random}"
        elif is_volatile or _SURROUNDINGS.fullmatch(name):
            yield call, f"{name}() is not allowed, since it does not just compute a value from the row."
        elif is_aggregate(call) and not in_frame:
            yield call, f"{name}() is an aggregate. {_OTHER_ROWS}"


def _comparisons(node: Mapping[str, Any]) -> Iterator[Comparison]:
    if node["type"] in ("COMPARE_EQUAL", "COMPARE_NOTEQUAL"):
        operands = [node["left"], node["right"]]
    else:
        operands = node["children"] if node["type"] in ("COMPARE_IN", "COMPARE_NOT_IN") else []
    names = [item["column_names"] for item in operands if item["class"] == "COLUMN_REF"]
    if len(names) == 1 and len(names[0]) == 1:
        for item in operands:
            if item.get("literal", {}).get("kind") == "STRING":
                yield Comparison(names[0][0], item["literal"].get("text", ""), position_in(item))


def parse_expression(value: Any, *, alternatives: Alternatives = _IN_A_CONFIG, in_frame: bool = False) -> Expression:
    """Parses the text of an expression, which may have aggregates only `in_frame`. Raises ValueError."""
    if isinstance(value, dict | list | tuple) or not str(value).strip():
        raise ValueError('this must be a SQL expression in quotes, such as "price > 0".')
    expression = Expression(str(value).strip())
    references, calls = [], []
    try:
        nodes = list(_nodes(_syntax_tree(expression)))
    except RecursionError:
        raise expression.mistake("this is nested too deeply. For a long list of values, use IN.", None) from None
    for node, bound in nodes:
        if node.get("subquery_type") == "ANY":
            raise expression.mistake(_IN_A_LIST, position_in(node))
        if node["class"] in _REFUSED:
            raise expression.mistake(_REFUSED[node["class"]], position_in(node))
        if node["class"] == "COLUMN_REF":
            name = node["column_names"][0]
            references.append(Reference(name, position_in(node), is_certain=name.lower() not in bound))
        elif node["class"] == "FUNCTION":
            calls.append(node)
            if "schema" in node:  # As in `name.lower()`.
                name = node["schema"]
                varies = _CLOCK.fullmatch(name.lower()) or _SURROUNDINGS.fullmatch(name.lower())
                references.append(Reference(name, position_in(node), bool(varies) and name.lower() not in bound))
    for call, reason in _refusals(calls, alternatives, in_frame):
        raise expression.mistake(reason, position_in(call))
    comparisons = (found for node, bound in nodes for found in _comparisons(node) if found.name.lower() not in bound)
    return Expression(expression.text, tuple(references), tuple(comparisons))


def clock_refusal(name: str, alternatives: Alternatives = _IN_A_CONFIG) -> str | None:
    """Says what is wrong with a name such as `current_date`, which is a function without brackets."""
    return f"{name} {_VARIES} {alternatives.to_clock}" if _CLOCK.fullmatch(name.lower()) else None
