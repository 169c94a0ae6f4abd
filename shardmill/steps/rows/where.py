"""Drops the rows for which `where` is not true."""

from __future__ import annotations

from shardmill.codec.data import Flags
from shardmill.spec.choosing.dependencies import SPLIT, inputs_of, where_features
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.steps.rows.conditions import judge
from shardmill.steps.rows.splits import Assignment, NamedSplits, assign_splits
from shardmill.validation.files.loading import FileAccess
from shardmill.validation.table import Cells, validate
from shardmill.validation.validated import Validated


def _uses_split(config: Config) -> bool:
    return config.where is not None and SPLIT in inputs_of(config.where, config.features)


def apply_where(part: Validated, assignment: Assignment | None, config: Config) -> None:
    """Drops rows, even those with faults in other features. It rejects the rows that the condition fails on."""
    assert config.where
    splits = assignment.column() if assignment and _uses_split(config) else None
    verdict = judge(config.where, part, config, splits)
    part.findings.reject("`where`", verdict.failure)
    part.findings.drop(verdict.is_false)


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
