"""How far a feature differs between two sets of records.

A distance is a share, from 0 to 1: the most that any threshold on a number, or any set of classes,
can tell the two apart. It counts as drift only where two random samples of one population would
rarely be so far apart.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shardmill.statistics.model import Frequent, SplitStatistics

ASPECTS = {"values": "values", "lengths": "lengths", "bytes": "sizes", "heights": "heights", "widths": "widths"}
"""The distributions of a sample, and what to call them."""

NOTABLE = 0.05
_RARELY = 2.5
"""Two samples exceed this many times sqrt(1/n + 1/m) less than once in 100,000 times."""
_RESOLUTION = 0.01


class Drift(NamedTuple):
    distance: float = 0.0
    aspect: str | None = None


def _between_percentiles(a: Sequence[Any], b: Sequence[Any], chance: float) -> float:
    """Takes Kolmogorov and Smirnov's statistic, or 0 where chance could explain it."""
    distance = max(abs(bisect.bisect(a, point, 1) - bisect.bisect(b, point, 1)) for point in {*a, *b}) / 100
    return distance if distance > _RARELY * chance + _RESOLUTION else 0


def _shares(counts: Mapping[str, int], total: int) -> dict[str, float]:
    return {name: count / total for name, count in counts.items()}


def _between_shares(
    a: Mapping[str, float], b: Mapping[str, float], chance: float, unlisted: tuple[float, float] = (0, 0)
) -> float:
    """Takes the total variation. A value that one side does not list may have up to its `unlisted` share."""
    rise = sum(max(share - a.get(name, unlisted[0]), 0) for name, share in b.items())
    fall = sum(max(share - b.get(name, unlisted[1]), 0) for name, share in a.items())
    # Chance moves each of many classes a little, and that adds up.
    spread = sum(math.sqrt(max(a.get(name, 0), b.get(name, 0))) for name in sorted({*a, *b}))
    distance = max(rise, fall)
    return distance if distance > chance * (0.4 * spread + _RARELY) else 0


def _between_frequent(a: Frequent, b: Frequent, chance: float) -> float:
    first, second = (item.top[-1][1] / item.count if item.distinct > len(item.top) else 0 for item in (a, b))
    of_top = _between_shares(_shares(dict(a.top), a.count), _shares(dict(b.top), b.count), chance, (first, second))
    if a.percentiles and b.percentiles:
        return max(of_top, _between_percentiles(a.percentiles, b.percentiles, chance))
    return of_top


def _chance(first: float, second: float) -> float:
    """Gives the scale of the distances between random samples of these two sizes."""
    return math.sqrt(1 / max(first, 1) + 1 / max(second, 1))


def _distances(name: str, before: SplitStatistics, after: SplitStatistics) -> Iterator[Drift]:
    a, b = before.features[name], after.features[name]
    gap = abs(before.share_missing(name) - after.share_missing(name))
    yield Drift(gap if gap > _RARELY * _chance(before.records, after.records) else 0, "missing values")
    # The values of one record go together, so it is records that count as a sample's size.
    present = before.records - a.missing, after.records - b.missing
    gap = abs(a.not_finite / max(a.values, 1) - b.not_finite / max(b.values, 1))
    yield Drift(gap if gap > _RARELY * _chance(*present) else 0, "NaNs and infinities")
    if a.classes is not None and b.classes is not None and a.values and b.values:
        shares = _shares(a.classes, a.values), _shares(b.classes, b.values)
        yield Drift(_between_shares(*shares, _chance(*present)), "classes")
    chance = _chance(*(n * s.sample_records / s.records for n, s in zip(present, (before, after), strict=True)))
    for aspect, label in ASPECTS.items():
        first, second = getattr(a.sampled, aspect), getattr(b.sampled, aspect)
        if first and second:
            yield Drift(_between_percentiles(first.percentiles, second.percentiles, chance), label)
    if a.sampled.frequent and b.sampled.frequent:
        yield Drift(_between_frequent(a.sampled.frequent, b.sampled.frequent, chance), "values")


def drift(name: str, before: SplitStatistics, after: SplitStatistics) -> Drift:
    """Measures a feature's drift, in whichever aspect it is largest. It is zero where chance could explain it."""
    if not before.records or not after.records:
        return Drift()
    largest = max(_distances(name, before, after), key=lambda item: item.distance)
    return Drift(round(largest.distance, 4), largest.aspect) if round(largest.distance, 4) else Drift()
