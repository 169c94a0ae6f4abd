"""Calls a user's function on some rows, and finds the rows that it fails on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from shardmill.bisection import NO_ROWS_FAULT, bisect_failures
from shardmill.codec import arrow
from shardmill.errors import DataError


def require_same_rows(result: Any, count: int, doer: str, place: str) -> pa.RecordBatch:
    if not isinstance(result, pa.RecordBatch | pa.Table):
        raise DataError(f"{doer} returned {type(result).__name__}. Return an Arrow RecordBatch.")
    if result.num_rows != count:
        raise DataError(
            f"{doer} made {result.num_rows:,} rows of {count:,} in {place}.\n"
            "It must return the same rows, in the same order."
        )
    return arrow.as_batch(result)


@dataclass
class Called:
    """What came of a function's calls on the parts of one batch."""

    results: list[pa.RecordBatch] = field(default_factory=list)
    failures: dict[int, Exception] = field(default_factory=dict)
    """The error of each row that it failed on, in order."""
    gave_up: bool = False
    """Whether the last failure ended the search, so that later rows were not tried."""

    def joined(self, doer: str, place: str) -> pa.RecordBatch:
        """Puts the results together. A part whose values are all null may have given a column another type."""
        if len(self.results) == 1:
            return self.results[0]
        try:
            return arrow.as_batch(pa.concat_tables(map(pa.table, self.results), promote_options="permissive"))
        except pa.ArrowException as error:
            raise DataError(
                f"{doer} gave one column different types in {place}: {error}.\nGive each column a fixed type."
            ) from None


def call_on_rows(
    function: Callable[[pa.RecordBatch], Any], batch: pa.RecordBatch, most_failures: int, doer: str, place: str
) -> Called:
    """Calls a function on a batch. Where it raises, each half is tried, down to single rows."""
    called = Called()
    for start, outcome in bisect_failures(lambda at, end: (function(batch[at:end]), end - at), len(batch), Exception):
        if not isinstance(outcome, Exception):
            called.results.append(require_same_rows(*outcome, doer, place))
            continue
        called.failures[start] = outcome
        called.gave_up = isinstance(outcome, NO_ROWS_FAULT) or len(called.failures) > most_failures
        if called.gave_up:
            break
    return called
