"""statistics.json. docs/contributing/format.md defines it."""

from __future__ import annotations

import pydantic

Number = int | float


class _Entry(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(defer_build=True)


class Histogram(_Entry):
    edges: list[float]
    """There is one more than there are counts. A bin holds its lower edge, and the last holds both."""
    counts: list[int]


class Distribution(_Entry):
    """A summary of the finite numbers in a sample."""

    count: int
    mean: float
    std: float
    percentiles: list[Number]
    """For p from 0 to 100, the least value that at least p% of them do not exceed."""
    histogram: Histogram


class Frequent(_Entry):
    """The commonest values in a sample."""

    count: int
    """All the values. With a vocabulary, the other fields leave out the unknown ones."""
    distinct: int
    top: list[tuple[str, int]]
    """The commonest values as text, with their counts."""
    percentiles: list[str] | None = None
    """The percentiles of strings in their order, where there are more than `top` can list."""


class Sampled(_Entry):
    """What was found in a split's sample, and is only an estimate of the whole."""

    values: Distribution | None = None
    frequent: Frequent | None = None
    lengths: Distribution | None = None
    """The number of values or boxes in a record, where that varies."""
    bytes: Distribution | None = None
    heights: Distribution | None = None
    widths: Distribution | None = None
    seconds: Distribution | None = None
    positions: list[list[Number]] | None = None
    """Evenly spaced quantiles of each position in a vector of fixed shape."""


class FeatureStatistics(_Entry):
    """What one feature holds in one split. All but `sampled` is exact."""

    missing: int
    """Records that leave it out."""
    defaulted: int = 0
    """Records that hold its `default` in place of a missing value."""
    defaulted_at: list[int] | None = None
    """For each position in a vector of fixed shape, the other records that hold its `default` there."""
    values: int
    unknown: int | None = None
    """The values that are not in its vocabulary."""
    not_finite: int = 0
    min: Number | None = None
    max: Number | None = None
    classes: dict[str, int] | None = None
    sampled: Sampled = pydantic.Field(default_factory=Sampled)

    @property
    def unfilled(self) -> int:
        """The rows that had no value in their source: of a vector, at its emptiest position."""
        return self.missing + self.defaulted + max(self.defaulted_at or [0])

    @property
    def share_unknown(self) -> float:
        """The share of its values that are not in its vocabulary."""
        return (self.unknown or 0) / max(self.values, 1)


class SplitStatistics(_Entry):
    records: int
    sample_records: int
    features: dict[str, FeatureStatistics]

    def share_missing(self, name: str) -> float:
        """Gives the share of rows that had no value in their source."""
        return self.features[name].unfilled / max(self.records, 1)


class Statistics(_Entry):
    splits: dict[str, SplitStatistics]

    def to_json(self) -> str:
        return self.model_dump_json(exclude_none=True) + "\n"
