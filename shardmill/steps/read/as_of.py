"""A look-up's `as_of`: finds the latest row of a key that is not later than a time."""

from __future__ import annotations

from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.codec import arrow
from shardmill.codec.data import Array, Flags, Integers
from shardmill.errors import DataError
from shardmill.spec.choosing.sections import Lookup
from shardmill.spec.features import AnyFeature
from shardmill.steps.frames.bounds import Timeline
from shardmill.steps.rejects import cell_text
from shardmill.validation.fitted.index import first_equals
from shardmill.validation.handlers import handler_of
from shardmill.validation.handlers.values import ValueHandler


class Times(NamedTuple):
    """The cells of the config's `time`, with that feature."""

    cells: pa.Array
    feature: AnyFeature


def _parsed(cells: pa.Array, feature: AnyFeature) -> tuple[Integers, Flags, Array]:
    """Gives times in the feature's units, which of them are valid, and what was finer than a unit."""
    unbounded = feature.model_copy(update={"min": None, "max": None}) if feature.number_type else feature
    values, missing, faults, lost = cast(ValueHandler[Any], handler_of("", unbounded)).scalars(cells)
    is_valid = ~np.logical_or.reduce([missing, *(fault.where for fault in faults)])
    return arrow.numbers(values), is_valid, np.zeros(len(cells), np.int64) if lost is None else lost


class Changelog:
    """The rows of a look-up in the order of their keys and times. Of two that tie, the earlier one is found."""

    def __init__(self, name: str, lookup: Lookup, keys: pa.Array, cells: pa.Array, rows: Integers) -> None:
        self._name, self._lookup, self._keys, self._cells, self._rows = name, lookup, keys, cells, rows
        self._sorted: dict[str, tuple[Integers, Integers, Timeline]] = {}

    def _error(self, place: int, problem: str) -> DataError:
        key, cell = self._keys[place].as_py().split(b"\0"), cell_text(self._cells, place) or b""
        return DataError(
            f"In row {self._rows[place] + 1:,} of the look-up {self._name!r}, which has the key "
            f"{messages.listing(key)}, "
            f"{messages.quote(self._lookup.as_of)} is {messages.quote(cell)}. {problem}"
        )

    def _sort(self, feature: AnyFeature) -> tuple[Integers, Integers, Timeline]:
        times, is_valid, finer = _parsed(self._cells, feature)
        is_trial = feature.time_unit and not getattr(feature, "format", None)  # The order of dates is yet to be found.
        if not is_valid.all() and not is_trial:
            raise self._error(int(is_valid.argmin()), "It must be a time, written as the source writes `time`.")
        keys, places = first_equals(self._keys), np.flatnonzero(is_valid)
        order = places[np.lexsort([-places, finer[places], times[places], keys[places]])]
        ties = np.logical_and.reduce([np.diff(column[order]) == 0 for column in (keys, times, finer)])
        if ties.any() and not self._lookup.keep and not is_trial:
            raise self._error(int(order[ties.argmax()]), "An earlier row has both too.\nRemove one, or set `keep`.")
        # A time within a unit is rounded up, since a row whose time was cut to that unit may have come before it.
        return order, keys[order], Timeline(keys[order], (times + (finer > 0))[order], len(keys))

    def latest(self, keys: Integers, times: Times) -> Integers:
        """Takes the first place of each row's key, and gives the place of its match. Both are -1 for none."""
        if (parser := repr(times.feature)) not in self._sorted:
            self._sorted[parser] = self._sort(times.feature)
        order, sorted_keys, timeline = self._sorted[parser]
        ticks, is_valid, _ = _parsed(*times)
        found = timeline.find(keys, ticks, "right") - 1
        is_match = is_valid & (keys >= 0) & (np.append(sorted_keys, -1)[found] == keys)
        return np.where(is_match, np.append(order, -1)[found], -1)
