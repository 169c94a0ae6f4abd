"""Statistics in a few words, for a terminal or a page."""

from __future__ import annotations

from shardmill import messages
from shardmill.spec import features as spec
from shardmill.spec.dates import time_text
from shardmill.statistics.model import Distribution, FeatureStatistics


def share(value: float) -> str:
    """Writes a share as a percentage, and never as 0% or 100% if it is only nearly so."""
    if 0 < value < 0.0005 or 0.9995 <= value < 1:
        return "<0.1%" if value < 0.5 else ">99.9%"
    return f"{value:.0%}" if value in (0, 1) else f"{value:.1%}"


def number(value: float, feature: spec.AnyFeature | None = None) -> str:
    """Writes a number briefly, or as a time if its feature holds times."""
    if feature and feature.time_unit:
        try:
            return time_text(value, feature.time_unit, feature.time_zone)
        except OverflowError:
            pass
    if isinstance(value, int) or 10_000 <= abs(value) < 1e15:
        return f"{round(value):,}"
    return f"{value:.5g}"


def span(low: float, high: float, feature: spec.AnyFeature | None = None) -> str:
    return number(low, feature) if low == high else f"{number(low, feature)} to {number(high, feature)}"


def count_change(before: int | None, after: int | None) -> tuple[str, str, str]:
    """Writes both counts, and their difference."""
    first, second = ("none" if count is None else f"{count:,}" for count in (before, after))
    difference = (after or 0) - (before or 0)
    relative = f" ({difference / before:+.1%})" if before else ""
    return first, second, f"{difference:+,}{relative}" if difference else ""


def _extent(distribution: Distribution) -> str:
    return span(distribution.percentiles[0], distribution.percentiles[-1])


def duration(found: FeatureStatistics, feature: spec.Audio) -> str:
    """Writes the total length of a feature's recordings."""
    seconds = found.values / (feature.rate or 1)
    return f"{seconds / 3600:,.2f} hours" if seconds >= 360 else f"{seconds:.1f} seconds"


def exact_summary(found: FeatureStatistics, feature: spec.AnyFeature) -> str:
    if found.classes is not None and found.values:
        used = sorted((item for item in found.classes.items() if item[1]), key=lambda item: -item[1])
        top = [f"{messages.shorten(name, 24)} {share(count / found.values)}" for name, count in used[:3]]
        if len(used) > 3:
            top.append(f"and {len(used) - 3:,} more")
        return ", ".join(top)
    if feature.vocabulary_options:
        return f"{share(found.share_unknown)} unknown" if found.values else ""
    if isinstance(feature, spec.Tokens):
        return messages.count(found.values, "token")
    if isinstance(feature, spec.Audio):
        return duration(found, feature)
    parts = []
    if found.min is not None and found.max is not None:
        parts.append(span(found.min, found.max, feature))
    if found.not_finite:
        parts.append(f"{found.not_finite:,} not finite")
    return ", ".join(parts)


def sampled_summary(found: FeatureStatistics, feature: spec.AnyFeature) -> str:
    sampled, parts = found.sampled, []
    if isinstance(feature, spec.Tokens):
        parts += [f"median length {sampled.lengths.percentiles[50]:,}"] if sampled.lengths else []
    elif sampled.values and not feature.is_hashed:
        parts.append(f"median {number(sampled.values.percentiles[50], feature)}")
    elif sampled.frequent:
        value, count = sampled.frequent.top[0]
        parts.append(f"{sampled.frequent.distinct:,} distinct")
        if count > 1:
            parts.append(f"{messages.shorten(value, 24)!r} {share(count / sampled.frequent.count)}")
    if sampled.heights and sampled.widths and sampled.bytes:
        parts += [f"height {_extent(sampled.heights)}", f"width {_extent(sampled.widths)}"]
        parts.append(f"about {messages.size(sampled.bytes.mean)}")
    if sampled.seconds:
        parts.append(f"{_extent(sampled.seconds)} s")
    if sampled.lengths:
        parts.append(f"length {_extent(sampled.lengths)}")
    return ", ".join(parts)
