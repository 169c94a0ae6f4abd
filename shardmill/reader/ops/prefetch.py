"""prefetch and prefetch_to_device."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from shardmill.codec.data import Integers
from shardmill.reader.devices import Device
from shardmill.reader.elements.blocks import Block, Computed
from shardmill.reader.node import Node, Pass
from shardmill.reader.threads import in_background


class Prefetch(Node):
    name = "prefetch"
    keeps_batches = True

    def __init__(self, parent: Node, depth: int) -> None:
        super().__init__(parent)
        self._depth = depth

    def arguments(self) -> None:
        return None

    def fetch(self, positions: Integers, run: Pass) -> Block:
        return self.parent.fetch(positions, run)

    def iterate(self, run: Pass, start: int = 0) -> Iterator[Any]:
        return in_background(self.parent.iterate(run, start), self._depth, run.scope)


class PrefetchToDevice(Prefetch):
    name = "prefetch_to_device"

    def __init__(self, parent: Node, depth: int, device: Device) -> None:
        super().__init__(parent, depth)
        self._device = device

    def fetch(self, positions: Integers, run: Pass) -> Block:
        def compute(wanted: Integers) -> Iterator[Any]:
            return (arrive() for arrive in self._device.send(self.parent.fetch(wanted, run).elements()))

        return Computed(compute, positions)

    def iterate(self, run: Pass, start: int = 0) -> Iterator[Any]:
        for arrive in in_background(self._device.send(self.parent.iterate(run, start)), self._depth, run.scope):
            yield arrive()
