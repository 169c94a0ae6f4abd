"""Evaluates `where` and the conditions of `split_where`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.codec.data import Flags
from shardmill.reasons import Reason
from shardmill.spec.config import Config
from shardmill.spec.dependencies import DRAW, SPLIT, draw_features, inputs_of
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
    result = evaluate_on(part, condition, built_ins)
    is_true, is_null = arrow.flags(result.values), arrow.flags(result.values.is_null())
    # A NULL that may have come from a `_draw` or a `_split` that could not be worked out decides nothing.
    undecided = result.undefined | result.failed
    for column in built_ins.values():
        undecided |= is_null & arrow.flags(pc.is_null(column))
    return Verdict(is_true, ~is_true & ~undecided, Fault(result.failed, Reason("fails on this row", result.remedy)))
