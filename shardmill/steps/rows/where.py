"""Drops the rows for which `where` is not true."""

from __future__ import annotations

from collections import Counter

import numpy as np

from shardmill.codec.data import Flags
from shardmill.spec.choosing.dependencies import SPLIT, inputs_of, where_features
from shardmill.spec.choosing.sections import conditions_of
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.steps.rows.conditions import judge
from shardmill.steps.rows.splits import Assignment, NamedSplits, assign_splits
from shardmill.validation.files.loading import FileAccess
from shardmill.validation.table import Cells, validate
from shardmill.validation.validated import Validated


def _uses_split(config: Config) -> bool:
    return config.where is not None and SPLIT in inputs_of(config.where, config.features)


def apply_where(part: Validated, assignment: Assignment | None, config: Config) -> Counter[str]:
    """Drops rows, even those with faults in other features, and counts them by the first condition that they fail.

    It rejects the rows that a condition fails on.
    """
    splits, counts = assignment.column() if assignment and _uses_split(config) else None, Counter[str]()
    for name, condition in conditions_of(config.where).items():
        verdict = judge(condition, part, config, splits)
        part.findings.reject(f"`where.{name}`" if name else "`where`", verdict.failure)
        counts[name] = int(np.count_nonzero(verdict.is_false & ~part.findings.dropped))
        part.findings.drop(verdict.is_false)
    return counts


def dropped_before_files(
    cells: Cells, rows: int, features: Features, named: NamedSplits, config: Config
) -> Flags | None:
    """Finds the rows whose files need not be loaded, if `where` can be told without any file."""
    if not config.where or not rows or not any(feature.reads_files for feature in features.values()):
        return None
    names = where_features(config)
    needed = {name: feature for name, feature in features.items() if name in names}
    if any(feature.reads_files for feature in needed.values()):
        return None
    [part] = validate(cells, rows, needed, FileAccess(), config.date)
    apply_where(part, assign_splits(part, named, config) if _uses_split(config) else None, config)
    return part.findings.dropped
