"""Notices when shards in a bucket are read out of order, whichever steps of a pipeline are the cause."""

from __future__ import annotations

import warnings

from shardmill import messages
from shardmill.codec.data import Integers

_FEW_SEEKS = 64
"""So many are no trouble, as when someone looks at a few records."""
_LEAST_RECORDS_A_SEEK = 16
_MOST_WASTE = 4
"""How many records may be downloaded again, and not used, for each that is used."""


class ScatterWatch:
    """Warns once if reads cost a request for every few records, or download the same records over and over.

    Threads may share it. A count that they lose only puts the warning off.
    """

    def __init__(self, folder: str, records: int) -> None:
        self._folder, self._records = folder, records
        self._last = -1
        self._extra_seeks = self._extra_waste = 0.0
        """What is beyond the allowance. Neither goes below zero, so earlier reads in order excuse nothing."""
        self._has_warned = False

    def note(self, firsts: Integers, lasts: Integers, wanted: int, gap: int) -> None:
        """Counts a read of some ranges of records, which are in order, and of which `wanted` records are used.

        A range that starts within `gap` records after the last one needs no seek, since it has been read ahead.
        """
        step = int(firsts[0]) - self._last
        self._last = int(lasts[-1])
        seeks = int((firsts[1:] - lasts[:-1] > gap).sum()) + (not 0 <= step <= gap)
        waste = int((lasts - firsts + 1).sum()) - wanted if step < 0 else 0
        self._extra_seeks = max(self._extra_seeks + seeks - wanted / _LEAST_RECORDS_A_SEEK, 0)
        self._extra_waste = max(self._extra_waste + waste - wanted * _MOST_WASTE, 0)
        if (self._extra_seeks > _FEW_SEEKS or self._extra_waste > self._records) and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"The records in {messages.path(self._folder)} are being read out of order or far apart, which takes "
                "many requests and downloads. Give load a cache_dir that can hold the split, built with "
                "`compression: none`. Or read in order, and mix with shuffle(seed=0, lanes=64).",
                stacklevel=1,
            )
