"""The threads of one iterator, and the two kinds of background work that they do."""

from __future__ import annotations

import _thread
import atexit
import collections
import contextlib
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any

from shardmill.errors import CancelledError
from shardmill.reader import timing

AUTOTUNE = -1
"""Asks for a default: a thread for each core as `num_parallel_calls`, or a few elements as a prefetch buffer."""

JOIN_SECONDS = 2
"""A thread that is stuck in users' code for longer is left to end by itself."""


def _is_interrupted() -> bool:
    """Tells whether this thread is cleaning up after Ctrl-C."""
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _can_wait_for(thread: threading.Thread) -> bool:
    """Tells whether waiting could end. The garbage collector may ask in that very thread, or as Python shuts down."""
    return thread is not threading.current_thread() and not sys.is_finalizing()


class Task:
    """A function that has one of a pool's threads to itself until it returns."""

    def __init__(self, function: Callable[[], None], thread: threading.Thread) -> None:
        self._function: Callable[[], None] | None = function
        self._thread = thread
        self.done = threading.Event()

    def run(self) -> None:
        """Calls the function and lets go of it, so that a finished task keeps no data alive."""
        assert self._function is not None
        self._function()
        self._function = None

    def wait(self, timeout: float) -> None:
        """Waits until the thread is back in the pool, or the time is up. After Ctrl-C it does not wait."""
        if _can_wait_for(self._thread) and not _is_interrupted():
            self.done.wait(timeout)


@contextlib.contextmanager
def keeping_interrupts() -> Iterator[None]:
    """Surrounds a wait in a finalizer, where Python would drop a KeyboardInterrupt. It comes again a moment later."""
    try:
        yield
    except KeyboardInterrupt:
        threading.Timer(0.01, _thread.interrupt_main).start()


class _Worker(threading.Thread):
    """Runs the tasks in its inbox until it finds None there."""

    def __init__(self, on_idle: Callable[[_Worker], None]) -> None:
        super().__init__(name="shardmill-reader", daemon=True)
        self.inbox: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self.is_dismissed = False
        self._on_idle = on_idle

    def run(self) -> None:
        while (task := self.inbox.get()) is not None:
            task.run()
            self._on_idle(self)
            task.done.set()


class ThreadPool:
    """The threads of one iterator, which are started on demand and reused until it is closed.

    A task never waits for a thread: if none is idle, another is started. So tasks that wait for other tasks
    cannot deadlock, and the pool grows only to the most tasks that have run at once.

    The pool has no lock, because the garbage collector may close it from any thread at any moment. Instead,
    whoever pops a worker from the idle ones is alone in sending it anything.
    """

    def __init__(self) -> None:
        self._workers: list[_Worker] = []
        self._idle: collections.deque[_Worker] = collections.deque()
        self._stops: list[Callable[[], None]] = []
        self.is_closed = False

    def start(self, function: Callable[[], None]) -> Task:
        """Calls `function`, which must not raise, on another thread."""
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = _Worker(self._take_back)
            worker.start()
            self._workers.append(worker)
            if not self.is_closed:
                _open_pools.add(self)
        task = Task(function, worker)
        worker.inbox.put(task)
        return task

    def _take_back(self, worker: _Worker) -> None:
        self._idle.append(worker)
        if self.is_closed:
            self._dismiss_idle()

    def _dismiss_idle(self) -> None:
        while True:
            try:
                worker = self._idle.pop()
            except IndexError:
                return
            worker.is_dismissed = True
            worker.inbox.put(None)

    @contextlib.contextmanager
    def stopping(self, stop: Callable[[], None]) -> Iterator[None]:
        """Calls `stop` on leaving the `with` statement, and also if the pool is closed before that.

        An exception's traceback can keep a generator alive, so its `finally` alone cannot be relied on to end tasks.
        """
        self._stops.append(stop)
        guard: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext
        try:
            yield
        except GeneratorExit:
            guard = keeping_interrupts
            raise
        finally:
            if stop in self._stops:  # In a forked child it is not.
                self._stops.remove(stop)
                with guard():
                    stop()

    def close(self) -> None:
        """Stops the tasks, and ends the threads."""
        self.is_closed = True
        for stop in list(self._stops):
            stop()
        self._dismiss_idle()
        for worker in self._workers:
            if worker.is_dismissed and _can_wait_for(worker):
                worker.join(JOIN_SECONDS)
        _open_pools.discard(self)

    def forget_threads(self) -> None:
        """Starts afresh in a forked child, which has copies of the parent's locks but none of its threads."""
        self._workers.clear()
        self._idle.clear()
        self._stops.clear()


_open_pools: set[ThreadPool] = set()


