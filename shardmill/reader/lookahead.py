"""Serves `data[i]`. While the positions follow one another, it fetches ever more elements at once."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from shardmill.errors import ShardmillError
from shardmill.reader.context import ReadContext
from shardmill.reader.nodes import IndexedNode

_MOST_AHEAD = 512


class Lookahead:
    """Each element is handed out once, so no two callers share an array. Threads may share one."""

    def __init__(self) -> None:
        self._ready: dict[tuple[int, int], Any] = {}
        self._next, self._count = -1, 1

    def __reduce__(self) -> tuple[Any, ...]:
        return Lookahead, ()

    def element(self, node: IndexedNode, epoch: int, position: int) -> Any:
        try:
            return self._ready.pop((epoch, position))
        except KeyError:
            pass
        is_next = position == self._next and node.is_columnar  # A user's function is never called ahead.
        count = min(2 * self._count, _MOST_AHEAD, node.fetch_size, node.limit - position) if is_next else 1
        self._next, self._count = position + count, count
        with ReadContext(epoch) as context:
            if count > 1:
                with contextlib.suppress(ShardmillError):  # A later record's fault is raised when that is asked for.
                    first, *rest = node.fetch(np.arange(position, position + count), context).elements()
                    self._ready = {(epoch, later): element for later, element in enumerate(rest, position + 1)}
                    return first
            [element] = node.fetch(np.array([position]), context).elements()
        return element
