"""Evaluates `where` and the conditions of `split_where`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.data import Flags
from shardmill.reasons import Reason
from shardmill.spec.choosing.dependencies import DRAW, SPLIT, draw_features, inputs_of
from shardmill.spec.config import Config
from shardmill.sql.expression import Expression
from shardmill.steps import hashing
from shardmill.validation.expressions import date_column, evaluate_on
from shardmill.validation.findings import Fault
from shardmill.validation.validated import Validated


class Verdict(NamedTuple):
    """What a condition says of each row. A row that is neither true nor false has a fault, and so is a reject."""

    is_true: Flags
    is_false: Flags
    """It includes the rows for which the condition is NULL."""
    failure: Fault


def _draw(part: Validated, config: Config) -> pa.Array:
    """Makes `_draw`. It is null where a feature that it hashes has a fault."""
    names = draw_features(config)
    fractions = (hashing.hash_features(part, names, hashing.DRAW_SEED) >> np.uint64(11)) / 2**53
    return arrow.with_nulls(arrow.number_array(fractions), part.findings.faulty(names))


def judge(condition: Expression, part: Validated, config: Config, splits: pa.Array | None = None) -> Verdict:
    """Evaluates a condition. `splits` names each row's split, where the condition uses `_split`."""
    names = inputs_of(condition, part.features)
    built_ins = date_column(config.date, part.size)
    if DRAW in names:
        built_ins[DRAW] = _draw(part, config)
    if splits is not None:
        built_ins[SPLIT] = splits
    result = evaluate_on(part, condition.as_filter(), built_ins)
    is_true, undecided = arrow.flags(result.values), result.undefined | result.failed
    # Where a fault kept `_draw` or `_split` from being worked out, only a plain false decides, and NULL does not.
    unknown = np.logical_or.reduce([arrow.flags(column.is_null()) for column in built_ins.values()])
    if unknown.any():
        undecided |= unknown & ~arrow.flags(evaluate_on(part, condition.as_filter(negated=True), built_ins).values)
    return Verdict(is_true, ~is_true & ~undecided, Fault(result.failed, Reason("fails on this row", result.remedy)))
