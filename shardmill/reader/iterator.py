"""Iterators over a Dataset."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shardmill import messages
from shardmill.errors import ConfigError, OutOfRangeError
from shardmill.reader import state
from shardmill.reader.elements import collate, structure
from shardmill.reader.elements.ragged import Ragged
from shardmill.reader.node import Node, Pass, whole_number

if TYPE_CHECKING:
    from shardmill.reader.dataset import Dataset


def next_epoch(node: Node) -> int:
    return max((chance.next_epoch for chance in node.epoch_counters()), default=0)


def _describe_leaf(leaf: Any) -> str:
    if isinstance(leaf, Ragged):
        return f"ragged {_describe_leaf(leaf.values)}"
    array = leaf if hasattr(leaf, "dtype") and not isinstance(leaf, np.character) else collate.to_array(leaf)
    return f"{array.dtype} of rank {array.ndim}"


class DatasetIterator:
    """One pass over a Dataset. Its threads end when it does, or when it is closed or dropped."""

    def __init__(self, node: Node, epoch: int | None = None) -> None:
        self._run = Pass(0)
        self._start(node, epoch, 0)

    def _start(self, node: Node, epoch: int | None, position: int) -> None:
        self.close()
        epoch = next_epoch(node) if epoch is None else whole_number("epoch", epoch, 0)
        for chance in node.epoch_counters():
            chance.next_epoch = epoch + 1
        self._node, self._run, self._position = node, Pass(epoch), position
        self._elements: Iterator[Any] | None = None
        self._failure: BaseException | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._failure:
            raise self._failure
        try:
            if self._elements is None:
                self._elements = self._node.iterate(self._run, self._position)
            element = next(self._elements)
        except BaseException as error:
            self.close()
            if not isinstance(error, StopIteration):  # A failure must never pass for the end of the data.
                self._run = Pass(self._run.epoch)
                self._elements, self._failure = None, None if self._node.is_indexed else error
            raise
        self._position += 1
        return element

    def get_next(self) -> Any:
        """The next element. Raises OutOfRangeError at the end."""
        try:
            return next(self)
        except StopIteration:
            raise OutOfRangeError("The dataset has no more elements.") from None

    def close(self) -> None:
        """Ends the pass and its threads."""
        self._run.scope.close()
        self._elements = iter(())
        self._run.memo.clear()

    def __del__(self) -> None:
        self.close()

    def state_dict(self) -> dict[str, Any]:
        """The place after the last element that was returned, as small JSON. It is the same on every rank."""
        return state.save(self._node, self._run.epoch, self._position)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Goes on from a saved place, in a time that does not depend on it. Later iterators follow its epoch."""
        restored = state.restore(self._node, state_dict)
        self._start(self._node, restored.epoch, restored.position)

    def initialize(self, dataset: Dataset | None = None) -> None:
        """Starts again, on the same dataset or on another whose elements have the same structure and types."""
        if dataset is None:
            self._start(self._node, None, 0)
            return
        old, new = _first_form(self._node), _first_form(dataset._node)
        for path in sorted(old.keys() | new.keys(), key=str) if old and new else ():
            if old.get(path) != new.get(path):
                raise ConfigError(
                    f"The datasets differ in structure: {structure.name_of(path)} was {old.get(path, 'absent')}, "
                    f"and is now {new.get(path, 'absent')}. Use an iterator for each."
                )
        self._start(dataset._node, None, 0)


def peek(node: Node) -> list[Any]:
    """The first element, if there is one, without using up an epoch."""
    run = Pass(next_epoch(node))
    try:
        return list(itertools.islice(node.iterate(run), 1))
    finally:
        run.scope.close()


def _first_form(node: Node) -> dict[structure.Path, str]:
    return {path: _describe_leaf(leaf) for first in peek(node) for path, leaf in structure.leaves(first)}


class FeedableIterator:
    """Several datasets by name, each of which keeps its place.

    >>> from shardmill import Dataset
    >>> feed = FeedableIterator(train=Dataset.range(100), validation=Dataset.range(7, 9))
    >>> [int(feed.get_next(name)) for name in ("train", "validation", "train")]
    [0, 7, 1]
    """

    def __init__(self, **datasets: Dataset) -> None:
        self._iterators = {name: dataset.iterator() for name, dataset in datasets.items()}

    def __getitem__(self, name: str) -> DatasetIterator:
        if name not in self._iterators:
            raise ConfigError(f"There is no dataset {name!r}. {messages.suggest(name, self._iterators)}")
        return self._iterators[name]

    def get_next(self, name: str) -> Any:
        return self[name].get_next()
