"""Copies batches through a few reused host buffers, none of which is refilled before its copy is over."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from shardmill.codec.data import Array
from shardmill.reader.devices import is_tensor, map_arrays
from shardmill.reader.elements import structure
from shardmill.reader.nodes import Node

BUFFERS = 2
"""One is filled while the other is copied."""

_ALIGNMENT = 64


class Transfer(Protocol):
    def wait(self) -> None:
        """Waits until the staged arrays have been read."""

    def receive(self) -> Sequence[Any]:
        """Hands over the tensors, which are then safe for the calling thread's next work on the device."""


class Link(Protocol):
    """The calls that differ from one kind of device to another."""

    def allocate(self, size: int) -> Array:
        """Allocates host bytes that the device copies from at full speed."""

    def start(self, staged: Sequence[Array]) -> Transfer:
        """Starts copying into new tensors, and may return before it is done."""


class _Buffer:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._memory: Array = np.empty(0, np.uint8)
        self._transfer: Transfer | None = None

    def wait(self) -> None:
        if self._transfer:
            self._transfer.wait()
        self._transfer = None

    def send(self, arrays: Sequence[Array]) -> Transfer:
        self.wait()
        sizes = [math.ceil(array.nbytes / _ALIGNMENT) * _ALIGNMENT for array in arrays]
        starts = list(itertools.accumulate(sizes, initial=0))
        if starts[-1] > len(self._memory):
            self._memory = self._link.allocate(starts[-1] * 5 // 4)  # With room for a somewhat longer batch.
        staged = []
        for array, start in zip(arrays, starts, strict=False):
            staged.append(self._memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape))
            np.copyto(staged[-1], array)
        self._transfer = self._link.start(staged)
        return self._transfer


def _arrive(batch: Any, transfer: Transfer) -> Any:
    tensors = iter(transfer.receive())
    return map_arrays(lambda _: next(tensors), batch)


@dataclass(frozen=True)
class StagedDevice:
    link: Link
    device: Any = None
    """Where the link leads. Tensors that a `map` has made are sent there as they are."""

    def _moved(self, leaf: Any) -> Any:
        return leaf.to(self.device) if is_tensor(leaf) else leaf

    def fed_by(self, node: Node) -> StagedDevice:
        return self

    def send(self, batches: Iterator[Any]) -> Iterator[Callable[[], Any]]:
        buffers = [_Buffer(self.link) for _ in range(BUFFERS)]
        try:
            for batch, buffer in zip(batches, itertools.cycle(buffers)):
                arrays: list[Array] = []
                map_arrays(arrays.append, batch)
                yield functools.partial(_arrive, structure.map_leaves(self._moved, batch), buffer.send(arrays))
        finally:
            for buffer in buffers:  # Their memory is about to be freed.
                buffer.wait()
