"""A Dataset for PyTorch's DataLoader, and for torchdata's StatefulDataLoader."""

from __future__ import annotations

import contextlib
import copy
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from shardmill.errors import ConfigError
from shardmill.reader.arguments import whole_number
from shardmill.reader.devices import map_arrays
from shardmill.reader.elements.ragged import as_tensor
from shardmill.reader.frameworks.callers import (
    check_accelerate,
    check_lightning,
    count_ranks,
    fetched_ahead,
    is_one_ranks_share,
    loader_batch_size,
)
from shardmill.reader.frameworks.passes import Passes
from shardmill.reader.iterator import DatasetIterator, next_epoch
from shardmill.reader.nodes import IndexedNode, Node, known_length
from shardmill.reader.ops.batch import rank_of
from shardmill.reader.ops.prefetch import Prefetching
from shardmill.reader.ops.slicing import Shard, StreamShard

_USE_THE_LOADER = (
    "Call state_dict and load_state_dict on torchdata's StatefulDataLoader, which asks each worker, "
    "or set num_workers=0."
)


def _require_own_share(node: Node) -> None:
    """Refuses a pipeline that each of several ranks would read whole."""
    ranks = count_ranks()
    if ranks > 1 and rank_of(node) is None and not any(isinstance(step, Shard | StreamShard) for step in node.walk()):
        raise ConfigError(
            f"All {ranks} ranks would read the same records. Add batch(global_batch_size).distribute(rank, world_size) "
            "once the ranks have started: with Lightning, in train_dataloader. If each rank should read everything, or "
            "Accelerate or Transformers' Trainer should deal the records out, add shard(1, 0) instead."
        )


def _refusing(message: str) -> Iterator[Any]:
    """Fails at its first element. Lightning would hide an error in making it behind one of its own."""
    yield from ()
    raise ConfigError(message)


class TorchDataset(IterableDataset[Any]):
    """Shares each epoch's elements among a DataLoader's workers, so that they arrive in their usual order.

    Each pass reads the next epoch. A pickle or a deep copy goes on from the same epoch, and then counts by itself.
    """

    def __init__(self, node: Node) -> None:
        _require_own_share(node)
        if any(isinstance(step, Prefetching) and step.device for step in node.walk()):
            raise ConfigError("prefetch_to_device replaces a DataLoader. Use one or the other.")
        self._node = node
        self._drawn = [randomness for randomness in node.all_randomness() if randomness.is_drawn]
        self._passes = Passes(next_epoch(node), [randomness.seed for randomness in self._drawn])
        self._passes_in_worker = 0
        self._latest: DatasetIterator | None = None
        self._loaded: dict[str, Any] | None = None
        """The state that the next pass starts from."""
        self._is_loaded_in_worker = False
        self._inherited_refusal: str | None = None
        """For a spawned worker, what was wrong in the process that started it."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_latest": None, "_inherited_refusal": self._refusal()}

    def __len__(self) -> int:
        length = known_length(self._node)
        if length is None:
            raise TypeError("This dataset has no known length.")
        return length

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that the next pass reads. If a loaded state is in that epoch, the pass resumes from it."""
        check_accelerate(self._node)  # A prepared loader calls this on every rank, even if only one reads.
        self._passes.next_epoch = whole_number("epoch", epoch, 0)
        if self._loaded is not None and self._loaded["epoch"] != epoch:
            self._loaded = None

    def state_dict(self) -> dict[str, Any]:
        """Saves how far the latest pass has come. In a loader's worker, that is for the worker's share of the pass."""
        if self._passes.is_in_workers and get_worker_info() is None:
            raise ConfigError(f"Workers read this dataset, and only they know its place. {_USE_THE_LOADER}")
        if self._loaded is not None:
            return copy.deepcopy(self._loaded)
        return (self._latest or self._open(self._passes.next_epoch)).state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Makes the next pass resume from a `state_dict`. The passes after it follow its epoch."""
        self._open(0).load_state_dict(state_dict)  # This checks the state, and gives the random steps its seeds.
        self._passes.seeds = [randomness.seed for randomness in self._drawn]
        self._loaded = copy.deepcopy(state_dict)
        self._is_loaded_in_worker = self._passes.is_in_workers = get_worker_info() is not None

    def _refusal(self) -> str | None:
        """Says why the pass that is starting would lose or repeat records, if it would."""
        try:
            _require_own_share(self._node)  # A trainer may have started its ranks since __init__.
            check_accelerate(self._node)
            check_lightning(self._node)
        except ConfigError as error:
            return str(error)
        return self._inherited_refusal if get_worker_info() else None

    def __iter__(self) -> Iterator[Any]:
        self._latest = self._start_pass()
        if refusal := self._refusal():
            return _refusing(refusal)
        tensors = self._as_tensors(self._latest)
        # The dataset keeps the iterator for its state, so dropping it would not end its threads or give its epoch back.
        weakref.finalize(tensors, self._latest.close).atexit = False
        return tensors

    def _as_tensors(self, iterator: DatasetIterator) -> Iterator[Any]:
        with contextlib.closing(iterator):
            for element in iterator:
                self._passes.note_fetched(1)
                yield map_arrays(as_tensor, element)
        self._passes.note_fetched(sys.maxsize)

    def _start_pass(self) -> DatasetIterator:
        worker = get_worker_info()
        if worker and self._loaded is not None and not self._is_loaded_in_worker:
            raise ConfigError(f"Workers cannot share a state that was loaded into the dataset. {_USE_THE_LOADER}")
        self._passes.is_in_workers = worker is not None
        if self._loaded is not None:
            loaded, self._loaded = self._loaded, None
            self._passes.next_epoch = loaded["epoch"] + 1
            iterator = self._open(0)
            iterator.load_state_dict(loaded)
            return iterator
        if worker is None:
            return self._open(self._passes.next_epoch, counts=True)
        self._passes_in_worker += 1
        must_agree = is_one_ranks_share(self._node) and self._node.epoch_counters()
        ahead = fetched_ahead(worker.num_workers) if must_agree else 0
        return self._open(self._passes.join(worker.seed - worker.id, self._passes_in_worker, worker.num_workers, ahead))

    def _open(self, epoch: int, counts: bool = False) -> DatasetIterator:
        """Makes an iterator over this process's share of an epoch. If it `counts`, the next pass follows that epoch."""
        for randomness, seed in zip(self._drawn, self._passes.seeds, strict=True):
            randomness.seed = seed
        node, worker = self._node, get_worker_info()
        if worker is None:
            return DatasetIterator(node, epoch, [self._passes] if counts else [], loader_batch_size())
        if isinstance(node, IndexedNode):
            return DatasetIterator(Shard(node, worker.num_workers, worker.id), epoch)
        return DatasetIterator(StreamShard(node, worker.num_workers, worker.id), epoch)
