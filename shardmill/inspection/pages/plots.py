"""Plots of several series side by side. Each shows shares, so that a small series can be seen beside a large one."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from shardmill import messages
from shardmill.codec.data import Array
from shardmill.inspection import wording
from shardmill.inspection.pages.markup import Content, Markup, tag
from shardmill.spec.features import AnyFeature
from shardmill.statistics.model import Distribution
from shardmill.statistics.sample import bin_edges

COLOURS = 6

_HEIGHT = 100


def key(series: int, name: str) -> Content:
    """Labels a series with its colour."""
    return [tag(f"span.key.s{series % COLOURS}"), name]


def columns(title: str, series: Mapping[int, Array], labels: Sequence[str], ends: Sequence[str]) -> Markup:
    """Draws the shares of each series as columns, side by side."""
    tallest, width, marks = max(shares.max() for shares in series.values()), round(0.86 / len(series), 2), []
    for place, (index, shares) in enumerate(series.items()):
        for column in np.flatnonzero(shares).tolist():
            height, left = max(round(shares[column] / tallest * _HEIGHT), 1), round(column + 0.07 + place * width, 2)
            label = tag("title", f"{labels[column]}: {wording.share(shares[column])}")
            marks.append(tag(f"rect.s{index % COLOURS}", label, x=left, y=_HEIGHT - height, width=width, height=height))
    box = f"0 0 {len(labels)} {_HEIGHT}"
    plot = tag("svg", marks, viewBox=box, preserveAspectRatio="none", role="img", aria_label=title)
    return tag("figure", tag("figcaption", title), plot, tag("div.axis", (tag("span", end) for end in ends)))


def _core(series: Mapping[int, Distribution]) -> tuple[float, float, bool]:
    """Chooses the range to draw. Also says whether it leaves out tails that would squeeze the rest into one bin."""
    low = min(item.percentiles[0] for item in series.values())
    near_low = min(item.percentiles[1] for item in series.values())
    near_high = max(item.percentiles[99] for item in series.values())
    high = max(item.percentiles[100] for item in series.values())
    is_trimmed = 0 < near_high / 2 - near_low / 2 < (high / 2 - low / 2) / 2.5
    return (near_low, near_high, True) if is_trimmed else (low, high, False)


def histogram(title: str, series: Mapping[int, Distribution], feature: AnyFeature | None = None) -> Markup:
    """Draws distributions over the same bins, which are estimated from percentiles if theirs will not do."""
    low, high, is_trimmed = _core(series)
    edges, whole = next(iter(series.values())).histogram.edges, isinstance(low, int) and isinstance(high, int)
    if not is_trimmed and all(item.histogram.edges == edges for item in series.values()):
        shares = {index: np.array(item.histogram.counts) / item.count for index, item in series.items()}
    else:
        edges = bin_edges(low, high, whole)
        bounds = [edges[0], *edges[1:-1], np.nextafter(edges[-1], np.inf)]
        ranks = {
            index: np.searchsorted(np.array(item.percentiles[1:], float), bounds) for index, item in series.items()
        }
        shares = {index: np.diff(rank) / 100 for index, rank in ranks.items()}
    spans = [(round(a + 0.5), round(b - 0.5)) if whole else (a, b) for a, b in itertools.pairwise(edges)]
    return columns(
        f"{title}, without the outer 1% on each side" if is_trimmed else title,
        shares,
        [wording.span(start, end, feature) for start, end in spans],
        [wording.number(end, feature) for end in (low, high)],
    )


def bars(title: str, series: Mapping[int, Mapping[str, float]], most: int) -> Markup:
    """Draws bars for the names with the largest shares in any series."""
    peaks: dict[str, float] = {}
    for shares in series.values():
        peaks |= {name: max(share, peaks.get(name, 0)) for name, share in shares.items()}
    names = sorted(peaks, key=lambda name: -peaks[name])[:most]
    longest, rows = max(peaks.values(), default=0) or 1, []
    for name in names:
        here = {index: shares.get(name, 0) for index, shares in series.items()}
        lines = (
            tag(f"i.s{index % COLOURS}", style=f"width:{share / longest:.1%}", title=wording.share(share))
            for index, share in here.items()
        )
        label = tag("span", messages.shorten(name) if name else tag("span.dim", "(empty)"), title=name[:500])
        figures = " · ".join(map(wording.share, list(here.values())[:3]))
        rows.append([label, tag("div", lines), tag("span.dim.number", figures)])
    return tag("figure", tag("figcaption", title), tag("div.bars", rows))