def _close_pools() -> None:
    while _open_pools:
        _open_pools.pop().close()


def _forget_threads() -> None:
    while _open_pools:
        _open_pools.pop().forget_threads()


atexit.register(_close_pools)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


class _ParallelCalls:
    """Calls of one function on up to `threads` of a pool's threads, whose results are taken in order."""

    def __init__(self, function: Callable[[Any], Any], threads: int, pool: ThreadPool) -> None:
        self._function = function
        self._threads = threads
        self._pool = pool
        self._tasks: list[Task] = []
        self._waiting: queue.SimpleQueue[tuple[Any, Future[Any]] | None] = queue.SimpleQueue()
        self._results: collections.deque[Future[Any]] = collections.deque()
        self._is_stopped = False

    def __len__(self) -> int:
        """Counts the calls whose results have not been taken."""
        return len(self._results)

    def submit(self, item: Any) -> None:
        if len(self._tasks) < self._threads:
            self._tasks.append(self._pool.start(self._serve))
        result: Future[Any] = Future()
        self._results.append(result)
        self._waiting.put((item, result))

    def _serve(self) -> None:
        while (call := self._waiting.get()) is not None:
            self._call(*call)
            del call  # The result is freed as soon as its consumer is done with it.

    def _call(self, item: Any, result: Future[Any]) -> None:
        if not result.set_running_or_notify_cancel():
            return
        try:
            result.set_result(self._function(item))
        except BaseException as error:
            result.set_exception(error)

    def take(self) -> Any:
        """Waits for the oldest call, and returns its result or raises its exception."""
        if self._is_stopped:
            raise CancelledError("The iterator was closed.")
        value = timing.IDLE.call(self._results[0].result)
        self._results.popleft()
        return value

    def stop(self) -> None:
        """Cancels the calls that have not begun, and gives the threads back."""
        if self._is_stopped:
            return
        self._is_stopped = True
        for result in list(self._results):
            result.cancel()
        for _ in range(self._threads):
            self._waiting.put(None)
        # Only the main thread waits for users' code, which could itself be waiting for any other thread.
        if not self._results or threading.current_thread() is threading.main_thread():
            deadline = time.monotonic() + JOIN_SECONDS
            for task in self._tasks:
                task.wait(deadline - time.monotonic())


def map_in_order(function: Callable[[Any], Any], items: Iterable[Any], threads: int, pool: ThreadPool) -> Iterator[Any]:
    """Calls `function` on each item, on up to `threads` threads at once.

    Results come in the order of the items, and so does any exception, whether of `function` or of `items`.
    """
    if threads == 1:
        for item in items:
            yield function(item)
        return
    calls = _ParallelCalls(timing.running().timed(function), threads, pool)
    remaining = iter(items)
    failure = None
    with pool.stopping(calls.stop):
        while True:
            try:
                calls.submit(next(remaining))
            except StopIteration:
                break
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                failure = error
                break
            if len(calls) == 2 * threads:
                yield calls.take()
        while calls:
            yield calls.take()
    if failure:
        raise failure


class _ReadAhead:
    """A bounded buffer, which one of a pool's threads fills from an iterator."""

    def __init__(self, items: Iterator[Any], capacity: int) -> None:
        self._items = items
        self._capacity = capacity
        self._ready: collections.deque[Any] = collections.deque()
        self._changed = threading.Condition()
        self._is_finished = False
        self._is_stopped = False
        self._failure: BaseException | None = None
        self._task: Task | None = None

    def _fill(self) -> None:
        try:
            for item in self._items:
                with self._changed:
                    self._ready.append(item)
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: self._is_stopped or len(self._ready) < self._capacity)
                if self._is_stopped:
                    break
        except BaseException as error:
            self._failure = error
        finally:
            self._items = iter(())  # That was the last reference, so the earlier steps end here too.
            with self._changed:
                self._is_finished = True
                self._changed.notify_all()

    def consume(self, pool: ThreadPool) -> Iterator[Any]:
        self._task = pool.start(self._fill)
        while True:
            with self._changed:
                timing.IDLE.call(self._changed.wait_for, lambda: self._ready or self._is_finished)
                if not self._ready:
                    break
                item = self._ready.popleft()
                self._changed.notify_all()
            yield item
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        if self._is_stopped:
            return
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()
        if self._task:
            self._task.wait(JOIN_SECONDS)


def in_background(items: Iterator[Any], capacity: int, pool: ThreadPool) -> Iterator[Any]:
    """Has a thread make the items, up to `capacity` ahead. Its exception comes after the items before it."""
    buffer = _ReadAhead(items, capacity)
    del items  # The buffer must hold the only reference.
    with pool.stopping(buffer.stop):
        yield from buffer.consume(pool)
