"""Evaluates an expression on Arrow columns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa

from shardmill.bisection import bisect_failures
from shardmill.sql.engine import SqlError, connection, quote_name
from shardmill.sql.expression import Expression
from shardmill.sql.rewriting import rewritten


class Input(NamedTuple):
    values: pa.Array
    sql_type: str
    """What the values are cast to."""


class Result(NamedTuple):
    values: pa.Array
    """It is null where the expression failed."""
    failed: pa.Array | None = None
    error: str = ""
    """What went wrong on one of the rows that failed."""


def _select(text: str, inputs: Mapping[str, Input], size: int) -> pa.Array:
    names = [f"c{index}" for index in range(len(inputs))]  # A table with no columns has no rows.
    table = pa.Table.from_arrays([pa.nulls(size), *(item.values for item in inputs.values())], ["c", *names])
    casts = [f"c{index}::{item.sql_type} AS {quote_name(name)}" for index, (name, item) in enumerate(inputs.items())]
    with connection() as sql:
        sql.register("block", table.__arrow_c_stream__())
        try:
            query = f"SELECT {text} FROM (SELECT {', '.join(casts) or 'c'} FROM block)"
            return sql.sql(query).to_arrow_table().column(0).combine_chunks()
        finally:
            sql.unregister("block")


def _try_each_row(text: str, inputs: Mapping[str, Input], size: int) -> pa.Array:
    """Gives a struct of the result for each row, or null where it fails. TRY does not catch every error."""

    def attempt(start: int, end: int) -> pa.Array:
        rows = {name: item._replace(values=item.values[start:end]) for name, item in inputs.items()}
        return _select(f"TRY(struct_pack(result := (\n{text}\n)))", rows, end - start)

    kind = attempt(0, 0).type
    outcomes = (outcome for _, outcome in bisect_failures(attempt, size, SqlError))
    return pa.concat_arrays([pa.nulls(1, kind) if isinstance(item, Exception) else item for item in outcomes])


def evaluate(expression: Expression, inputs: Mapping[str, Input], size: int, as_written: bool = False) -> Result:
    """Computes an expression for each of `size` rows. One row's failure does not touch the others.

    `as_written` leaves out the corrections of `rewriting`.
    """
    types = tuple((name, item.sql_type) for name, item in inputs.items())
    text = expression.text if as_written else rewritten(expression.text, types, expression.tests_for)
    try:
        return Result(_select(f"(\n{text}\n)", inputs, size))
    except SqlError as error:
        tried = _try_each_row(text, inputs, size)
        return Result(tried.flatten()[0], tried.is_null(), str(error))
