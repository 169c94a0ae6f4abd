"""Evaluates a config's expressions on validated rows."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import messages
from shardmill.codec import arrow
from shardmill.codec.data import Flags
from shardmill.errors import DataError
from shardmill.spec.choosing.dependencies import BUILT_INS, DATE, inputs_of
from shardmill.sql.evaluation import Input, evaluate
from shardmill.sql.expression import Expression
from shardmill.validation.handlers import handler_of
from shardmill.validation.validated import Validated


class Evaluated(NamedTuple):
    values: pa.Array
    """It is null in the rows below, and where the result is NaN."""
    undefined: Flags
    """The rows that have a fault in a feature that the expression uses."""
    failed: Flags
    remedy: str
    """What to tell the user of the rows that it failed on."""


def date_column(date: datetime.date, size: int) -> dict[str, pa.Array]:
    """Makes the built-in `_date`."""
    days = (date - datetime.date(1970, 1, 1)).days
    return {DATE: arrow.number_array(np.full(size, days, np.int32)).view(pa.date32())}


def _input(name: str, part: Validated, built_ins: Mapping[str, pa.Array], rows: pa.Array | None) -> Input:
    if name not in part.features:
        return Input(built_ins[name] if rows is None else built_ins[name].take(rows), BUILT_INS[name])
    feature, values = part.features[name], part.converted[name]
    assert feature.sql_type, "the config has been checked"
    return Input(handler_of(name, feature).for_sql(values if rows is None else values.take(rows)), feature.sql_type)


def evaluate_on(
    part: Validated,
    expression: Expression,
    built_ins: Mapping[str, pa.Array],
    as_written: bool = False,
    results: Mapping[str, Input] = {},
) -> Evaluated:
    """Evaluates an expression on the rows whose inputs are valid. `results` are those of a frame's aggregates."""
    names = inputs_of(expression, part.features)
    undefined = part.findings.faulty(names)
    defined = np.flatnonzero(~undefined)
    rows = arrow.number_array(defined) if undefined.any() else None
    inputs = {name: _input(name, part, built_ins, rows) for name in names}
    inputs |= {
        name: item if rows is None else item._replace(values=item.values.take(rows)) for name, item in results.items()
    }
    try:
        result = evaluate(expression, inputs, len(defined), as_written)
    except MemoryError:
        raise DataError(
            f"The expression {messages.quote(expression.text)} needs more memory than there is.\n"
            "Make its results smaller, or build with fewer --workers."
        ) from None

    values, failed = result.values, np.zeros(part.size, np.bool_)
    if pa.types.is_floating(values.type):
        values = arrow.with_nulls(values, arrow.flags(pc.is_nan(values)))
    if rows is not None:
        values = values.take(arrow.with_nulls(arrow.number_array(np.cumsum(~undefined) - 1), undefined))
    if result.failed is not None:
        failed[defined] = arrow.flags(result.failed)
    remedy = (
        f"DuckDB says: {messages.printable(messages.shorten(result.error, 300))}\n"
        "To get a missing value in place of an error, use TRY_CAST or TRY(...)."
    )
    return Evaluated(values, undefined, failed, remedy)
