"""mix: an endless mixture of named datasets, whose weights and names may change when a run is resumed."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from shardmill import messages
from shardmill.codec.data import Integers
from shardmill.errors import ConfigError
from shardmill.reader.arguments import are_shares
from shardmill.reader.context import Randomness, ReadContext
from shardmill.reader.elements.selections import Selection, route
from shardmill.reader.nodes import ENDLESS, IndexedNode, Node, Size, require_indexed
from shardmill.reader.ops.mixture import Phase
from shardmill.reader.ops.repeat import Repeat


class Origin(NamedTuple):
    """The position from which the present weights apply, and how many elements each name had given before it."""

    start: int
    given: Mapping[str, int]


class Mix(IndexedNode):
    """Its parents repeat for ever, and are in the order of `weights`, which is that of their names."""

    name = "mix"
    keeps_batches = True
    keeps_columnar = True
    randomness: Randomness

    def __init__(
        self, parents: Mapping[str, IndexedNode], weights: Mapping[str, float], randomness: Randomness
    ) -> None:
        self.weights = {name: weights[name] for name in sorted(weights)}
        self.randomness = randomness
        super().__init__(*(parents[name] for name in self.weights))

    def measure(self) -> Size:
        return math.inf

    def arguments(self) -> str:
        return f"{self.weights}, {self.randomness.describe()}"

    def reweighted(self, weights: Mapping[str, float]) -> Mix:
        """Makes a mix of some of the same datasets."""
        return Mix(dict(zip(self.weights, self.parents, strict=True)), weights, self.randomness)

    def origin(self, context: ReadContext) -> Origin:
        return context.origins.get(self) or Origin(0, {})

    def _phase(self, context: ReadContext) -> Phase:
        start, given = self.origin(context)
        weights = list(map(Fraction, self.weights.values()))
        return Phase(start, ENDLESS, weights, [given.get(name, 0) for name in self.weights], self.lanes)

    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        which, wanted = context.stopwatch(self).call(self._phase(context).draws_at, positions, self.randomness, context)
        return route(which, wanted, lambda dataset, places: self.parents[dataset].fetch(places, context))

    def given_before(self, position: int, context: ReadContext) -> dict[str, int]:
        """Counts the elements that each name has given before a position."""
        counts = self._phase(context).given_before(position, self.randomness, context)
        return dict(zip(self.weights, counts, strict=True))

    def epochs_before(self, position: int, context: ReadContext) -> dict[str, float]:
        """Counts how often each name has been read through. One that never ends stays at 0."""
        sizes = [(parent.parent if isinstance(parent, Repeat) else parent).size for parent in self.parents]
        given = self.given_before(position, context)
        return {name: given[name] / size for name, size in zip(given, sizes, strict=True)}


def _checked_weights(weights: Any, names: list[str]) -> dict[str, float]:
    if weights is None:
        return dict.fromkeys(names, 1.0)
    if not are_shares(weights):
        raise ConfigError(f"weights gives each name a share of 0 or more, not all 0, as in {dict.fromkeys(names, 1)}.")
    for name in weights.keys() - set(names):
        raise ConfigError(f"weights names {name!r}, which is not in the mix. {messages.suggest(name, names)}")
    if unnamed := [name for name in names if name not in weights]:
        raise ConfigError(f"weights has no share for {messages.listing(unnamed)}. To leave a name out, give it 0.")
    return {name: float(weights[name]) for name in names}


def mix(nodes: Mapping[str, Node], weights: Any, seed: int | None) -> Mix:
    """Checks the arguments of `shardmill.mix`, and makes its node."""
    parents = {name: require_indexed(node, f"mix keeps a position in {name!r}") for name, node in nodes.items()}
    for name, parent in parents.items():
        if not parent.size:
            raise ConfigError(f"{name!r} has no elements to mix. Leave it out.")
    lanes = {name: parent.lanes for name, parent in parents.items()}
    if len(set(lanes.values())) > 1:
        raise ConfigError(f"Every name in a mix needs the same lanes, and these have {lanes}. Shuffle each alike.")
    endless = {name: node if node.size == math.inf else Repeat(node, math.inf) for name, node in parents.items()}
    return Mix(endless, _checked_weights(weights, list(parents)), Randomness(seed))
