"""sample_from_datasets: a random mixture of several datasets.

With independent draws, finding a position would mean replaying every earlier draw. So in an indexed mixture, each
window of positions gives every dataset its exact quota, in a random order. How much each has given before a window
is then a formula.
"""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from shardmill import codec
from shardmill.codec.data import Integers
from shardmill.reader.context import Randomness, ReadContext
from shardmill.reader.cursors import END, Cursor, Place, TimedCursor
from shardmill.reader.elements.selections import Selection, route
from shardmill.reader.nodes import ENDLESS, IndexedNode, Node, Size, StreamNode
from shardmill.reader.ops.draws import Draws

_WINDOW = 1024


class Phase(NamedTuple):
    """Positions among which the weights stay the same."""

    start: int
    length: int
    weights: list[Fraction]
    """Zero for datasets that have run out."""
    given: list[int]
    """How many elements each dataset has given before the phase."""
    width: int = 1
    """How many consecutive elements of a dataset each draw takes. `length` counts draws."""

    def _window(self, first: int, randomness: Randomness, context: ReadContext) -> tuple[Integers, Integers]:
        """Lays out the window that starts at a draw. Returns the dataset of each draw, and its earlier draws' count."""
        size = min(_WINDOW, self.length - first)
        before, after = _quotas(self.weights, first), _quotas(self.weights, first + size)
        which = np.repeat(np.arange(len(before)), np.subtract(after, before))
        counts = np.concatenate([np.arange(*bounds) for bounds in zip(before, after, strict=True)])
        shuffled = which[codec.permute(np.arange(size), size, size, randomness.key(context, self.start + first))]
        # Each dataset's own elements stay in their order.
        return shuffled, counts[np.argsort(np.argsort(shuffled, kind="stable"))]

    def draws_at(self, positions: Integers, randomness: Randomness, context: ReadContext) -> tuple[Integers, Integers]:
        """Finds the dataset of each position, and the position in that dataset."""
        draws, columns = np.divmod(positions - self.start, self.width)
        within = draws % _WINDOW
        which, counts = np.empty_like(positions), np.empty_like(positions)
        for first in np.unique(draws - within).tolist():
            here = draws - within == first
            datasets, earlier = self._window(first, randomness, context)
            which[here], counts[here] = datasets[within[here]], earlier[within[here]]
        return which, np.array(self.given)[which] + counts * self.width + columns

    def given_before(self, position: int, randomness: Randomness, context: ReadContext) -> list[int]:
        """Counts the elements that each dataset has given before a position."""
        draw, column = divmod(position - self.start, self.width)
        within = draw % _WINDOW
        datasets, _ = self._window(draw - within, randomness, context)
        draws = _quotas(self.weights, draw - within) + np.bincount(datasets[:within], minlength=len(self.weights))
        counts = self.given + draws * self.width
        counts[datasets[within]] += column
        return counts.tolist()


def _quotas(weights: Sequence[Fraction], total: int) -> list[int]:
    """Divides `total` by the weights. The quotas add up to it, and none falls as it grows."""
    quotas, rest = [], sum(weights)
    for weight in weights:
        quota = round(total * weight / rest) if weight else 0
        quotas.append(quota)
        total -= quota
        rest -= weight
    return quotas


def _runs_out(weights: Sequence[Fraction], left: Sequence[Size], total: int) -> bool:
    """Tells whether `total` more elements would use up a dataset."""
    return any(quota >= count > 0 for quota, count in zip(_quotas(weights, total), left, strict=True))


def _phases(sizes: Sequence[Size], weights: Sequence[Fraction], stop_on_empty: bool) -> Iterator[Phase]:
    start, given = 0, [0] * len(sizes)
    while True:
        left = [size - count for size, count in zip(sizes, given, strict=True)]
        live = [weight if count else Fraction(0) for weight, count in zip(weights, left, strict=True)]
        if not any(live) or (stop_on_empty and not all(left)) or start == ENDLESS:
            return
        length = bisect.bisect_left(range(ENDLESS - start), True, key=functools.partial(_runs_out, live, left))
        yield Phase(start, length, live, given)
        start += length
        given = [count + quota for count, quota in zip(given, _quotas(live, length), strict=True)]


