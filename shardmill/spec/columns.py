"""Which source columns each feature reads."""

from __future__ import annotations

import re
from collections.abc import Sequence

from shardmill import messages
from shardmill.errors import ConfigError
from shardmill.spec.features import Features, ValueFeature, image_dimension

_NUMBERED_RANGE = re.compile(r"(.*?)(\d{1,6})\.\.\1(\d{1,6})")


def _expand_range(column: str, available: Sequence[str]) -> list[str]:
    """`p0..p783` counts, whatever the header's order. Any other range follows the header."""
    if match := _NUMBERED_RANGE.fullmatch(column):
        prefix, first, last = match.groups()
        if int(first) <= int(last):
            return [f"{prefix}{number:0{len(first)}}" for number in range(int(first), int(last) + 1)]
    first, dots, last = column.partition("..")
    if dots and first in available and last in available[available.index(first) :]:
        return list(available[available.index(first) : available.index(last) + 1])
    return [column]


def resolve_columns(features: Features, available: Sequence[str], place: str) -> dict[str, list[str]]:
    """Each feature's columns among those of one source. Constants and image dimensions have none."""
    known = set(available)
    resolved = {}
    for name, feature in features.items():
        if (isinstance(feature, ValueFeature) and feature.value is not None) or image_dimension(feature, features):
            continue
        written = feature.column if isinstance(feature.column, tuple) else [feature.column or name]
        columns = [c for item in written for c in ([item] if item in known else _expand_range(item, available))]
        for column in columns:
            if column not in known:
                raise ConfigError(
                    f"{place} has no column {messages.quote(column)}, which feature {name!r} needs. "
                    f"{messages.suggest(column, available)}\nSet the feature's `column` to the right name."
                )
        if len(columns) > 1:
            fits = isinstance(feature, ValueFeature) and (
                len(columns) % feature.stride == 0 if feature.is_variable else len(columns) == feature.stride
            )
            if not fits:
                raise ConfigError(
                    f"Feature {name!r} stacks {len(columns)} columns of {place}, which do not fit its shape.\n"
                    f"Set `shape: [{len(columns)}]`, or another shape of that size."
                )
        resolved[name] = columns
    return resolved
