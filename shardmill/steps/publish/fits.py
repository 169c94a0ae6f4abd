"""Refuses fitted values that would store every value of a feature as the same id."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from shardmill.errors import DataError
from shardmill.spec.config import Config
from shardmill.spec.features import AnyFeature
from shardmill.statistics.totals import Totals
from shardmill.steps.fit.memory import REFIT, Memory
from shardmill.steps.publish.describe import Outcome


def _full_vocabularies(outcome: Outcome, config: Config, memory: Memory) -> Iterator[tuple[str, Totals]]:
    """Yields each remembered vocabulary that has no room left, with its feature's totals in the split `fit_on`."""
    for name, feature in memory.features.items():
        options, found = feature.vocabulary_options, outcome.totals.get((config.fit_on, name))
        if (
            options
            and found
            and not feature.leader
            and not config.fit_from
            and (feature.id_count or 0) - 1 == options.max_size
        ):
            yield name, found


def _has_one_bucket(name: str, feature: AnyFeature, outcome: Outcome) -> bool:
    """Tells whether every quantile is one value, so that it and all the greater ones share the only bucket in use."""
    [boundaries, *_] = feature.fitted_values.boundaries or [()]
    if len(set(boundaries)) != 1:
        return False
    found = functools.reduce(Totals.plus, (item for key, item in outcome.totals.items() if key[1] == name), Totals())
    return found.min == len(boundaries) and found.unbucketed_max > boundaries[0]


def require_useful_fits(outcome: Outcome, config: Config, memory: Memory) -> None:
    """Raises DataError."""
    for name, feature in memory.features.items():
        if (
            feature.vocabulary_options
            and not feature.leader
            and not feature.id_count
            and config.fit_on not in outcome.layout.splits
        ):
            raise DataError(
                f"The split {config.fit_on!r} has no records to fit the vocabulary of {name!r} on.\n"
                "Set `fit_on` to a split that has some."
            )
    for name, found in _full_vocabularies(outcome, config, memory):
        if found.unknown == found.values > 0:
            raise DataError(
                f"The vocabulary of {name!r} is full, and has none of the values in split {config.fit_on}, so all "
                f"would be stored as 0.\nRaise its `max_size`, or {REFIT}"
            )
    for name, feature in outcome.features.items():
        if _has_one_bucket(name, feature, outcome):
            raise DataError(
                f"Every value of {name!r} would be in one bucket, since nearly all were the same when its `buckets` "
                f"were fitted.\nList the boundaries, as in `buckets: [1, 10]`. If they now vary more, {REFIT}"
            )


def fit_warnings(outcome: Outcome, config: Config, memory: Memory) -> Iterator[str]:
    for name, found in _full_vocabularies(outcome, config, memory):
        if 2 * found.unknown > found.values:
            yield (
                f"The vocabulary of {name!r} is full, and {found.unknown / found.values:.0%} of the values in split "
                f"{config.fit_on} are not in it. Raise its `max_size`, or pass --refit."
            )
