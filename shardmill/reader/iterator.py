"""Iterators over a Dataset."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shardmill import messages
from shardmill.errors import ConfigError, OutOfRangeError
from shardmill.reader import mix_state, state
from shardmill.reader.arguments import whole_number
from shardmill.reader.context import EpochClaim, EpochCounter, ReadContext
from shardmill.reader.cursors import Cursor, Place, PositionCursor
from shardmill.reader.elements import collate, structure
from shardmill.reader.elements.ragged import Ragged
from shardmill.reader.nodes import IndexedNode, Node
from shardmill.reader.threads import keeping_interrupts

if TYPE_CHECKING:
    from shardmill.reader.dataset import Dataset


def next_epoch(node: Node) -> int:
    """Finds the epoch that a new iterator over the node would read."""
    return max((counter.next_epoch for counter in node.epoch_counters()), default=0)


def _takes_one(node: Node) -> bool:
    """Tells whether a pipeline ends in `take(1)`, the other usual way to look at an element."""
    return node.name == "take" and node.arguments() == "1"


def _describe_leaf(leaf: Any) -> str:
    if isinstance(leaf, Ragged):
        return f"ragged {_describe_leaf(leaf.values)}"
    array = leaf if hasattr(leaf, "dtype") and not isinstance(leaf, np.character) else collate.to_array(leaf)
    return f"{array.dtype} of rank {array.ndim}"


class DatasetIterator:
    """One pass over a Dataset, as `iter(dataset)` gives it. Its threads end when it does, or is closed or dropped.

    An exception is never mistaken for the end of the data. After one, an indexed pipeline tries the same element
    again, and a stream raises the same exception again.
    """

    def __init__(
        self, node: Node, epoch: int | None = None, counters: Sequence[EpochCounter] = (), look: int = 1
    ) -> None:
        self._look = look
        """A pass that is dropped after so many elements, or fewer, uses no epoch."""
        self._context, self._claim = ReadContext(epoch=0), EpochClaim()  # To be closed if the epoch is refused.
        self._counters = counters
        self._start(node, epoch, 0)

    def _start(self, node: Node, epoch: int | None, position: int, place: Place = None) -> None:
        self.close()
        epoch = next_epoch(node) if epoch is None else whole_number("epoch", epoch, 0)
        self._claim = EpochClaim([*node.epoch_counters(), *self._counters], epoch)
        self._node = node
        self._context = ReadContext(epoch, reads_on=True, is_resumed=position > 0)
        self._position = position
        self._waited = 0.0
        self._is_stream = not isinstance(node, IndexedNode)
        self._place = place
        """A stream's, after the last element. It is noted each time, since an exception leaves a cursor halfway."""
        self._cursor: Cursor | None = None
        self._failure: BaseException | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._failure:
            raise self._failure
        if self._position >= self._look and not self._claim.is_final and not _takes_one(self._node):
            self._claim.make_final()
        began = perf_counter()
        try:
            if self._cursor is None:
                self._cursor = self._open()
            element = next(self._cursor)
            if self._is_stream:
                self._place = self._cursor.place()
        except StopIteration:
            if self._position < self._look:
                self._claim.make_final()
            self.close()
            raise
        except BaseException as error:
            self._recover(error)
            raise
        finally:
            self._waited += perf_counter() - began
        self._position += 1
        if self._position == 1:
            self._claim.give_back()
        return element

    def _open(self) -> Cursor:
        if not self._is_stream:
            return self._node.cursor_from(self._context, self._position)
        cursor = self._node.cursor(self._context)
        if self._place is not None:
            cursor.restore(self._place)
        return cursor

    def _recover(self, error: BaseException) -> None:
        """Ends the work in progress, and prepares the next call to try again or to fail again."""
        self.close()
        if isinstance(self._node, IndexedNode):
            self._context = self._context.reopened()
            self._cursor = None
        else:
            self._failure = error

    def get_next(self) -> Any:
        """Returns the next element, as `next` does, but raises OutOfRangeError at the end."""
        try:
            return next(self)
        except StopIteration:
            raise OutOfRangeError("The dataset has no more elements.") from None

    def close(self) -> None:
        """Ends the pass and its threads."""
        self._claim.give_back()
        self._context.close()
        self._cursor = PositionCursor(lambda _: iter(()))

    def __del__(self) -> None:
        with keeping_interrupts():
            self.close()

    def stats(self) -> dict[str, Any]:
        """Reports, in seconds, how long this pass has kept its consumer waiting, and each step's own time.

        Steps are in the pipeline's order. Their times are summed over threads, so they may exceed the wait.
        After a `mix`, `epochs` says how often each name has been read through.

        Examples:
            >>> from shardmill import Dataset
            >>> iterator = iter(Dataset.range(5).map(abs).map(float))
            >>> _ = list(iterator)
            >>> list(iterator.stats()), list(iterator.stats()["steps"])
            (['waited', 'steps'], ['map', 'map 2'])
        """
        stopwatches, steps = dict(self._context.stopwatches), {}
        counts: collections.Counter[str] = collections.Counter()
        for node in dict.fromkeys(self._node.walk()):
            counts[node.name] += 1
            if node in stopwatches:
                label = node.name if counts[node.name] == 1 else f"{node.name} {counts[node.name]}"
                steps[label] = stopwatches.pop(node).seconds
        nested = {f"nested {name}": each.seconds for name, each in stopwatches.items() if isinstance(name, str)}
        epochs = mix_state.epochs(self._node, self._position, self._context)
        return {"waited": self._waited, "steps": steps | nested, **epochs}

    def state_dict(self) -> dict[str, Any]:
        """Saves how far this pass has come, as a small dict that can be written as JSON.

        It counts the elements that were returned, and not those that were prefetched. It is the same on every rank,
        unless the pipeline has `shard`, or a step that makes a stream after `distribute`.

        Examples:
            >>> from shardmill import Dataset
            >>> numbers = Dataset.range(5)
            >>> first, second = iter(numbers), iter(numbers)
            >>> int(next(first))
            0
            >>> second.load_state_dict(first.state_dict())
            >>> int(next(second))
            1
        """
        saved = state.save(self._node, self._context.epoch, self._position, self._place)
        return saved | mix_state.save(self._node, self._position, self._context)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resumes from a `state_dict`, with the element that would have come next. Later iterators follow its epoch.

        An indexed pipeline resumes at once. A stream refills its buffers when the next element is asked for, and
        a generator is run again from its start. A state from other data or other steps is refused,
        though a `mix` may have other weights and more names.
        """
        restored, origins = mix_state.restore(self._node, state_dict)
        self._start(self._node, restored.epoch, restored.position, restored.stream and restored.stream.place)
        self._context = dataclasses.replace(self._context, origins=origins)
        self._claim.make_final()

    def initialize(self, dataset: Dataset | None = None) -> None:
        """Starts again, on the same dataset or on another whose elements have the same structure and types."""
        if dataset is None:
            self._start(self._node, None, 0)
            return
        _require_same_form(self._node, dataset._node)
        self._start(dataset._node, None, 0)


def peek(node: Node) -> list[Any]:
    """Reads the first element without using up an epoch. Returns it in a list, which is empty if the node is."""
    with ReadContext(next_epoch(node)) as context:
        return node.cursor(context).read(1)


def _form(node: Node) -> dict[structure.Path, str]:
    """Describes each leaf of the first element, if there is one."""
    first = peek(node)
    if not first:
        return {}
    return {path: _describe_leaf(leaf) for path, leaf in structure.leaves(first[0])}


def _require_same_form(before: Node, after: Node) -> None:
    old, new = _form(before), _form(after)
    if not old or not new:
        return
    for path in sorted(old.keys() | new.keys(), key=str):
        if old.get(path) != new.get(path):
            raise ConfigError(
                f"The datasets differ in structure: {structure.name_of(path)} was {old.get(path, 'absent')}, "
                f"and is now {new.get(path, 'absent')}. Use an iterator for each."
            )


class FeedableIterator:
    """Iterates over several named datasets, and keeps its place in each. `feed[name]` is that dataset's iterator.

    Examples:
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
        """Returns the next element of the dataset of that name. Raises OutOfRangeError at its end."""
        return self[name].get_next()
