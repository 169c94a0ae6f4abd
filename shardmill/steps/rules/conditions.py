"""The rules that are conditions on one row: `qualify`, and splits that move with the date."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from shardmill.codec.data import Integers
from shardmill.spec.choosing.dependencies import DRAW, defers_splits, draw_features, framed, inputs_of, split_features
from shardmill.spec.config import Config
from shardmill.sql.expression import Expression
from shardmill.steps.rows.conditions import judge
from shardmill.steps.rows.splits import DEFERRED, Assignment, NamedSplits, assign_splits
from shardmill.steps.rows.valid import ValidRows
from shardmill.steps.rules.base import Changes, LocalRule


def condition_inputs(conditions: Iterable[Expression | None], config: Config) -> list[str]:
    names = [name for item in conditions if item for name in inputs_of(item, config.features)]
    return [*names, *(draw_features(config) if DRAW in names else ())]


def unqualified(rows: ValidRows, config: Config) -> dict[str, Integers]:
    """Finds the rows that any `qualify` drops, and rejects those that it fails on."""
    if not config.qualify:
        return {}
    verdict = judge(config.qualify, rows.part, config, Assignment.of(rows.splits, rows.part.size).column())
    rows.part.findings.reject("`qualify`", verdict.failure)
    return {"qualify": np.flatnonzero(verdict.is_false)}


class Qualify(LocalRule):
    """Where there are frames, their rule does this, since it may drop a row that one of them would reject."""

    @property
    def is_needed(self) -> bool:
        return self.config.qualify is not None and not framed(self.config.features)

    @property
    def needs(self) -> Collection[str]:
        return condition_inputs([self.config.qualify], self.config)

    @property
    def drop_reasons(self) -> Sequence[str]:
        return ["qualify"]

    def apply(self, rows: ValidRows, replies: None) -> Changes:
        return Changes(unqualified(rows, self.config))


class SplitByDate(LocalRule):
    """Gives rows the splits that were left open, so that the work on them can serve another day."""

    @property
    def is_needed(self) -> bool:
        return defers_splits(self.config)

    @property
    def needs(self) -> Collection[str]:
        return [*condition_inputs(self.config.split_where.values(), self.config), *split_features(self.config)]

    def apply(self, rows: ValidRows, replies: None) -> Changes:
        if DEFERRED not in rows.splits:  # Their source names their split.
            return Changes()
        assignment = assign_splits(rows.part, NamedSplits(None, None), self.config)
        return Changes(splits=assignment.splits(rows.part.findings.accepted))
