"""pack: the tokens of all the elements laid end to end, and divided into windows of one length."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill import messages
from shardmill.codec.data import Array, Integers, offsets_of
from shardmill.errors import ConfigError
from shardmill.reader.context import ReadContext
from shardmill.reader.cursors import ChainCursor, Cursor
from shardmill.reader.elements import collate
from shardmill.reader.elements.ragged import Ragged, expand_ranges
from shardmill.reader.elements.selections import Selection, Slices
from shardmill.reader.nodes import IndexedNode, Node, StreamNode

_TOKENS_PER_FETCH = 1 << 18


def _is_list(value: Any) -> bool:
    return isinstance(value, list | Ragged) or getattr(value, "ndim", 0) > 0


@dataclass(frozen=True)
class Packing:
    """The arguments of `pack`."""

    feature: str
    length: int
    eos: int | None

    def tokens_of(self, element: Any) -> Any:
        """Looks the feature up in an element or a batch."""
        if not isinstance(element, Mapping) or self.feature not in element:
            suggestion = messages.suggest(self.feature, element) if isinstance(element, Mapping) else "Use dicts."
            raise ConfigError(f"pack needs the feature {self.feature!r}, which the elements lack. {suggestion}")
        return element[self.feature]

    def warn_of_others(self, element: Mapping[str, Any]) -> None:
        """Names the lists that the windows leave out, since they may belong to the tokens, as labels do."""
        others = [name for name, value in element.items() if name != self.feature and _is_list(value)]
        if others:
            warnings.warn(
                f"pack keeps only {self.feature!r}, and leaves out {messages.listing(others)}. Pack each list by "
                f"itself and zip the windows. If they are not needed, load with features=[{self.feature!r}].",
                stacklevel=1,
            )

    def check(self, tokens: Array) -> None:
        """Checks that the tokens are a list of integers, of a type that can hold `eos`."""
        if tokens.ndim != 1 or (tokens.size and tokens.dtype.kind not in "iu"):
            raise ConfigError(f"pack needs {self.feature!r} to be a list of integers, before any batch.")
        if (
            tokens.dtype.kind in "iu"
            and not np.iinfo(tokens.dtype).min <= (self.eos or 0) <= np.iinfo(tokens.dtype).max
        ):
            raise ConfigError(f"eos is {self.eos}, which {self.feature!r}, of {tokens.dtype}, cannot hold.")


class Pack(IndexedNode):
    """Window `i` is tokens [i * length, (i + 1) * length). Making the node counts every element's tokens."""

    name = "pack"
    keeps_columnar = True

    def __init__(self, parent: IndexedNode, packing: Packing) -> None:
        if parent.size == math.inf or parent.epoch_counters():
            raise ConfigError(
                "pack needs the same records in every epoch. Put shuffle, repeat and random maps after it."
            )
        self._packing = packing
        self._starts = _count_tokens(parent, packing)
        super().__init__(parent)

    def measure(self) -> int:
        return int(self._starts[-1]) // self._packing.length

    @property
    def fetch_size(self) -> int:
        return max(_TOKENS_PER_FETCH // self._packing.length, 1)

    def arguments(self) -> str:
        return f"{self._packing.feature!r}, {self._packing.length}, eos={self._packing.eos}"

    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        length = self._packing.length
        begins = positions * length
        first = np.searchsorted(self._starts, begins, "right") - 1
        last = np.searchsorted(self._starts, begins + length - 1, "right") - 1
        needed = np.unique(expand_ranges(first, offsets_of(last - first + 1)))
        tokens, starts = _fetch_tokens(self.parent, needed, self._packing, context)
        offsets = starts[np.searchsorted(needed, first)] + begins - self._starts[first]
        windows = np.lib.stride_tricks.sliding_window_view(tokens, length)
        return Slices({self._packing.feature: windows}, offsets)


def _fetch_tokens(
    node: IndexedNode, positions: Integers, packing: Packing, context: ReadContext
) -> tuple[Array, Integers]:
    """Joins the tokens of some elements, each with its `eos`. Returns them, and where each element's start."""
    selection = node.fetch(positions, context)
    if node.is_columnar:
        lists = packing.tokens_of(selection.stack())
    else:
        arrays = [np.atleast_1d(packing.tokens_of(element)) for element in selection.elements()]
        lists = collate.stack_ragged((packing.feature,), arrays, 0)
    if isinstance(lists, np.ndarray):
        tokens, starts = lists.ravel(), np.arange(len(lists) + 1) * (lists.size // len(lists))
    else:
        tokens, starts = lists.values, lists.row_splits
    packing.check(tokens)
    if packing.eos is None:
        return tokens, starts
    return np.insert(tokens, starts[1:], packing.eos), starts + np.arange(len(starts))


def _count_tokens(node: IndexedNode, packing: Packing) -> Integers:
    """Reads every element, and returns where the tokens of each start, followed by their total."""
    lengths: list[Integers] = [np.empty(0, np.int64)]
    with ReadContext(epoch=0) as context:
        for positions in node.position_ranges():
            _, starts = _fetch_tokens(node, positions, packing, context)
            lengths.append(np.diff(starts))
        for element in node.cursor(context).read(1):
            packing.warn_of_others(element)
    return offsets_of(np.concatenate(lengths))


class StreamPack(StreamNode):
    name = "pack"

    def __init__(self, parent: Node, packing: Packing) -> None:
        super().__init__(parent)
        self._packing = packing

    def cursor(self, context: ReadContext) -> Cursor:
        return _PackCursor(self.parent.cursor(context), self._packing)


class _PackCursor(ChainCursor):
    def __init__(self, source: Cursor, packing: Packing) -> None:
        super().__init__()
        self._source = source
        self._packing = packing
        self._leftover: Array = np.empty(0, np.int64)
        self._dtype: np.dtype[Any] | None = None
        """The type of the tokens so far. An empty list, which may have any, does not count."""
        self._is_first = True

    def next_part(self) -> Iterable[Any]:
        """Adds the next element's tokens to those left over, and returns the windows that they fill."""
        packing = self._packing
        element = next(self._source)
        tokens = np.asarray(packing.tokens_of(element))
        packing.check(tokens)
        if self._is_first:
            self._is_first = False
            packing.warn_of_others(element)
        if tokens.size:
            self._dtype = tokens.dtype if self._dtype is None else np.promote_types(self._dtype, tokens.dtype)
        dtype = self._dtype
        if dtype is None:
            dtype = tokens.dtype if tokens.dtype.kind in "iu" else self._leftover.dtype
        end = np.array([] if packing.eos is None else [packing.eos], dtype)
        joined = np.concatenate([self._leftover, tokens, end], dtype=dtype, casting="unsafe")
        whole = len(joined) // packing.length * packing.length
        self._leftover = joined[whole:]
        return [{packing.feature: window} for window in joined[:whole].reshape(-1, packing.length)]