class _Mixing(Node):
    """What the two types of mixture share."""

    name = "sample_from_datasets"
    keeps_batches = True
    randomness: Randomness

    def __init__(
        self, parents: Sequence[Node], weights: Sequence[float], stop_on_empty: bool, randomness: Randomness
    ) -> None:
        self._weights = list(weights)
        self._stop_on_empty = stop_on_empty
        self.randomness = randomness
        super().__init__(*parents)

    def arguments(self) -> str:
        arguments = f"{self._weights}, {self.randomness.describe()}"
        if self._stop_on_empty:
            arguments += ", stop_on_empty"
        return arguments


class Mixture(_Mixing, IndexedNode):
    keeps_columnar = True
    lanes = 1

    def measure(self) -> Size:
        """Divides the positions into phases, and counts them."""
        sizes = [parent.size for parent in self.parents]
        self._phases = list(_phases(sizes, list(map(Fraction, self._weights)), self._stop_on_empty))
        size = sum(phase.length for phase in self._phases)
        return math.inf if size == ENDLESS else size

    def _draws_at(self, positions: Integers, context: ReadContext) -> tuple[Integers, Integers]:
        """Finds the dataset of each position, and the position in that dataset."""
        phases = np.searchsorted([phase.start for phase in self._phases], positions, "right") - 1
        which, wanted = np.empty_like(positions), np.empty_like(positions)
        for number in np.unique(phases).tolist():
            here = phases == number
            which[here], wanted[here] = self._phases[number].draws_at(positions[here], self.randomness, context)
        return which, wanted

    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        which, wanted = context.stopwatch(self).call(self._draws_at, positions, context)
        return route(which, wanted, lambda dataset, places: self.parents[dataset].fetch(places, context))


class StreamMixture(_Mixing, StreamNode):
    def cursor(self, context: ReadContext) -> Cursor:
        sources = [parent.cursor(context) for parent in self.parents]
        cursor = _MixtureCursor(sources, self._weights, self._stop_on_empty, Draws(self.randomness.key(context)))
        return TimedCursor(cursor, context.stopwatch(self))


class _MixtureCursor(Cursor):
    """Draws the dataset of each element independently."""

    def __init__(self, sources: list[Cursor], weights: Sequence[float], stop_on_empty: bool, draws: Draws) -> None:
        self._sources: list[Cursor | None] = list(sources)
        """None for each that has ended."""
        self._weights = weights
        self._stop_on_empty = stop_on_empty
        self._draws = draws

    def _draw(self, random: np.random.Generator) -> Integers:
        weights = np.where([source is None for source in self._sources], 0, self._weights)
        return random.choice(len(weights), _WINDOW, p=weights / weights.sum())

    def __next__(self) -> Any:
        while any(self._sources):
            if not self._draws.unused:
                self._draws.refill(self._draw)
            dataset = self._draws.unused.pop()
            source = self._sources[dataset]
            assert source is not None
            element = next(source, END)
            if element is not END:
                return element
            self._sources[dataset] = None
            self._draws.unused.clear()
            if self._stop_on_empty:
                self._sources = [None] * len(self._sources)  # Dropping the others stops their background work.
        raise StopIteration

    def place(self) -> Place:
        return self._draws.place(), tuple([source and source.place() for source in self._sources])

    def restore(self, place: Place) -> None:
        draws, places = place
        for dataset, (source, saved) in enumerate(zip(self._sources, places, strict=True)):
            if source is None or saved is None:
                self._sources[dataset] = None
            else:
                source.restore(saved)
        self._draws.restore(draws, self._draw)
