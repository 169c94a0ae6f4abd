"""Validated rows, with their splits and their places in the sources."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.codec.data import Array, Integers
from shardmill.steps.rows.splits import Splits
from shardmill.validation.validated import Validated

ROW = np.dtype([("part", "<i8"), ("row", "<i8")])
"""Identifies a row in a note: by the first row of its part, and by its own number."""


@dataclass(frozen=True)
class ValidRows:
    """A validated part of a block. Its accepted rows become records."""

    part: Validated
    splits: Splits
    first_row: int
    row_numbers: Integers
    lines: Integers
    sources: pa.Array | None
    """The name of each row's file, where the config has `lineage`, or a rule that may have to name a row."""

    def members(self, split: str) -> Integers:
        """Gives the indices of a split's rows."""
        return self.splits.get(split, np.zeros(0, np.int64))

    def source_of(self, row: int) -> str:
        assert self.sources is not None
        return str(self.sources[row].as_py())

    def identify(self, rows: Integers, dtype: np.dtype[Any]) -> Array:
        """Starts a note about each of some rows. `dtype` has the fields of ROW, and others for the caller to fill."""
        notes = np.zeros(len(rows), dtype)
        notes["part"], notes["row"] = self.first_row, self.row_numbers[rows]
        return notes

    def indices_of(self, notes: Array) -> Integers:
        """Finds the rows that some notes are about. It undoes `identify`."""
        return np.searchsorted(self.row_numbers, notes["row"])
