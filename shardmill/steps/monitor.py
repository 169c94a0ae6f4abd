"""What the workers of one process share about a build.

Locally that process is the whole build, so progress, errors and a request to stop pass through
here at once. On a cluster each process has its own, and the output does not depend on it.
"""

from __future__ import annotations

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

Phase = Literal["Scanning", "Finding classes", "Encoding", "Checking keys", "Writing"]


class Stopped(Exception):
    """Ends a step because another has failed, or the user has asked."""


class Progress(NamedTuple):
    phase: Phase
    done: int
    total: int


class Monitor:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._phase: Phase = "Scanning"
        self._done: Counter[Phase] = Counter()
        self._totals: Counter[Phase] = Counter()
        self._rejects: dict[int, int] = {}
        self._stopping = False
        self.failure: Exception | None = None

    def expect(self, phase: Phase, total: int) -> None:
        self._totals[phase] = total

    def advance(self, phase: Phase, amount: int) -> None:
        """Counts work that is done. It is also where a step learns that it should stop."""
        if self._stopping:
            raise Stopped
        with self._lock:
            self._phase = phase
            self._done[phase] += amount

    @property
    def progress(self) -> Progress:
        with self._lock:
            return Progress(self._phase, self._done[self._phase], self._totals[self._phase])

    def stop(self) -> None:
        self._stopping = True

    def count_rejects(self, first_row: int, count: int) -> None:
        if count:
            with self._lock:
                self._rejects[first_row] = count

    def rejects_before(self, row: int) -> int:
        """As far as this process knows."""
        with self._lock:
            return sum(count for first_row, count in self._rejects.items() if first_row < row)

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        """In a watched build, keeps the first failure as it was raised, and stops the other workers."""
        try:
            if self._stopping:
                raise Stopped
            yield
        except Exception as error:
            with self._lock:
                if self in _watched and not self._stopping:  # A cluster retries the step instead.
                    self.failure, self._stopping = error, True
            raise


_monitors: dict[str, Monitor] = {}
_watched: set[Monitor] = set()


def monitor_of(version: str) -> Monitor:
    return _monitors.get(version) or _monitors.setdefault(version, Monitor())


@contextlib.contextmanager
def watch(version: str) -> Iterator[Monitor]:
    """For the process that launches a build."""
    monitor = monitor_of(version)
    _watched.add(monitor)
    try:
        yield monitor
    finally:
        _watched.remove(monitor)
        del _monitors[version]
