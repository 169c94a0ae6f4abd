"""The options of a vocabulary, and the values that a build fits."""

from __future__ import annotations

from typing import Annotated, Any

import pydantic

from shardmill.spec.base import Model, parse_switch


class VocabularyOptions(Model):
    min_count: pydantic.PositiveInt = 1
    max_size: pydantic.PositiveInt | None = None
    """It does not count the id 0."""


def _parse_vocabulary(value: Any) -> Any:
    return parse_switch(value, "{min_count: 5, max_size: 100000}")


VocabularyOption = Annotated[VocabularyOptions | None, pydantic.BeforeValidator(_parse_vocabulary)]
Checksum = Annotated[str, pydantic.Field(pattern=r"^[0-9a-f]{32}$")]


class Fitted(Model):
    """What was fitted for one feature. The tuples have an item for each position of a vector."""

    checksum: Checksum | None = None
    """The XXH3-128 of the vocabulary's file."""
    origin: Checksum | None = None
    """The checksum that the vocabulary had when it was first fitted. Appending keeps it."""
    fill: tuple[float, ...] | None = None
    center: tuple[float, ...] | None = None
    spread: tuple[float, ...] | None = None
    """A scaled value is (value - center) / spread, or 0 where the spread is 0."""
    boundaries: tuple[tuple[float, ...], ...] | None = None

    def with_usable_spread(self) -> Fitted:
        """Gives each position that was constant the spread 1, so that its other values are not all scaled to 0."""
        return self.model_copy(update={"spread": self.spread and tuple(item or 1.0 for item in self.spread)})
