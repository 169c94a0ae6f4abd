"""How a view, which looks at the records once, copes with steps that change from epoch to epoch."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from shardmill.errors import ConfigError
from shardmill.reader.context import ReadContext
from shardmill.reader.nodes import IndexedNode
from shardmill.reader.ops.lanes.shuffle import Lanes
from shardmill.reader.ops.prefetch import Prefetch
from shardmill.reader.ops.repeat import Repeat
from shardmill.reader.ops.shuffle import Shuffle

_Plan = TypeVar("_Plan")

_MOST_PLANS = 64
_MOST_PLANNED_ELEMENTS = 1 << 24


def is_fixed(node: IndexedNode) -> bool:
    """Tells whether the node ends, and has the same element at each position in every epoch and every process."""
    is_random = any(randomness.each_epoch or randomness.is_drawn for randomness in node.all_randomness())
    return node.size != math.inf and not is_random


def on_fixed_part(
    node: IndexedNode,
    view: Callable[[IndexedNode], IndexedNode],
    step: str,
    through: tuple[type[IndexedNode], ...] = (),
) -> IndexedNode:
    """Puts a view beneath the steps that shuffle or repeat the elements, and those of the types in `through`."""
    if is_fixed(node):
        return view(node)
    if isinstance(node, (Shuffle, Lanes, Repeat, Prefetch, *through)):
        return node.with_parents(*(on_fixed_part(parent, view, step, through) for parent in node.parents))
    cause = next(item for item in node.walk() if isinstance(item, IndexedNode) and not is_fixed(item))
    if cause.randomness and not cause.randomness.each_epoch:
        raise ConfigError(f"{step} needs the same records in every run, but {cause.name} has no seed. Give it one.")
    if cause is node:
        raise ConfigError(f"{step} needs the same records in every epoch, so it cannot follow {node.name}.")
    raise ConfigError(
        f"{step} needs the same records in every epoch, so it cannot follow {cause.name} and then {node.name}. "
        f"Move {cause.name} to after {node.name}, or {step} to before both."
    )


def require_random_access(node: IndexedNode, step: str) -> None:
    if node.is_sequential:
        raise ConfigError(
            f"{step} reads records out of order, so it would read large shards that are compressed, or in a bucket, "
            "again for each batch. Build with `compression: none` and, for a bucket, give load a cache_dir that can "
            "hold the split."
        )


class Plans(Generic[_Plan]):
    """A node's plans for its latest epochs. Any thread may ask, and a pickled copy starts empty."""

    def __init__(self) -> None:
        self._by_keys: dict[tuple[int, ...], _Plan] = {}
        self._locks: dict[int, threading.Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def lock(self) -> threading.Lock:
        """Gives the lock that is held while planning. Each process has its own, since a fork may copy a held one."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def get(self, node: IndexedNode, context: ReadContext, make: Callable[[ReadContext], _Plan]) -> _Plan:
        """Finds the plan for the context's epoch and the pipeline's present seeds, or else makes it."""
        keys = tuple(randomness.key(context) for randomness in node.all_randomness())
        plan = self._by_keys.get(keys)
        if plan is not None:
            return plan
        with self.lock():
            if keys not in self._by_keys:
                # A batch can span two rounds of a repeat, and a shuffle after the repeat mixes them all.
                room = min(max(_MOST_PLANNED_ELEMENTS // max(node.parent.limit, 1), 2), _MOST_PLANS)
                self._by_keys = dict([*self._by_keys.items(), (keys, make(context))][-room:])
            return self._by_keys[keys]
