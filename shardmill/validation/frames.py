"""The values that each row brings to other rows' frames. They are worked out with the row, so a fault rejects it."""

from __future__ import annotations

import datetime

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.reasons import Reason
from shardmill.spec.choosing.dependencies import frame_inputs, framed, sql_type_of
from shardmill.spec.dates import TIME_UNITS
from shardmill.spec.features import Features
from shardmill.sql.engine import arrow_type
from shardmill.sql.expression import Expression, find_name
from shardmill.validation.expressions import date_column, evaluate_on
from shardmill.validation.findings import Fault
from shardmill.validation.handlers import handler_of
from shardmill.validation.validated import Validated

_NO_TIME = Reason("is missing", "It is the config's `time`, so every row needs one. Drop such rows with `where`.")
_KNOWN_TOO_EARLY = Reason(
    "has a `known_at` that is earlier than the row's time", "To take the later of the two, use greatest(...)."
)


def input_name(expression: Expression) -> str:
    """Names the column that holds an expression's values, as no feature is named."""
    return f"(value of {expression.text})"


def known_name(expression: Expression) -> str:
    return f"(time of {expression.text})"


def _feature_named(expression: Expression, part: Validated) -> str | None:
    return expression.only_name and find_name(expression.only_name, part.features)


def input_column(part: Validated, expression: Expression, rows: pa.Array) -> pa.Array:
    """Gives an input's values in some rows. Those of a plain feature need no SQL, and are not held twice."""
    if name := _feature_named(expression, part):
        values = handler_of(name, part.features[name]).for_sql(part.converted[name].take(rows))
        return values.cast(arrow_type(sql_type_of(expression, part.features)))
    return part.converted[input_name(expression)].take(rows)


def _in_units(times: pa.Array, unit: str | None) -> pa.Array:
    """Counts times in the units of `time`, and rounds down as that does."""
    if unit is None:
        return times.cast(pa.int64())
    times = times if pa.types.is_timestamp(times.type) else times.cast(pa.timestamp("s"))
    ticks, per_second = arrow.numbers(times.view(pa.int64())), TIME_UNITS[times.type.unit]
    factor = max(TIME_UNITS[unit] // per_second, 1)
    most = (2**63 - 1) // factor
    scaled = (ticks // max(per_second // TIME_UNITS[unit], 1)).clip(-most, most) * factor
    return arrow.with_nulls(arrow.number_array(scaled), arrow.flags(times.is_null()))


def _evaluated(name: str, expression: Expression, part: Validated, date: datetime.date) -> pa.Array:
    result = evaluate_on(part, expression, date_column(date, part.size))
    part.findings.reject(name, Fault(result.failed, Reason(f"fails in `{expression.text}`", result.remedy)))
    return result.values


def prepare_for_frames(part: Validated, time: str, frames: Features, date: datetime.date) -> None:
    """Rejects the rows that have no time, and adds the inputs of the features in `frames`."""
    times, findings = part.converted[time], part.findings
    findings.reject(time, Fault(arrow.flags(times.is_null()) | findings.defaulted.get(time, False), _NO_TIME))
    for name, frame in framed(frames).items():
        for expression in frame_inputs(frames[name]):
            if not _feature_named(expression, part) and input_name(expression) not in part.converted:
                part.converted[input_name(expression)] = _evaluated(name, expression, part, date)
        if frame.known and known_name(frame.known) not in part.converted:
            known = _in_units(_evaluated(name, frame.known, part, date), part.features[time].time_unit)
            findings.reject(name, Fault(arrow.flags(pc.less(known, times)), _KNOWN_TOO_EARLY))
            part.converted[known_name(frame.known)] = known
