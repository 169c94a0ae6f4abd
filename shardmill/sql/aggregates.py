"""Takes apart the `sql` of a feature with `past` or `future`: its aggregates, and what it makes of their results."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from shardmill import messages
from shardmill.sql.engine import quote_name
from shardmill.sql.expression import Expression, is_aggregate, parse_expression, position_in
from shardmill.sql.tree import Node, parse_tree, spell_tree, walk_tree

_BASIC = {name: name for name in ("count", "sum", "avg", "min", "max", "first", "last", "list")}
_ALIASES = {"count_star": "count", "mean": "avg", "array_agg": "list", "bool_or": "max", "bool_and": "min"}
_OF_THE_LIST = (
    *("median", "quantile", "quantile_cont", "quantile_disc", "mad", "product", "string_agg"),
    *("stddev", "stddev_pop", "stddev_samp", "variance", "var_pop", "var_samp", "skewness", "kurtosis"),
)
"""These are computed from the frame's `list`, so each costs as much as the frame is long."""
_NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|BOOLEAN|(?P<inexact>FLOAT|DOUBLE|DECIMAL\(.*\))")


class Aggregate(NamedTuple):
    function: str
    """One of count, count_distinct, sum, avg, min, max, first, last and list."""
    argument: Expression | None
    filter: Expression | None

    def type_given(self, argument: str) -> str:
        """Gives the SQL type of its result, from that of its argument. Raises ValueError."""
        if self.function in ("sum", "avg"):
            if not (number := _NUMBER.fullmatch(argument)):
                raise ValueError(f"{self.function}() takes numbers, and gets a {argument}. For a time, use epoch().")
            return "DOUBLE" if number["inexact"] or self.function == "avg" else "HUGEINT"
        if argument.endswith("]") and self.function in ("min", "max", "count_distinct"):
            raise ValueError("lists cannot be compared here. Aggregate one of their items, such as NAME[1].")
        return "BIGINT" if self.function.startswith("count") else argument + "[]" * (self.function == "list")


class Aggregation(NamedTuple):
    aggregates: dict[str, Aggregate]
    """By the names that stand for their results in `outer`."""
    outer: Expression
    """Any other name in it is a feature of the row itself."""


def _aggregate_of(call: Node, whole: Expression) -> tuple[Aggregate, str]:
    """Reads one call. It also gives the SQL that takes its place, with {} for the name of its result."""
    name, arguments = call["function_name"].lower(), [item["expression"] for item in call["arguments"]]
    function, replacement = (_BASIC | _ALIASES).get(name), "{}"

    def refuse(message: str) -> ValueError:
        return whole.mistake(message, position_in(call))

    if inner := [item for item in walk_tree(call) if item is not call and is_aggregate(item)]:
        raise whole.mistake("one aggregate cannot be inside another.", position_in(inner[0]))
    if call["order_bys"]["orders"]:
        raise refuse("a frame's rows are always in the order of `time`, oldest first. Remove ORDER BY.")
    if call["distinct"] and name != "count":
        raise refuse("only count() takes DISTINCT here. Use list_sort(list_distinct(list(...))) for the values.")
    if name in _OF_THE_LIST:
        options = "".join(f", {spell_tree(item)}" for item in arguments[1:]).replace("{", "{{").replace("}", "}}")
        function, arguments, replacement = "list", arguments[:1], f"list_aggregate({{}}, '{name}'{options})"
    if function is None:
        raise refuse(
            f"{name}() cannot be used in a frame. {messages.suggest(name, [*_BASIC, *_OF_THE_LIST], limit=30)}"
        )
    if len(arguments) != (name != "count_star"):
        raise refuse(f"{name}() takes one argument here, in its brackets.")
    argument, condition = (
        item and parse_expression(spell_tree(item)) for item in (*(arguments or [None]), call["filter"])
    )
    return Aggregate(function + "_distinct" * call["distinct"], argument, condition), replacement


@functools.cache
def take_apart(whole: Expression) -> Aggregation:
    """Raises ValueError for an aggregate whose result may depend on more than a frame's rows in order.

    >>> aggregates, outer = take_apart(parse_expression("price / avg(price)", in_frame=True))
    >>> [(name, item.function, item.argument.text) for name, item in aggregates.items()], outer.text
    ([('(0)', 'avg', 'price')], '(price / "(0)")')
    """
    tree, aggregates = parse_tree(whole.text), dict[str, Aggregate]()
    for call in filter(is_aggregate, list(walk_tree(tree))):
        name = f"({len(aggregates)})"
        aggregates[name], replacement = _aggregate_of(call, whole)
        call.clear()
        call.update(parse_tree(replacement.format(quote_name(name))))
    if not aggregates:
        raise whole.mistake("with `past` or `future`, this must aggregate other rows, as in last(NAME).", None)
    return Aggregation(aggregates, parse_expression(spell_tree(tree)))
