"""sample_from_datasets.

Independent draws would need every earlier draw replayed to find a position. Instead, each window
of positions gives every dataset its exact quota, in a random order. How much each has given
before a window is then a formula.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from shardmill import codec
from shardmill.codec.data import Integers
from shardmill.reader.elements.blocks import Block, route
from shardmill.reader.node import ENDLESS, Chance, Node, Pass, Size

_WINDOW = 1024
_END = object()


class _Phase(NamedTuple):
    """Positions among which no dataset runs out."""

    start: int
    length: int
    weights: list[Fraction]
    """Zero for datasets that have run out."""
    given: list[int]
    """By each dataset, before it."""


def _quotas(weights: Sequence[Fraction], total: int) -> list[int]:
    """They add up to the total, and none falls as it grows."""
    quotas, rest = [], sum(weights)
    for weight in weights:
        quotas.append(round(total * weight / rest) if weight else 0)
        total, rest = total - quotas[-1], rest - weight
    return quotas


def _phases(sizes: Sequence[Size], weights: Sequence[Fraction], stop_on_empty: bool) -> Iterator[_Phase]:
    start, given = 0, [0] * len(sizes)
    while True:
        left = [size - count for size, count in zip(sizes, given, strict=True)]
        live = [weight if count else Fraction(0) for weight, count in zip(weights, left, strict=True)]
        if not any(live) or (stop_on_empty and not all(left)) or start == ENDLESS:
            return

        def runs_out(total: int, live: list[Fraction] = live, left: list[Size] = left) -> bool:
            return any(quota >= count > 0 for quota, count in zip(_quotas(live, total), left, strict=True))

        length = bisect.bisect_left(range(ENDLESS - start), True, key=runs_out)
        yield _Phase(start, length, live, given)
        start += length
        given = [count + quota for count, quota in zip(given, _quotas(live, length), strict=True)]


class Mixture(Node):
    name = "sample_from_datasets"
    keeps_batches = passes_blocks = True
    chance: Chance

    def __init__(self, parents: Sequence[Node], weights: Sequence[float], stop_on_empty: bool, chance: Chance) -> None:
        self._weights, self._stop_on_empty, self.chance = list(weights), stop_on_empty, chance
        super().__init__(*parents)

    def measure(self) -> Size:
        sizes = [parent.size for parent in self.parents]
        self._phases = list(_phases(sizes, list(map(Fraction, self._weights)), self._stop_on_empty))
        size = sum(phase.length for phase in self._phases)
        return math.inf if size == ENDLESS else size

    def arguments(self) -> str:
        return f"{self._weights}, {self.chance}" + (", stop_on_empty" if self._stop_on_empty else "")

    def _window(self, phase: _Phase, first: int, run: Pass) -> tuple[Integers, Integers]:
        """The dataset of each position in a window, and the position in that dataset."""
        size = min(_WINDOW, phase.length - first)
        before, after = _quotas(phase.weights, first), _quotas(phase.weights, first + size)
        which = np.repeat(np.arange(len(before)), np.subtract(after, before))
        positions = np.concatenate([np.arange(*bounds) for bounds in zip(before, after, strict=True)])
        shuffled = which[codec.permute(np.arange(size), size, size, self.chance.key(run, phase.start + first))]
        # Each dataset's own elements stay in their order.
        return shuffled, (positions + np.array(phase.given)[which])[np.argsort(np.argsort(shuffled, kind="stable"))]

    def fetch(self, positions: Integers, run: Pass) -> Block:
        starts = np.array([phase.start for phase in self._phases])
        phases = np.searchsorted(starts, positions, "right") - 1
        within = (positions - starts[phases]) % _WINDOW
        which, wanted = np.empty_like(positions), np.empty_like(positions)
        for first in np.unique(positions - within).tolist():
            here = positions - within == first
            phase = self._phases[phases[here][0]]
            datasets, places = self._window(phase, first - phase.start, run)
            which[here], wanted[here] = datasets[within[here]], places[within[here]]
        return route(which, wanted, lambda dataset, rows: self.parents[dataset].fetch(rows, run))

    def stream(self, run: Pass) -> Iterator[Any]:
        random = np.random.default_rng(self.chance.key(run))
        sources, weights = [parent.iterate(run) for parent in self.parents], np.array(self._weights)
        while weights.any():
            for dataset in random.choice(len(sources), _WINDOW, p=weights / weights.sum()).tolist():
                if (element := next(sources[dataset], _END)) is _END:
                    weights[slice(None) if self._stop_on_empty else dataset] = 0
                    break
                yield element
