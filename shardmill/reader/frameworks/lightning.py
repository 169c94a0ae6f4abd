"""A loader for Lightning, which takes its epoch and its place from the trainer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import DataLoader

from shardmill.errors import ConfigError
from shardmill.reader import state
from shardmill.reader.frameworks.torch import TorchDataset
from shardmill.reader.nodes import Node, known_length, require_indexed
from shardmill.reader.ops.slicing import Skip

_PIPELINE = "shardmill"


class LightningLoader:
    """Every checkpoint has the trainer's counts of epochs and batches, whereas only some restore a loader's state."""

    def __init__(self, node: Node, trainer: Any, options: Mapping[str, Any]) -> None:
        self._node = require_indexed(node, "Lightning resumes only a loader that has a length")
        if known_length(node) is None:
            raise ConfigError("Lightning resumes only a loader that has a length. Leave repeat out, or add take.")
        if not hasattr(trainer, "fit_loop"):
            raise ConfigError("to_lightning takes the Trainer, which is self.trainer in train_dataloader.")
        if "batch_size" in options:
            raise ConfigError("to_lightning takes no batch_size. Call batch on the Dataset.")
        self._trainer, self._options = trainer, options
        self._whole = self._loader_of(node)

    def _loader_of(self, node: Node) -> DataLoader[Any]:
        return DataLoader(TorchDataset(node), batch_size=None, **self._options)

    def __len__(self) -> int:
        return self._node.limit

    def __iter__(self) -> Iterator[Any]:
        """Asks the trainer only at the first batch, since it has not settled its counts when it makes the iterator."""
        trainer = self._trainer
        done = trainer.fit_loop.epoch_loop.batch_progress.current.ready if trainer.training else 0
        loader = self._loader_of(Skip(self._node, done)) if done else self._whole
        assert isinstance(loader.dataset, TorchDataset)
        loader.dataset.set_epoch(trainer.current_epoch)
        yield from loader

    def state_dict(self) -> dict[str, Any]:
        """Saves what is read, and not how far."""
        return {_PIPELINE: state.save(self._node, 0, 0, None)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Refuses a checkpoint of other data or other steps, and restores the seeds that were drawn."""
        if _PIPELINE in state_dict:  # The checkpoint may be from another kind of loader.
            state.restore(self._node, state_dict[_PIPELINE])
            self._whole = self._loader_of(self._node)
