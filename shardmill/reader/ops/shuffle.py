"""shuffle."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardmill import codec
from shardmill.codec.data import Integers
from shardmill.errors import ConfigError
from shardmill.reader.elements.blocks import Block, route
from shardmill.reader.node import ENDLESS, Chance, Node, Pass

_DRAWS_AT_ONCE = 1024


class Shuffle(Node):
    """Permutes each window of positions, having first put runs of them in a new order if asked."""

    name = "shuffle"
    keeps_batches = reorders = True
    chance: Chance

    def __init__(self, parent: Node, window: int | None, run_length: int | None, chance: Chance) -> None:
        super().__init__(parent)
        self._window, self._run_length, self.chance = window, run_length, chance
        if run_length and (window is None or window < run_length):
            raise ConfigError(f"run_length needs a buffer_size that holds many runs, such as {64 * run_length}.")
        if window is not None and run_length is None:
            return
        asked = "shuffle with a run_length" if run_length else "shuffle with no buffer_size"
        if not self.is_indexed:
            raise ConfigError(f"{asked} works on positions, but {self.why_not_indexed()} Or give a buffer_size alone.")
        if self.size == math.inf:
            raise ConfigError(f"{asked} needs a dataset that ends. Shuffle before repeat.")
        if window is None and parent.is_sequential:
            raise ConfigError(
                "A full shuffle of large shards that are compressed, or in a bucket, would read them again for each "
                "batch. Use shuffle(buffer_size=200_000, run_length=10_000). Or build with `compression: none` and, "
                "for a bucket, give load a cache_dir that can hold the split."
            )

    def arguments(self) -> str:
        runs = f", run_length={self._run_length}" if self._run_length else ""
        return f"{self._window}, {self.chance}{runs}"

    @property
    def is_columnar(self) -> bool:
        return not self._run_length and self.parent.is_columnar

    def _in_run_order(self, positions: Integers, run: Pass) -> Integers:
        if not self._run_length:
            return positions
        size = int(self.size)
        runs, within = np.divmod(positions, self._run_length)
        whole = size // self._run_length
        moved = runs < whole
        runs[moved] = codec.permute(runs[moved], whole, max(whole, 1), self.chance.key(run, "runs"))
        # Runs start somewhere else each epoch, so the short one at the end is not always the same rows.
        return (runs * self._run_length + within + self.chance.key(run, "start") % size) % size

    def _load_window(self, start: int, end: int, run: Pass) -> Block:
        held = run.memo.get(self)
        if held is None or held[0] != (run.epoch, start):
            held = run.memo[self] = None  # One window in memory at a time.
            positions = self._in_run_order(np.arange(start, end), run)
            held = run.memo[self] = (run.epoch, start), self.parent.fetch(positions, run)
        return held[1]

    def fetch(self, positions: Integers, run: Pass) -> Block:
        size, key = int(min(self.size, ENDLESS)), self.chance.key(run)
        window = min(self._window or size, size)
        # The first window is cut short by another amount each epoch, so that rows get new neighbours.
        lead = self.chance.key(run, "lead") % window if window < size and not self._run_length else 0
        if lead and (early := positions < lead).any():
            mixed = lead + codec.permute((positions - lead).clip(0), size - lead, window, key)
            mixed[early] = codec.permute(positions[early], lead, lead, self.chance.key(run, "first"))
        else:
            mixed = lead + codec.permute(positions - lead, size - lead, window, key)
        if not self._run_length and not self.parent.is_sequential:
            return self.parent.fetch(mixed, run)

        def from_window(number: int, wanted: Integers) -> Block:
            start, end = max(lead + number * window, 0), min(lead + (number + 1) * window, size)
            return self._load_window(start, end, run).select(wanted - start)

        return route((mixed - lead) // window, mixed, from_window)

    def stream(self, run: Pass) -> Iterator[Any]:
        """tf.data's way: each element takes the place of a random one in the buffer."""
        random = np.random.default_rng(self.chance.key(run))
        source = self.parent.iterate(run)
        buffer = list(itertools.islice(source, self._window))
        draws = (random.integers(len(buffer), size=_DRAWS_AT_ONCE).tolist() for _ in itertools.count())
        for element, place in zip(source, itertools.chain.from_iterable(draws), strict=False):
            yield buffer[place]
            buffer[place] = element
        for place in random.permutation(len(buffer)).tolist():
            yield buffer[place]
