"""Background work that ends when its consumer does."""

from __future__ import annotations

import atexit
import collections
import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

AUTOTUNE = -1
"""For `num_parallel_calls`, a thread for each core. For a prefetch buffer, a few elements."""

JOIN_SECONDS = 2
"""A thread that is stuck in users' code for longer is left to end by itself."""


class Scope:
    """The background work of one iterator. An exception's traceback can keep a generator alive, so
    its `finally` cannot be relied on to end threads."""

    def __init__(self) -> None:
        self._stops: list[Callable[[], object]] = []
        self.is_closed = False

    @contextlib.contextmanager
    def until_closed(self, stop: Callable[[], object]) -> Iterator[None]:
        self._stops.append(stop)
        _busy[self] = os.getpid()
        try:
            yield
        finally:
            owner = _busy.get(self)
            self._stops.remove(stop)
            if not self._stops:
                _busy.pop(self, None)
            if owner == os.getpid():  # A forked child has copies of the locks, but not the threads.
                stop()

    def close(self) -> None:
        self.is_closed = True
        if _busy.get(self) == os.getpid():
            for stop in list(self._stops):
                stop()


_busy: dict[Scope, int] = {}


@atexit.register
def _close_all() -> None:
    while _busy:
        scope = next(iter(_busy))
        scope.close()
        _busy.pop(scope, None)


def map_in_order(function: Callable[[Any], Any], items: Iterable[Any], threads: int, scope: Scope) -> Iterator[Any]:
    """Results come in the order of the items, and so does any exception."""
    if threads == 1:
        for item in items:
            yield function(item)
        return
    pool = ThreadPoolExecutor(threads, "shardmill-map")
    pending: collections.deque[Any] = collections.deque()
    source, failure = iter(items), None
    with scope.until_closed(
        lambda: pool.shutdown(threading.current_thread() is threading.main_thread(), cancel_futures=True)
    ):
        while True:
            try:
                for item in itertools.islice(source, 0 if failure else 2 * threads - len(pending)):
                    pending.append(pool.submit(function, item))
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                failure = error
            if not pending:
                break
            yield pending.popleft().result()
    if failure:
        raise failure


class _Producer:
    def __init__(self, items: Iterator[Any], capacity: int) -> None:
        self._items: Iterator[Any] | None = items
        self._capacity = capacity
        self._ready: collections.deque[Any] = collections.deque()
        self._changed = threading.Condition()
        self._finished = self._stopping = False
        self._failure: BaseException | None = None
        self._thread = threading.Thread(target=self._produce, name="shardmill-prefetch", daemon=True)

    def _produce(self) -> None:
        items, self._items = self._items, None
        try:
            for item in items or ():
                with self._changed:
                    self._ready.append(item)
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: self._stopping or len(self._ready) < self._capacity)
                if self._stopping:
                    break
        except BaseException as error:
            self._failure = error
        finally:
            with self._changed:
                self._finished = True
                self._changed.notify_all()

    def consume(self) -> Iterator[Any]:
        self._thread.start()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._ready or self._finished)
                if not self._ready:
                    break
                item = self._ready.popleft()
                self._changed.notify_all()
            yield item
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(JOIN_SECONDS)


def in_background(items: Iterator[Any], capacity: int, scope: Scope) -> Iterator[Any]:
    """The same items, made up to `capacity` ahead by a thread. Its exception comes after those before it."""
    producer = _Producer(items, capacity)
    del items  # The thread holds the last reference, so the steps before it end when it does.
    with scope.until_closed(producer.stop):
        yield from producer.consume()
