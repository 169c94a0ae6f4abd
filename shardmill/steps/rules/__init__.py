"""The decisions that need all of the rows. `base.py` has their interface."""

from __future__ import annotations

from shardmill.spec.choosing.dependencies import expressions_of, inputs_of, with_inputs
from shardmill.spec.config import Config
from shardmill.spec.features import tokenized
from shardmill.steps.rules.base import RowRule, Rule
from shardmill.steps.rules.conditions import Qualify, SplitByDate
from shardmill.steps.rules.duplicates import DropDuplicates, FindSuspects
from shardmill.steps.rules.exclusion import Exclude
from shardmill.steps.rules.frames import FillFrames
from shardmill.steps.rules.groups import GroupRows
from shardmill.steps.rules.keys import CheckKeys
from shardmill.steps.rules.last_rows import SplitLastRows
from shardmill.steps.rules.near import DropNearDuplicates
from shardmill.steps.rules.overlap import CountOverlap
from shardmill.steps.rules.rare import DropRare
from shardmill.steps.rules.strata import Stratify

ROW_RULES: tuple[type[RowRule], ...] = (
    SplitByDate,
    Exclude,
    FindSuspects,
    DropDuplicates,
    DropNearDuplicates,
    DropRare,
    Stratify,
    SplitLastRows,
    FillFrames,
    Qualify,
    GroupRows,
)
"""In the order in which they run."""
CHECKS: tuple[type[Rule], ...] = (CheckKeys, CountOverlap)


def row_rules(config: Config) -> list[RowRule]:
    return [rule for kind in ROW_RULES for rule in kind.all_for(config)]


def checked_features(config: Config) -> list[str]:
    """Lists the features that the checks compare between rows, with those that they are computed from."""
    return sorted(with_inputs([name for kind in CHECKS for name in kind(config).needs], config.features))


def compared_features(config: Config) -> set[str]:
    """Lists the features whose values an expression, a rule or a check looks at, and does not only store."""
    names = {name for item in expressions_of(config) for name in inputs_of(item, config.features)}
    return names.union(
        config.split_by,
        checked_features(config),
        *(with_inputs(rule.needs, config.features) for rule in row_rules(config)),
    )


def drop_reasons(config: Config) -> list[str]:
    """Lists the reasons for which a config may drop a row."""
    drops_long = any(feature.too_long == "drop" for feature in tokenized(config.features).values())
    reasons = [
        config.where and "where",
        *(item for rule in row_rules(config) for item in rule.drop_reasons),
        drops_long and "too_long",
    ]
    return list(dict.fromkeys(reason for reason in reasons if isinstance(reason, str)))
