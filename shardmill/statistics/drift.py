"""How far a feature differs between two sets of records.

A distance is a share, from 0 to 1: the most that any threshold on a number, or any set of classes,
can tell the two apart. It counts as drift only where two random samples of one population would
rarely be so far apart.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shardmill.spec.features import AnyFeature
from shardmill.statistics.model import FeatureStatistics, Frequent, SplitStatistics
from shardmill.statistics.unfitting import Measured, in_common_terms

ASPECTS = {
    "values": "values",
    "lengths": "lengths",
    "bytes": "sizes",
    "heights": "heights",
    "widths": "widths",
    "seconds": "durations",
}
"""The distributions of a sample, and what to call them."""

UNKNOWN_VALUES = "unknown values"

NOTABLE = 0.05
_RARELY = 2.5
"""Two samples exceed this many times sqrt(1/n + 1/m) less than once in 100,000 times."""
_ONCE_IN = 100_000


class Drift(NamedTuple):
    distance: float = 0.0
    aspect: str | None = None


class _Sizes(NamedTuple):
    """The sizes of the two samples."""

    first: float
    second: float

    @property
    def chance(self) -> float:
        """The scale of the distances between random samples of these sizes."""
        return math.sqrt(1 / max(self.first, 1) + 1 / max(self.second, 1))

    def differ(self, first: float, second: float, tries: int = 1) -> bool:
        """Tells whether chance cannot explain two shares of one thing, if it is one of so many that are tried.

        This is the G-test. Unlike a bound on the gap alone, it knows that a small share varies little.
        """
        if first == second or not self.first or not self.second:
            return False
        pooled = (first * self.first + second * self.second) / (self.first + self.second)
        evidence = self.first * _divergence(first, pooled) + self.second * _divergence(second, pooled)
        return evidence > math.log(2 * tries * _ONCE_IN)


def _divergence(share: float, expected: float) -> float:
    """Takes Kullback and Leibler's divergence between two coins."""
    pairs = ((share, expected), (1 - share, 1 - expected))
    return sum(found * math.log(found / usual) for found, usual in pairs if found > 0 and usual > 0)


def _between_single_shares(first: float, second: float, sizes: _Sizes, tries: int = 1) -> float:
    gap = abs(first - second)
    return gap if sizes.differ(first, second, tries) else 0


def _between_quantiles(a: Sequence[Any], b: Sequence[Any], sizes: _Sizes, tries: int = 1) -> float:
    """Takes Kolmogorov and Smirnov's statistic, or 0 where chance could explain it."""
    steps = len(a) - 1
    ranks = {tuple(sorted([bisect.bisect(a, point, 1) - 1, bisect.bisect(b, point, 1) - 1])) for point in {*a, *b}}
    distance = max(high - low for low, high in ranks) / steps
    if tries == 1 and distance > _RARELY * sizes.chance + 1 / steps:
        return distance
    # The true share at a rank may be up to one step higher. Either sample may be the one with the lower share.
    swapped = _Sizes(sizes.second, sizes.first)
    for low, high in sorted(ranks, key=lambda pair: pair[0] - pair[1]):
        shares = (low + 1) / steps, high / steps
        if high > low + 1 and sizes.differ(*shares, tries * steps) and swapped.differ(*shares, tries * steps):
            return (high - low) / steps
    return 0


def _shares(counts: Mapping[str, int], total: int) -> dict[str, float]:
    return {name: count / total for name, count in counts.items()}


def _between_shares(
    a: Mapping[str, float], b: Mapping[str, float], sizes: _Sizes, unlisted: tuple[float, float] = (0, 0)
) -> float:
    """Takes the total variation: of all values if chance cannot explain that, or else of those that stand out.

    A value that one side does not list may have up to its `unlisted` share.
    """
    rises = [(a.get(name, unlisted[0]), share) for name, share in b.items() if share > a.get(name, unlisted[0])]
    falls = [(share, b.get(name, unlisted[1])) for name, share in a.items() if share > b.get(name, unlisted[1])]
    distance = max(sum(abs(first - second) for first, second in pairs) for pairs in (rises, falls))
    # Chance moves each of many classes a little, and that adds up.
    names = sorted({*a, *b})
    spread = sum(math.sqrt(max(a.get(name, 0), b.get(name, 0))) for name in names)
    if distance > sizes.chance * (0.4 * spread + _RARELY):
        return distance
    return max(sum(_between_single_shares(*pair, sizes, len(names)) for pair in pairs) for pairs in (rises, falls))


