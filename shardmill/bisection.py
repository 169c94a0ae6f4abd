"""Finds the rows that make a function fail, when it can only say that a batch did."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

Result = TypeVar("Result")
NO_ROWS_FAULT = (MemoryError, ImportError, NameError)
"""No row is to blame for these, so they are yielded at once."""


def bisect_failures(
    attempt: Callable[[int, int], Result], rows: int, catches: type[Exception]
) -> Iterator[tuple[int, Result | Exception]]:
    """Calls `attempt(start, end)` on all rows, and wherever that fails on each half, down to single rows.

    It yields, in order, the start of each range and its result, or else a single row and its error.

    >>> list(bisect_failures(lambda start, end: [1 // n for n in [1, 1, 0, 1][start:end]], 4, ZeroDivisionError))
    [(0, [1, 1]), (2, ZeroDivisionError(...)), (3, [1])]
    """
    waiting = [(0, rows)]
    while waiting:
        start, end = waiting.pop()
        try:
            result: Result | Exception = attempt(start, end)
        except catches as error:
            if end - start > 1 and not isinstance(error, NO_ROWS_FAULT):
                middle = (start + end) // 2
                waiting += [(middle, end), (start, middle)]
                continue
            result = error
        yield start, result
