"""The `checks` section of a config."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Any, TypeVar

import pydantic

from shardmill.spec.base import Model, Share, parse_share

EVERY = "*"

Limit = TypeVar("Limit")


def _by_name(value: Any) -> Any:
    return value if isinstance(value, dict) else {EVERY: value}


_BY_NAME = pydantic.BeforeValidator(_by_name)


class Checks(Model):
    min_records: Annotated[dict[str, pydantic.NonNegativeInt], _BY_NAME] = pydantic.Field(default_factory=dict)
    """The fewest records, by split. EVERY stands for their sum."""
    max_count_change: (
        Annotated[Fraction, pydantic.PlainValidator(lambda value: parse_share(value, most=None))] | None
    ) = None
    max_missing: Annotated[dict[str, Share], _BY_NAME] = pydantic.Field(default_factory=dict)
    """The largest share of missing values, by feature. EVERY stands for each that is not named."""
    max_drift: Annotated[dict[str, Share], _BY_NAME] = pydantic.Field(default_factory=dict)
    allow_spec_change: bool = False


def limit_for(name: str, limits: Mapping[str, Limit]) -> Limit | None:
    """Looks up a feature's own limit, or else the one for every feature."""
    return limits.get(name, limits.get(EVERY))
