"""The features of a dataset that has a record for each group of rows."""

from __future__ import annotations

from shardmill.spec.choosing.sections import Grouping
from shardmill.spec.features import Features
from shardmill.spec.features.numbers import Int64

CONTEXT_ROWS = "context_rows"
"""It counts the rows at the start of a record that belong to earlier splits."""


def listed_features(features: Features, group: Grouping) -> list[str]:
    """Names the features that a record has a list of."""
    return [name for name, feature in features.items() if feature.store and name not in group.by]


def as_grouped(features: Features, group: Grouping) -> Features:
    """Describes the records, given the features of the rows."""
    lists = {
        name: features[name].model_copy(update={"shape": (None, *features[name].dimensions)})
        for name in listed_features(features, group)
    }
    return features | lists | {CONTEXT_ROWS: Int64(type="int64", min=0)}