def _unlisted_share(frequent: Frequent, unknown: float) -> float:
    """Estimates the largest share of a value that is not among the commonest. It may be one of the unknown."""
    least = frequent.top[-1][1] / frequent.count
    return least if frequent.distinct > len(frequent.top) else min(least, unknown)


def _between_frequent(a: Frequent, b: Frequent, sizes: _Sizes, unknown: tuple[float, float]) -> float:
    unlisted = _unlisted_share(a, unknown[0]), _unlisted_share(b, unknown[1])
    of_top = _between_shares(_shares(dict(a.top), a.count), _shares(dict(b.top), b.count), sizes, unlisted)
    if a.percentiles and b.percentiles:
        # The percentiles are of the known values. The unknown ones may lie anywhere, and so may close the gap.
        of_known, hidden = _between_quantiles(a.percentiles, b.percentiles, sizes), max(unknown)
        return max(of_top, of_known * (1 - hidden) - hidden)
    return of_top


def _exact_distances(a: FeatureStatistics, b: FeatureStatistics, records: _Sizes, present: _Sizes) -> Iterator[Drift]:
    shares = (a.missing + a.defaulted) / records.first, (b.missing + b.defaulted) / records.second
    yield Drift(_between_single_shares(*shares, records), "missing values")
    shares = a.not_finite / max(a.values, 1), b.not_finite / max(b.values, 1)
    yield Drift(_between_single_shares(*shares, present), "NaNs and infinities")
    if a.values and b.values:
        yield Drift(_between_single_shares(a.share_unknown, b.share_unknown, present), UNKNOWN_VALUES)
    if a.classes is not None and b.classes is not None and a.values and b.values:
        yield Drift(_between_shares(_shares(a.classes, a.values), _shares(b.classes, b.values), present), "classes")


def _sampled_distances(before: FeatureStatistics, after: FeatureStatistics, sizes: _Sizes) -> Iterator[Drift]:
    a, b = before.sampled, after.sampled
    for aspect, label in ASPECTS.items():
        first, second = getattr(a, aspect), getattr(b, aspect)
        if first and second:
            yield Drift(_between_quantiles(first.percentiles, second.percentiles, sizes), label)
    if a.frequent and b.frequent:
        unknown = before.share_unknown, after.share_unknown
        yield Drift(_between_frequent(a.frequent, b.frequent, sizes, unknown), "values")
    if a.positions and b.positions and len(a.positions) == len(b.positions):
        for position, (first, second) in enumerate(zip(a.positions, b.positions, strict=True)):
            yield Drift(_between_quantiles(first, second, sizes, len(a.positions)), f"values at position {position}")


def _distances(
    a: FeatureStatistics, b: FeatureStatistics, before: SplitStatistics, after: SplitStatistics
) -> Iterator[Drift]:
    records = _Sizes(before.records, after.records)
    # The values of one record go together, so it is records that count as a sample's size.
    present = _Sizes(before.records - a.missing, after.records - b.missing)
    sampled = _Sizes(
        present.first * before.sample_records / before.records, present.second * after.sample_records / after.records
    )
    yield from _exact_distances(a, b, records, present)
    yield from _sampled_distances(a, b, sampled)
    if a.sampled.positions or not b.sampled.positions:  # Otherwise an older release did not count by position.
        counts = list(itertools.zip_longest(a.defaulted_at or (), b.defaulted_at or (), fillvalue=0))
        for position, (first, second) in enumerate(counts):
            distance = _between_single_shares(first / before.records, second / after.records, records, len(counts))
            yield Drift(distance, f"missing values at position {position}")


def drift(name: str, before: SplitStatistics, after: SplitStatistics, old: AnyFeature, new: AnyFeature) -> Drift:
    """Measures a feature's drift, in whichever aspect it is largest. It is zero where chance could explain it.

    `old` and `new` are the feature as each side stored it. Where their fits differ, those are undone first.
    """
    if not before.records or not after.records:
        return Drift()
    a, b = in_common_terms(Measured.of(name, old, before), Measured.of(name, new, after))
    largest = max(_distances(a, b, before, after), key=lambda item: item.distance)
    return Drift(round(largest.distance, 4), largest.aspect) if round(largest.distance, 4) else Drift()
