"""Validates rows and holds them, where something must be decided from all of them before any is encoded."""

from __future__ import annotations

from collections.abc import Iterator

from shardmill.spec.choosing.dependencies import compared_features
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.steps.choose.rows import HeldRows
from shardmill.steps.encode.validator import BlockReport, BlockValidator
from shardmill.steps.fit.fitting import Fitters, accumulate_rejected
from shardmill.steps.read.elements import Element
from shardmill.steps.stash import Stash
from shardmill.validation.fitted.index import as_dictionary


def _only_counted(config: Config) -> list[str]:
    """Names the single strings that, once held, are only counted and turned into ids, and never compared or hashed."""
    compared = compared_features(config)
    return [
        name
        for name, feature in config.features.items()
        if feature.vocabulary_options and feature.holds_strings and not feature.dimensions and name not in compared
    ]


def hold_rows(
    element: Element, features: Features, fitters: Fitters, validator: BlockValidator, stash: Stash
) -> Iterator[HeldRows | BlockReport]:
    """Yields the parts of a block that `where` has left, and then the block's report."""
    for item in validator.validate(element, features):
        if isinstance(item, BlockReport):
            yield item
        else:
            converted = item.rows.part.converted
            for name in _only_counted(validator.config):  # They are then smaller, and each value is hashed less often.
                converted[name] = as_dictionary(converted[name])
            yield HeldRows.of(item.rows, accumulate_rejected(item.rows.part, item.cells, fitters), stash)
