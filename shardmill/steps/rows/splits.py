"""Gives each row its split."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.data import Flags, Integers
from shardmill.errors import ConfigError
from shardmill.reasons import Reason
from shardmill.sources import SPLIT_FROM
from shardmill.spec.choosing.dependencies import split_features
from shardmill.spec.config import Config
from shardmill.spec.features import String
from shardmill.steps import hashing
from shardmill.steps.rows.conditions import judge
from shardmill.validation import text
from shardmill.validation.findings import Fault
from shardmill.validation.validated import Validated
from shardmill.validation.vectors import items_of

Splits = dict[str, Integers]
"""The rows of each split, in rising order."""

TRAIN = "train"
UNPLACED = "(unplaced)"
"""Stands for the split of a row that `stratify` or `split_last` has yet to place. No real split has this name."""
DEFERRED = "(deferred)"
"""Stands for a split that depends on `_date`, in rows that may be reused on another day."""

_MOST_SPLITS = 100
_UNKNOWN = -1


def check_split_count(count: int) -> None:
    if count > _MOST_SPLITS:
        raise ConfigError(f"There are over {_MOST_SPLITS} splits. Check that `split_from` names the right column.")


class NamedSplits(NamedTuple):
    """What a block's source says of its rows' splits."""

    of_source: str | None
    column: pa.Array | None
    """The column that `split_from` names."""


@dataclass
class Assignment:
    """Each row's split. A row has none if what decides it has a fault."""

    names: list[str]
    codes: Integers
    """An index into the names for each row, or -1."""

    @classmethod
    def to(cls, name: str, size: int) -> Assignment:
        return cls([name], np.zeros(size, np.int64))

    @classmethod
    def of(cls, splits: Splits, size: int) -> Assignment:
        codes = np.full(size, _UNKNOWN)
        for code, members in enumerate(splits.values()):
            codes[members] = code
        return cls(list(splits), codes)

    def assign(self, rows: Flags, names: list[str], codes: Integers | int = 0) -> None:
        self.codes = np.where(rows, codes + len(self.names), self.codes)
        self.names = [*self.names, *names]

    def column(self) -> pa.Array:
        """Makes the built-in `_split`."""
        return pa.array(self.names, pa.string()).take(arrow.with_nulls(arrow.number_array(self.codes), self.codes < 0))

    def splits(self, accepted: Flags) -> Splits:
        """Lists the accepted rows of each split that has any."""
        if len(self.names) == 1:
            return {self.names[0]: np.flatnonzero(accepted)} if accepted.any() else {}
        codes: dict[str, list[int]] = {}
        for code in np.flatnonzero(np.bincount(self.codes[accepted])).tolist():
            codes.setdefault(self.names[code], []).append(code)
        check_split_count(len(codes))
        return {name: np.flatnonzero(accepted & np.isin(self.codes, own)) for name, own in codes.items()}


def _by_hash(assignment: Assignment, rows: Flags, part: Validated, config: Config) -> None:
    names = split_features(config)
    hashes = hashing.hash_features(part, names, hashing.SPLIT_SEED)
    *ends, total = itertools.accumulate(config.shares.values())
    which = np.searchsorted(np.array([math.floor(end / total * 2**64) for end in ends], np.uint64), hashes, "right")
    assignment.assign(rows & ~part.findings.faulty(names), list(config.shares), which)


def _by_name(assignment: Assignment, rows: Flags, part: Validated, column: pa.Array) -> None:
    """Takes each row's split from a column, and rejects the rows that name none."""
    names = text.trim(text.from_any(items_of([column], String(type="string")).values))
    is_name = text.matches(names, r"\A\w{1,99}\z")
    part.findings.reject(SPLIT_FROM, Fault(rows & text.is_empty(names), Reason("is empty")))
    part.findings.reject(SPLIT_FROM, Fault(rows & ~is_name, Reason("is not letters, digits and _ alone")))
    encoded = text.as_string(arrow.with_nulls(names, ~is_name)).dictionary_encode()
    assignment.assign(rows & is_name, encoded.dictionary.to_pylist(), arrow.numbers(encoded.indices))


def assign_splits(part: Validated, named: NamedSplits, config: Config) -> Assignment:
    """Decides by the source's `split`, then by `split_where`, and then by `split_from` or the shares."""
    if named.of_source:
        return Assignment.to(named.of_source, part.size)
    assignment, rest = Assignment([], np.full(part.size, _UNKNOWN)), np.ones(part.size, np.bool_)
    for name, condition in config.split_where.items():
        verdict = judge(condition, part, config)
        part.findings.reject(f"`split_where.{name}`", verdict.failure._replace(where=verdict.failure.where & rest))
        assignment.assign(rest & verdict.is_true, [name])
        rest &= verdict.is_false
    if named.column is not None:
        _by_name(assignment, rest, part, named.column.slice(part.start, part.size))
    elif config.stratify or config.split_last:
        assignment.assign(rest, [UNPLACED])
    elif len(config.shares) > 1:
        _by_hash(assignment, rest, part, config)
    else:
        assignment.assign(rest, list(config.shares))
    return assignment
