"""Stops a group of threads together."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from shardmill.errors import OutOfRangeError
from shardmill.queues.waiting import POLL_SECONDS


class Coordinator:
    """Any thread may ask all to stop. `join` waits for them, and raises the first exception reported."""

    def __init__(self, clean_stop_exception_types: tuple[type[BaseException], ...] = (OutOfRangeError,)) -> None:
        self._clean = tuple(clean_stop_exception_types)
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._failure: BaseException | None = None
        self._threads: list[threading.Thread] = []
        self._listeners: list[Callable[[BaseException | None], None]] = []

    def _on_stop(self, listener: Callable[[BaseException | None], None]) -> None:
        with self._lock:
            if not self.should_stop():
                self._listeners.append(listener)
                return
        listener(self._failure)

    def request_stop(self, ex: Any = None) -> None:
        """Asks all threads to stop. `ex` is the exception that caused it, or `sys.exc_info()`."""
        error = ex[1] if isinstance(ex, tuple) else ex
        with self._lock:
            if error is not None and not isinstance(error, self._clean):
                self._failure = self._failure or error
            self._stop.set()
            listeners, self._listeners = self._listeners, []
        for listener in listeners:
            listener(self._failure)

    def should_stop(self) -> bool:
        """Tells whether a stop has been requested."""
        return self._stop.is_set()

    def wait_for_stop(self, timeout: float | None = None) -> bool:
        """Waits until a stop is requested. Returns False if `timeout` seconds pass first."""
        return self._stop.wait(timeout)

    def clear_stop(self) -> None:
        """Forgets the request and its exception, so that the coordinator can be used again."""
        with self._lock:
            self._stop.clear()
            self._failure = None

    @contextlib.contextmanager
    def stop_on_exception(self) -> Iterator[None]:
        """Reports an exception in the `with` statement, instead of raising it."""
        try:
            yield
        except BaseException:
            self.request_stop(sys.exception())

    def register_thread(self, thread: threading.Thread) -> None:
        """Adds a thread to those that `join` waits for."""
        with self._lock:
            self._threads.append(thread)

    def raise_requested_exception(self) -> None:
        """Raises the first exception that was reported, if there is one."""
        if self._failure:
            raise self._failure

    def join(
        self,
        threads: Iterable[threading.Thread] | None = None,
        stop_grace_period_secs: float = 120,
        ignore_live_threads: bool = False,
    ) -> None:
        """Waits for these threads and the registered ones: once a stop is requested, only for the grace period."""
        given, deadline = list(threads or ()), float("inf")
        try:
            while True:
                alive = [thread for thread in (*given, *self._threads) if thread.is_alive()]
                if not alive or time.monotonic() >= deadline:
                    break
                if self.should_stop():
                    deadline = min(deadline, time.monotonic() + stop_grace_period_secs)
                alive[0].join(POLL_SECONDS)
        except KeyboardInterrupt:
            self.request_stop()
            raise
        self.raise_requested_exception()
        if alive and not ignore_live_threads:
            names = ", ".join(thread.name for thread in alive)
            raise RuntimeError(f"These threads did not stop: {names}. Have them check should_stop().")
