"""map and filter."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill.codec.data import Integers
from shardmill.errors import CancelledError
from shardmill.reader.elements import structure
from shardmill.reader.elements.blocks import Block
from shardmill.reader.node import Chance, Node, Pass
from shardmill.reader.ops.batch import rank_of
from shardmill.reader.threads import map_in_order


def _settle(result: Any) -> Any:
    """As in tf.data, a list is a tuple of components, unless it is Python values of one type, such as tokens."""
    if not isinstance(result, list):
        return result
    kinds = set(map(type, result))
    is_array = type(result) is list and len(kinds) <= 1 and kinds <= {bool, int, float, str, bytes, list}
    return result if is_array else tuple(result)


class Map(Node):
    name = "map"

    def __init__(self, parent: Node, function: Callable[..., Any], threads: int, chance: Chance | None) -> None:
        super().__init__(parent)
        self._function, self._threads, self.chance = function, threads, chance
        self._rank = rank_of(parent)  # Ranks hold different rows at the same position.

    def arguments(self) -> str:
        return str(self.chance or "")

    @property
    def grain(self) -> int:
        return max(self.parent.grain, 4 * self._threads if self._threads > 1 else 1)

    def apply(self, elements: Iterator[Any], positions: Iterable[int], run: Pass) -> Iterator[Any]:
        function = self._function
        if not self.chance:
            return map_in_order(
                lambda element: _settle(structure.call(function, element)), elements, self._threads, run.scope
            )
        key = self.chance.key(run, self._rank)

        def call(item: tuple[Any, int]) -> Any:
            return _settle(structure.call(function, item[0], np.random.default_rng([key, item[1]])))

        return map_in_order(call, zip(elements, positions, strict=False), self._threads, run.scope)

    def fetch(self, positions: Integers, run: Pass) -> Block:
        return _Mapped(self, self.parent.fetch(positions, run), positions, run)

    def iterate(self, run: Pass, start: int = 0) -> Iterator[Any]:
        return self.apply(self.parent.iterate(run, start), itertools.count(start), run)


@dataclass(frozen=True)
class _Mapped(Block):
    step: Map
    inputs: Block
    positions: Integers
    run: Pass

    def select(self, rows: Integers) -> Block:
        return _Mapped(self.step, self.inputs.select(rows), self.positions[rows], self.run)

    def elements(self) -> Iterator[Any]:
        return self.step.apply(self.inputs.elements(), self.positions.tolist(), self.run)


class Filter(Node):
    name = "filter"
    stream_advice = "Leave those rows out of the build, or keep them and give them a weight of zero in a map."

    def __init__(self, parent: Node, predicate: Callable[..., Any]) -> None:
        super().__init__(parent)
        self._predicate = predicate

    def stream(self, run: Pass) -> Iterator[Any]:
        for element in self.parent.iterate(run):
            if structure.call(self._predicate, element):
                yield element
            elif run.scope.is_closed:  # A thread in here may never get as far as its own check.
                raise CancelledError("The iterator was closed.")
