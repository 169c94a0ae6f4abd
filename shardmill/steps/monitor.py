"""The progress, the first error and the request to stop, as the workers of one process share them.

Locally that process is the whole build. On a cluster each process has its own, and the output does not depend on it.
"""

from __future__ import annotations

import contextlib
import enum
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple


class Phase(enum.StrEnum):
    """What a build is doing, with the words that its progress bar shows."""

    SCAN = "Scanning"
    FIT = "Fitting"
    ENCODE = "Encoding"
    COMPARE = "Comparing rows"
    WRITE = "Writing"


class Stopped(Exception):
    """Ends a step because another has failed, or the user has asked."""


class Progress(NamedTuple):
    phase: Phase
    done: int
    total: int


class Monitor:
    """Get it with `monitor_of`. A pickled one arrives as the receiving process's own monitor of the same build."""

    def __init__(self, token: str) -> None:
        self.token = token
        self._lock = threading.Condition()
        self._working = 0
        self._phase = Phase.SCAN
        self._done: Counter[Phase] = Counter()
        self._totals: Counter[Phase] = Counter()
        self._rejects: dict[int, int] = {}
        self.is_stopping = self.keeps_failures = False
        self.failure: Exception | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return monitor_of, (self.token,)

    def expect(self, phase: Phase, total: int) -> None:
        self._totals[phase] = total

    def expect_more(self, phase: Phase, amount: int) -> None:
        self._totals[phase] += amount

    def advance(self, phase: Phase, amount: int) -> None:
        """Counts work that is done. It is also where a step learns that it should stop."""
        if self.is_stopping:
            raise Stopped
        with self._lock:
            self._phase = phase
            self._done[phase] += amount

    @property
    def progress(self) -> Progress:
        with self._lock:
            return Progress(self._phase, self._done[self._phase], self._totals[self._phase])

    def stop(self) -> None:
        self.is_stopping = True

    def count_rejects(self, first_row: int, count: int) -> None:
        if count:
            with self._lock:
                self._rejects[first_row] = count

    def rejects_before(self, row: int) -> int:
        """Counts the rejects of earlier rows, as far as this process knows them."""
        with self._lock:
            return sum(count for first_row, count in self._rejects.items() if first_row < row)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Surrounds a worker's work. In a local build, it keeps the first failure and stops the other workers."""
        with self._lock:
            if self.is_stopping:
                raise Stopped
            self._working += 1
        try:
            yield
        except Exception as error:
            with self._lock:
                if self.keeps_failures and not self.is_stopping:  # A cluster retries the step instead.
                    self.failure, self.is_stopping = error, True
            raise
        finally:
            with self._lock:
                self._working -= 1
                self._lock.notify_all()

    def wait_for_workers(self, seconds: float) -> None:
        """Waits until no worker is at work. Beam returns on the first failure, while the others may still write."""
        with self._lock:
            self._lock.wait_for(lambda: not self._working, seconds)


_monitors: dict[str, Monitor] = {}


def monitor_of(token: str) -> Monitor:
    """Finds or makes this process's monitor of the build that has this token."""
    return _monitors.get(token) or _monitors.setdefault(token, Monitor(token))


@contextlib.contextmanager
def watch(token: str, keeps_failures: bool) -> Iterator[Monitor]:
    """Gives the launcher a build's monitor, and forgets it afterwards.

    A monitor that was stopped stays, for any step that is slow to see it.
    """
    monitor = monitor_of(token)
    monitor.keeps_failures = keeps_failures
    try:
        yield monitor
    finally:
        if monitor.failure or not monitor.is_stopping:
            del _monitors[token]
