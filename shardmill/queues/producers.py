"""File names, slices and numbers, epoch after epoch. They are computed on demand, with no thread."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from shardmill.errors import ConfigError, OutOfRangeError
from shardmill.queues.components import as_structure
from shardmill.queues.waiting import note_taken
from shardmill.reader.arguments import Paths, match_files, whole_number
from shardmill.reader.dataset import Dataset
from shardmill.reader.elements import collate
from shardmill.reader.sources.files import FilePaths
from shardmill.shards.finding import Pins


class Producer:
    """Gives items, epoch after epoch. The functions named `*_input_producer` make one.

    Calling it takes the next item, so it can be passed to `batch` as it is.
    """

    def __init__(self, items: Dataset, num_epochs: int | None, shuffle: bool, seed: int | None) -> None:
        if not len(items):
            raise ConfigError("There is nothing to produce. Check whatever made the list.")
        epochs = None if num_epochs is None else whole_number("num_epochs", num_epochs, 1)
        self._items = iter((items.shuffle(seed=seed) if shuffle else items).repeat(epochs))
        self._left: list[Any] = []
        self._lock = threading.Lock()
        self._closed = False

    def _take(self, most: int, least: int) -> list[Any]:
        with self._lock:
            while len(self._left) < most and not self._closed:
                try:
                    self._left.append(next(self._items))
                except StopIteration:
                    self._closed = True
            if len(self._left) < least:
                raise OutOfRangeError("The producer's epochs have run out.")
            note_taken()
            taken, self._left = self._left[:most], self._left[most:]
            return taken

    def dequeue(self) -> Any:
        """Takes one item. Raises OutOfRangeError once the epochs have run out."""
        return self._take(1, 1)[0]

    __call__ = dequeue

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("A producer is not a list of tensors. Pass it to batch, or unpack a call: x, y = producer().")

    def dequeue_many(self, n: int) -> Any:
        """Takes a batch of `n`. Raises OutOfRangeError if fewer are left."""
        return collate.stack(self._take(whole_number("n", n, 1), n))

    def dequeue_up_to(self, n: int) -> Any:
        """Takes a batch of `n`, or of those that are left."""
        return collate.stack(self._take(whole_number("n", n, 1), 1))

    def close(self) -> None:
        """Ends the epochs early."""
        self._closed = True


def match_filenames_once(pattern: Paths) -> list[str]:
    """Lists the files that match some globs, sorted. A glob that matches nothing is an error."""
    return list(map(Pins().pin, match_files(pattern)))


def string_input_producer(
    string_tensor: Iterable[Any],
    num_epochs: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    capacity: int = 32,
) -> Producer:
    """Makes a Producer of strings, usually file names for a reader.

    A path through an output folder's `latest` is replaced by its path in the version that is the latest now.

    Args:
        string_tensor: The strings.
        num_epochs: How many times to go through them. The default is for ever.
        shuffle: Whether each epoch has a new random order.
        seed: Fixes those orders.
        capacity: Ignored. It is accepted so that TensorFlow's calls work unchanged.
    """
    strings = [string_tensor] if isinstance(string_tensor, str | bytes | os.PathLike) else string_tensor
    pins = Pins()

    def pin(name: str | bytes) -> str | bytes:
        return pins.pin(name) if isinstance(name, str) else os.fsencode(pins.pin(os.fsdecode(name)))

    return Producer(Dataset(FilePaths([pin(os.fspath(item)) for item in strings])), num_epochs, shuffle, seed)


def range_input_producer(
    limit: int, num_epochs: int | None = None, shuffle: bool = True, seed: int | None = None, capacity: int = 32
) -> Producer:
    """Makes a Producer of the numbers in `range(limit)`. Other arguments are as for `string_input_producer`."""
    return Producer(Dataset.range(limit), num_epochs, shuffle, seed)


def slice_input_producer(
    tensor_list: Any, num_epochs: int | None = None, shuffle: bool = True, seed: int | None = None, capacity: int = 32
) -> Producer:
    """Makes a Producer of tuples of one row of each array. Other arguments are as for `string_input_producer`."""
    return Producer(Dataset.from_tensor_slices(as_structure(tensor_list)), num_epochs, shuffle, seed)
