"""Refuses the ways in which Accelerate and Lightning would lose or repeat a loader's records.

Neither tells a dataset that it has been wrapped, so they are found among the callers. A forked worker still has
those of its loader, and a spawned one is checked as the dataset is pickled for it.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch.utils.data import DataLoader, default_convert

from shardmill.errors import ConfigError
from shardmill.reader.devices import is_numeric, is_tensor
from shardmill.reader.elements import structure
from shardmill.reader.elements.ragged import Ragged
from shardmill.reader.iterator import peek
from shardmill.reader.nodes import Node, known_length
from shardmill.reader.ops.batch import share_of
from shardmill.reader.ops.slicing import is_sharded, require_seeds

_WAYS_WITH_ACCELERATE = (
    "Keep distribute, and do not prepare the loader: with Transformers' Trainer, return it from get_train_dataloader. "
    "Or have Accelerate deal the records out, with shard(1, 0) in place of distribute or shard."
)


def count_ranks() -> int:
    is_running = torch.distributed.is_available() and torch.distributed.is_initialized()
    return int(torch.distributed.get_world_size()) if is_running else 1


def is_one_ranks_share(node: Node) -> bool:
    share = share_of(node)
    return bool(share and share.world_size > 1) or is_sharded(node)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _callers(module: str, function: str | None = None) -> Iterator[Any]:
    """Yields the objects whose methods are running, innermost first, among those of modules with this last name."""
    for frame in _frames():
        is_ours = frame.f_globals.get("__name__", "").endswith(module)
        if is_ours and function in (None, frame.f_code.co_name) and "self" in frame.f_locals:
            yield frame.f_locals["self"]


def _calling_loader() -> DataLoader[Any] | None:
    loaders = (*_callers("utils.data.dataloader"), *_callers("stateful_dataloader"))
    return next((item for item in loaders if isinstance(item, DataLoader)), None)


def loader_batch_size() -> int:
    """Counts the elements in each batch of the loader that is starting a pass."""
    return getattr(_calling_loader(), "batch_size", None) or 1


def fetched_ahead(workers: int) -> int:
    """Counts the elements that a loader's workers fetch beyond those that were taken.

    It is 0 under Lightning, whose ranks all make the same passes.
    """
    loader = _calling_loader()
    each = (loader.prefetch_factor or 2) * (loader.batch_size or 1) if loader else 2
    return 0 if any(True for _ in _callers("loops.fit_loop")) else each * workers


def _require_only_tensors(node: Node) -> None:
    for path, leaf in (item for first in peek(node) for item in structure.leaves(first)):
        if isinstance(leaf, Ragged) or not (is_numeric(leaf) or is_tensor(leaf)):
            raise ConfigError(
                f"Accelerate deals out only tensors of numbers, and {structure.name_of(path)} is not one. Use "
                "padded_batch with fixed padded_shapes, and leave strings out with load(features=...). "
                "Or call distribute in place of shard(1, 0), and do not prepare the loader."
            )


def check_accelerate(node: Node) -> None:
    """Raises ConfigError if a prepared loader on several ranks is reading a pipeline that it cannot deal out."""
    loader = next((item for item in _callers("accelerate.data_loader") if hasattr(item, "base_dataloader")), None)
    if loader is None or count_ranks() == 1 or type(loader).__name__ == "SkipDataLoader":  # That one only resumes.
        return
    if is_one_ranks_share(node):
        raise ConfigError(
            "Accelerate divides a prepared loader among the ranks, and this one already has just its rank's share, so "
            f"most records would be lost. {_WAYS_WITH_ACCELERATE}"
        )
    if not hasattr(loader, "_fetch_batches"):  # Each rank reads all, and keeps a part.
        require_seeds(node, of_order_alone=True)
    elif loader.collate_fn is default_convert:
        _require_only_tensors(node)


def check_lightning(node: Node) -> None:
    """Raises ConfigError if Lightning is resuming a plain loader, unless that will go on from the right batch."""
    loop = next(_callers("loops.fit_loop", "setup_data"), None)
    if loop is None or not loop.trainer.ckpt_path or any(True for _ in _callers("loops.fit_loop", "on_advance_start")):
        return
    is_mid_epoch = loop.restarting and not loop.epoch_loop.batch_progress.is_last_batch
    if not (is_mid_epoch and known_length(node) is not None and hasattr(_calling_loader(), "load_state_dict")):
        raise ConfigError(
            "Lightning cannot resume this loader from that checkpoint without missing or repeating batches. "
            "Return batches.to_lightning(self.trainer) from train_dataloader, which resumes from the same checkpoint."
        )
