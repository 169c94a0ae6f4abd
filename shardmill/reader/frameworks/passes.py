"""What a DataLoader's workers must agree on, and what they hand on to those of the next pass."""

from __future__ import annotations

import multiprocessing
import multiprocessing.context
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardmill.errors import ConfigError

_PASS = np.dtype([("base_seed", "i8"), ("number", "i8"), ("epoch", "i8"), ("awaited", "i8")])
_PASSES_REMEMBERED = 64
_MAY_BE_A_LOOK = (
    "The last pass over this loader ended after a few batches, and its workers cannot tell whether the other ranks "
    "made one too. Call loader.dataset.set_epoch(epoch) before each pass. To look at a batch, use the Dataset itself."
)


class Passes:
    """Hands out epochs, in memory that the workers share.

    Workers are copies, and nothing tells them the epoch. But those of one pass have the same base
    seed and, if they persist, have made the same number of passes. The first of them to arrive
    takes the next epoch, and the others find it.

    A saved state is loaded by workers too, and they may end with their pass. So its epoch, and the seeds
    that were drawn for steps that were given none, are kept here for the workers that follow.

    A process that is forked or spawned shares all this. Any other pickle or copy has memory of its own.
    """

    def __init__(self, next_epoch: int, seeds: Sequence[int]) -> None:
        context = multiprocessing.get_context("spawn")  # Its locks serve forked workers too.
        self._next_epoch = context.Value("q", next_epoch)
        self._seeds = context.RawArray("q", seeds)
        self._is_in_workers = context.RawValue("b", False)
        self._unproven = context.RawValue("q", 0)
        """How many more elements the latest pass must fetch, to show that it was more than a look."""
        self._recent = context.RawArray("b", _PASS.itemsize * _PASSES_REMEMBERED)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if multiprocessing.context.get_spawning_popen() is None:
            return Passes, (self.next_epoch, self.seeds)
        return super().__reduce_ex__(protocol)

    @property
    def next_epoch(self) -> int:
        return self._next_epoch.value

    @next_epoch.setter
    def next_epoch(self, epoch: int) -> None:
        self._next_epoch.value, self._unproven.value = epoch, 0

    @property
    def seeds(self) -> list[int]:
        return list(self._seeds)

    @seeds.setter
    def seeds(self, seeds: Sequence[int]) -> None:
        self._seeds[:] = seeds

    @property
    def is_in_workers(self) -> bool:
        """Whether workers read the latest pass."""
        return bool(self._is_in_workers.value)

    @is_in_workers.setter
    def is_in_workers(self, value: bool) -> None:
        self._is_in_workers.value = value

    def join(self, base_seed: int, number: int, workers: int, ahead: int = 0) -> int:
        """Enters one worker in the pass with that base seed and number, and returns the pass's epoch.

        Workers cannot tell a look at one element from a few steps of training, since they fetch `ahead` more. If that
        is given, the pass after such a one raises ConfigError.
        """
        recent = np.frombuffer(self._recent, _PASS)
        with self._next_epoch.get_lock():
            is_ours = (recent["base_seed"] == base_seed) & (recent["number"] == number) & (recent["awaited"] > 0)
            if not is_ours.any():
                if self._unproven.value > 0:
                    raise ConfigError(_MAY_BE_A_LOOK)
                recent[1:] = recent[:-1].copy()
                recent[0] = (base_seed, number, self.next_epoch, workers)
                self.next_epoch += 1
                self._unproven.value = ahead and ahead + 2
            row = is_ours.argmax()  # The new row, if there was none.
            recent["awaited"][row] -= 1
            return int(recent["epoch"][row])

    def note_fetched(self, count: int) -> None:
        if self._unproven.value > 0:
            with self._next_epoch.get_lock():
                self._unproven.value = max(self._unproven.value - count, 0)
