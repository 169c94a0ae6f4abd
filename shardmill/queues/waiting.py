"""Waits that cannot last for ever by mistake."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from shardmill.errors import ConfigError

POLL_SECONDS = 0.05


class Halted(BaseException):
    """Ends a runner's thread that is waiting on a queue. `except Exception` in users' code lets it pass."""


class Halt:
    """Tells some threads to end, and with them any threads that they started."""

    def __init__(self) -> None:
        self.requested = False
        self._parent = current_halt()

    def is_set(self) -> bool:
        return self.requested or (self._parent is not None and self._parent.is_set())


class HaltingThread(threading.Thread):
    def __init__(self, target: Callable[[], None], halt: Halt, daemon: bool) -> None:
        super().__init__(target=target, name="shardmill-queue", daemon=daemon)
        self.halt = halt
        self.has_taken = False
        """Whether the example that it is making has used up any input."""


def note_taken() -> None:
    """Records that this thread, if it is a runner's, has used up some input."""
    thread = threading.current_thread()
    if isinstance(thread, HaltingThread):
        thread.has_taken = True


def current_halt() -> Halt | None:
    return getattr(threading.current_thread(), "halt", None)


def wait_for(changed: threading.Condition, ready: Callable[[], object], timeout: float | None, what: str) -> None:
    """Waits on a held condition until `ready()`. Raises TimeoutError, or Halted if the thread must end."""
    if ready():
        return
    halt = current_halt()
    deadline = None if timeout is None else time.monotonic() + timeout
    while not ready():
        if halt and halt.is_set():
            raise Halted
        if deadline is None and threading.active_count() == 1:
            raise ConfigError(
                f"This would wait for ever for {what}, since there is no other thread. "
                "Add a QueueRunner, close the queue, or pass a timeout."
            )
        if deadline is not None and time.monotonic() >= deadline:
            raise TimeoutError(f"Waited {timeout} s for {what}.")
        changed.wait(POLL_SECONDS if deadline is None else min(POLL_SECONDS, deadline - time.monotonic()))
