"""Calls a slow `transform` in other processes, since threads would take turns in Python code."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shardmill.steps.usercode.transform import UserTransform
from shardmill.steps.usercode.watching import Digests

_WORTH_SECONDS = 0.25
"""A `transform` that has not yet computed for so long stays in the threads. Starting a process takes about as long."""


def _call(transform: UserTransform, batch: pa.RecordBatch) -> tuple[Any, Digests]:
    return transform.load()(batch), transform.imported_files()


class TransformPool:
    """The processes of one local build. They talk through pipes, and open no port."""

    def __init__(self, workers: int, expected_seconds: float) -> None:
        """If the `transform` is expected to compute for long, even its first call goes to a process."""
        self._workers, self._lock = workers, threading.Lock()
        self._executor: Any = None
        self._seconds = expected_seconds / 4
        self._is_usable = workers > 1
        self.imported: Digests = {}

    def call(self, transform: UserTransform, batch: pa.RecordBatch) -> Any:
        """Gives the function's result. If a process fails on a batch, this thread tries it, and raises the error."""
        if self._is_usable and self._seconds >= _WORTH_SECONDS and len(batch) > 1:
            with contextlib.suppress(Exception):
                result, imported = self._started().submit(_call, transform, batch).result()
                self.imported = self.imported | imported
                return result
            result = transform.load()(batch)
            self._is_usable = False  # It works only here, as when it needs what the launcher has set up.
            return result
        started = time.thread_time()
        try:
            return transform.load()(batch)
        finally:
            self._seconds += time.thread_time() - started

    def _started(self) -> Any:
        import loky

        with self._lock:
            self._executor = self._executor or loky.ProcessPoolExecutor(self._workers)
            return self._executor

    def close(self) -> None:
        self._is_usable = False
        if self._executor:
            self._executor.shutdown(kill_workers=True)


@dataclass(frozen=True)
class PooledTransform(UserTransform):
    pool: TransformPool

    def load(self) -> Callable[[pa.RecordBatch], Any]:
        plain = UserTransform(self.name, self.folder, self.code, self.watched)
        plain.load()
        return functools.partial(self.pool.call, plain)

    def imported_files(self) -> Digests:
        return self.pool.imported | super().imported_files()
