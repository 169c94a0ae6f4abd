"""pack."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from shardmill import messages
from shardmill.codec.data import Array, Integers, offsets_of
from shardmill.errors import ConfigError
from shardmill.reader.elements import collate
from shardmill.reader.elements.blocks import Block, Slices
from shardmill.reader.elements.ragged import expand_ranges
from shardmill.reader.node import Node, Pass

_GRAIN_TOKENS = 1 << 18


class Pack(Node):
    """Window `i` is tokens [i * length, (i + 1) * length) of all the records laid end to end."""

    name = "pack"
    passes_blocks = True

    def __init__(self, parent: Node, feature: str, length: int, eos: int | None) -> None:
        self._feature, self._length, self._eos = feature, length, eos
        if parent.is_indexed and (parent.size == math.inf or parent.epoch_counters()):
            raise ConfigError(
                "pack needs the same records in every epoch. Put shuffle, repeat and random maps after it."
            )
        super().__init__(parent)

    def _tokens_of(self, element: Any) -> Any:
        if not isinstance(element, Mapping) or self._feature not in element:
            suggestion = messages.suggest(self._feature, element) if isinstance(element, Mapping) else "Use dicts."
            raise ConfigError(f"pack needs the feature {self._feature!r}, which the elements lack. {suggestion}")
        return element[self._feature]

    def _documents(self, positions: Integers, run: Pass) -> tuple[Array, Integers]:
        """Their tokens end to end, each with its `eos`, and where each starts."""
        block = self.parent.fetch(positions, run)
        if self.parent.is_columnar:
            rows = self._tokens_of(block.stack())
        else:
            rows = collate.stack_ragged(
                (self._feature,), [np.atleast_1d(self._tokens_of(e)) for e in block.elements()], 0
            )
        if isinstance(rows, np.ndarray):
            tokens, starts = rows.ravel(), np.arange(len(rows) + 1) * (rows.size // len(rows))
        else:
            tokens, starts = rows.values, rows.row_splits
        self._check(tokens)
        if self._eos is None:
            return tokens, starts
        return np.insert(tokens, starts[1:], self._eos), starts + np.arange(len(starts))

    def _check(self, tokens: Array) -> None:
        if tokens.ndim != 1 or (tokens.size and tokens.dtype.kind not in "iu"):
            raise ConfigError(f"pack needs {self._feature!r} to be a list of integers, before any batch.")
        if tokens.size and not np.iinfo(tokens.dtype).min <= (self._eos or 0) <= np.iinfo(tokens.dtype).max:
            raise ConfigError(f"eos is {self._eos}, which {self._feature!r}, of {tokens.dtype}, cannot hold.")

    def measure(self) -> int:
        size, grain, run = int(self.parent.size), self.parent.grain, Pass(0)
        runs = (np.arange(first, min(first + grain, size)) for first in range(0, size, grain))
        lengths = [np.diff(self._documents(positions, run)[1]) for positions in runs]
        self._starts = offsets_of(np.concatenate([np.empty(0, np.int64), *lengths]))
        return int(self._starts[-1]) // self._length

    @property
    def grain(self) -> int:
        return max(_GRAIN_TOKENS // self._length, 1)

    def arguments(self) -> str:
        return f"{self._feature!r}, {self._length}, eos={self._eos}"

    def fetch(self, positions: Integers, run: Pass) -> Block:
        begins = positions * self._length
        first, last = (np.searchsorted(self._starts, at, "right") - 1 for at in (begins, begins + self._length - 1))
        needed = np.unique(expand_ranges(first, offsets_of(last - first + 1)))
        tokens, starts = self._documents(needed, run)
        offsets = starts[np.searchsorted(needed, first)] + begins - self._starts[first]
        windows = np.lib.stride_tricks.sliding_window_view(tokens, self._length)
        return Slices({self._feature: windows}, offsets)

    def stream(self, run: Pass) -> Iterator[Any]:
        held = np.empty(0, np.uint8)  # Any type of token takes over from this one.
        for element in self.parent.iterate(run):
            self._check(tokens := np.asarray(self._tokens_of(element)))
            tokens = tokens if tokens.size else tokens.astype(held.dtype)
            held = np.concatenate([held, tokens, *([] if self._eos is None else [np.array([self._eos])])])
            whole = len(held) // self._length * self._length
            yield from ({self._feature: window} for window in held[:whole].reshape(-1, self._length))
            held = held[whole:]
