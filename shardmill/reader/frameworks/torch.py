"""A Dataset for PyTorch's DataLoader."""

from __future__ import annotations

import multiprocessing
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from shardmill.errors import ConfigError
from shardmill.reader.arguments import whole_number
from shardmill.reader.devices import map_arrays
from shardmill.reader.iterator import DatasetIterator, next_epoch
from shardmill.reader.nodes import IndexedNode, Node, known_length
from shardmill.reader.ops.batch import rank_of
from shardmill.reader.ops.prefetch import Prefetching
from shardmill.reader.ops.slicing import Shard, StreamShard

_PASS = np.dtype([("seed", "i8"), ("number", "i8"), ("epoch", "i8"), ("awaited", "i8")])
_PASSES_REMEMBERED = 64


class _Epochs:
    """Hands out epochs, in memory that the workers share.

    Workers are copies, and nothing tells them the epoch. But those of one pass have the same base
    seed and, if they persist, have made the same number of passes. The first of them to arrive
    takes the next epoch, and the others find it.
    """

    def __init__(self, first: int) -> None:
        context = multiprocessing.get_context("spawn")  # Its locks serve forked workers too.
        self.next = context.Value("q", first)
        self._passes = context.RawArray("b", _PASS.itemsize * _PASSES_REMEMBERED)

    def join(self, seed: int, number: int, workers: int) -> int:
        """Enters one worker in the pass with that base seed and number, and returns the pass's epoch."""
        passes = np.frombuffer(self._passes, _PASS)
        with self.next.get_lock():
            ours = np.flatnonzero((passes["seed"] == seed) & (passes["number"] == number) & (passes["awaited"] > 0))
            if not len(ours):
                passes[1:] = passes[:-1].copy()
                passes[0] = (seed, number, self.next.value, workers)
                self.next.value += 1
            row = ours[0] if len(ours) else 0
            passes["awaited"][row] -= 1
            return int(passes["epoch"][row])


def _to_tensor(array: Any) -> torch.Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def _world_size() -> int:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_world_size()
    return 1


class TorchDataset(IterableDataset[Any]):
    """Shares each epoch's elements among a DataLoader's workers, so that they arrive in their usual order."""

    def __init__(self, node: Node) -> None:
        ranks = _world_size()
        is_sharded = any(isinstance(step, Shard | StreamShard) for step in node.walk())
        if ranks > 1 and rank_of(node) is None and not is_sharded:
            raise ConfigError(
                f"All {ranks} ranks would read the same records. Add batch(global_batch_size).distribute(rank, "
                "world_size) or, if each rank should read everything, shard(1, 0)."
            )
        if any(isinstance(step, Prefetching) and step.device for step in node.walk()):
            raise ConfigError("prefetch_to_device replaces a DataLoader. Use one or the other.")
        self._node = node
        self._epochs = _Epochs(next_epoch(node))
        self._passes = 0

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. Without it, each pass takes the one after the last."""
        self._epochs.next.value = whole_number("epoch", epoch, 0)

    def __len__(self) -> int:
        length = known_length(self._node)
        if length is None:
            raise TypeError("This dataset has no known length.")
        return length

    def _shard(self, count: int, index: int) -> Node:
        if isinstance(self._node, IndexedNode):
            return Shard(self._node, count, index)
        return StreamShard(self._node, count, index)

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        if worker:
            self._passes += 1
            epoch = self._epochs.join(worker.seed - worker.id, self._passes, worker.num_workers)
            node = self._shard(worker.num_workers, worker.id)
        else:
            epoch = self._epochs.join(0, 0, 1)
            node = self._node
        return (map_arrays(_to_tensor, element) for element in DatasetIterator(node, epoch))
