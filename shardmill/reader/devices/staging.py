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

_ALIGNMENT = 256
_SMALL_BYTES = 1 << 20
"""Smaller arrays are copied as one. A larger one gets memory of its own, so that keeping a label does not keep it."""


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

    def view(self, block: Any, start: int, like: Array) -> Any:
        """Makes a tensor with an array's type and shape from a tensor of bytes, from `start` on, without a copy."""


class _Buffer:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._memory: Array = np.empty(0, np.uint8)
        self._transfer: Transfer | None = None

    def wait(self) -> None:
        if self._transfer:
            self._transfer.wait()
        self._transfer = None

    def send(self, arrays: Sequence[Array]) -> Callable[[], list[Any]]:
        """Starts copying arrays, the small ones as one block. Returns a function that hands over their tensors."""
        self.wait()
        small = [index for index, array in enumerate(arrays) if array.nbytes < _SMALL_BYTES]
        large = [index for index, array in enumerate(arrays) if array.nbytes >= _SMALL_BYTES]
        sizes = (math.ceil(arrays[index].nbytes / _ALIGNMENT) * _ALIGNMENT for index in small + large)
        bounds = list(itertools.accumulate(sizes, initial=0))
        if bounds[-1] > len(self._memory):
            self._memory = self._link.allocate(bounds[-1] * 5 // 4)  # With room for a somewhat longer batch.
        starts, staged = dict(zip(small + large, bounds, strict=False)), []
        for index, array in enumerate(arrays):
            memory = self._memory[starts[index] : starts[index] + array.nbytes]
            staged.append(memory.view(array.dtype).reshape(array.shape))
            np.copyto(staged[-1], array)
        link = self._link
        transfer = self._transfer = link.start([self._memory[: bounds[len(small)]], *(staged[i] for i in large)])

        def receive() -> list[Any]:
            block, *others = transfer.receive()
            own = dict(zip(large, others, strict=True))
            return [own[i] if i in own else link.view(block, starts[i], array) for i, array in enumerate(arrays)]

        return receive


def _arrive(batch: Any, receive: Callable[[], list[Any]]) -> Any:
    tensors = iter(receive())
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
