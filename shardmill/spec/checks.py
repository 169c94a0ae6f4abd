"""The `checks` section of a config."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Any, TypeVar

import pydantic

from shardmill import messages
from shardmill.spec.base import Model, Name, Names, Share, parse_share
from shardmill.spec.features import Features

EVERY = "*"

Limit = TypeVar("Limit")


def _by_name(value: Any) -> Any:
    return value if isinstance(value, dict) else {EVERY: value}


_BY_NAME = pydantic.BeforeValidator(_by_name)


class Overlap(Model):
    by: Annotated[Names, pydantic.Field(min_length=1)]
    share: Share = Fraction(0)


def _check_bounds(bounds: tuple[Fraction, Fraction]) -> tuple[Fraction, Fraction]:
    if bounds[0] > bounds[1]:
        raise ValueError("this is the least share and then the most. Swap them.")
    return bounds


ShareBounds = Annotated[tuple[Share, Share], pydantic.AfterValidator(_check_bounds)]
ClassName = Annotated[
    Name, pydantic.BeforeValidator(lambda name: str(name).lower() if isinstance(name, bool) else str(name))
]


class Checks(Model):
    min_records: Annotated[dict[str, pydantic.NonNegativeInt], _BY_NAME] = pydantic.Field(default_factory=dict)
    """The fewest records, by split. EVERY stands for their sum."""
    max_count_change: (
        Annotated[Fraction, pydantic.PlainValidator(lambda value: parse_share(value, most=None))] | None
    ) = None
    max_missing: Annotated[dict[str, Share], _BY_NAME] = pydantic.Field(default_factory=dict)
    """The largest share of missing values, by feature. EVERY stands for each that is not named."""
    max_drift: Annotated[dict[str, Share], _BY_NAME] = pydantic.Field(default_factory=dict)
    max_overlap: Overlap | None = None
    class_share: dict[str, dict[ClassName, ShareBounds]] = pydantic.Field(default_factory=dict)
    max_new_classes: Annotated[dict[str, pydantic.NonNegativeInt], _BY_NAME] = pydantic.Field(default_factory=dict)
    min_matched: Annotated[dict[str, Share], _BY_NAME] = pydantic.Field(default_factory=dict)
    """The least share of rows that find a match, by look-up."""
    allow_spec_change: bool = False


def check_names(checks: Checks, features: Features) -> None:
    """Checks the features and the classes that the checks name. Raises ValueError."""
    of_classes = {*checks.class_share, *checks.max_new_classes} - {EVERY}
    of_records = of_classes | {*checks.max_drift} - {EVERY}
    of_rows = {*checks.max_missing, *(checks.max_overlap.by if checks.max_overlap else ())} - {EVERY}
    for name in sorted(of_records | of_rows):
        if name not in features:
            raise ValueError(f"{messages.quote(name)} is not a feature. {messages.suggest(name, features)}")
        if name in of_records and not features[name].store:
            raise ValueError(f"{messages.quote(name)} has `store: false`, so the records have nothing to check.")
        if name in of_classes and features[name].counted_names is None:
            raise ValueError(f"{messages.quote(name)} has no classes. Make it a `label`.")
    for name, bounds in checks.class_share.items():
        classes = features[name].counted_names if name in features else None
        if classes is None:
            raise ValueError("`class_share` goes by a feature's name, as in {clicked: {yes: [1%, 20%]}}.")
        if unknown := [item for item in bounds if classes and item not in classes]:
            raise ValueError(
                f"{messages.quote(unknown[0])} is no class of {name!r}. {messages.suggest(unknown[0], classes)}"
            )


def limit_for(name: str, limits: Mapping[str, Limit]) -> Limit | None:
    """Looks up a feature's own limit, or else the one for every feature."""
    return limits.get(name, limits.get(EVERY))
