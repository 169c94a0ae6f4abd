"""What validation has to say about rows."""

from __future__ import annotations

import enum
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.data import Flags, Hashes, Integers
from shardmill.reasons import Reason

_FLAGS = ("defaulted", "truncated")


class Fault(NamedTuple):
    """Rows, or values, that are wrong for one reason."""

    where: Flags
    reason: Reason

    def among(self, places: Integers, size: int) -> Fault:
        """Turns a fault of the values at some places into one of all the values."""
        where = np.zeros(size, np.bool_)
        where[places] = self.where
        return Fault(where, self.reason)


class Least(enum.IntEnum):
    """How many of a dataset's records a notice must be true of, for it to count."""

    ONE = enum.auto()
    MOST = enum.auto()
    """Over half of them, and at least three."""
    ALL = enum.auto()

    def is_met(self, count: int, records: int) -> bool:
        return {Least.ONE: count > 0, Least.MOST: count > max(records / 2, 2), Least.ALL: count == records}[self]


class Notice(NamedTuple):
    """A warning about a feature's values, such as a change that was made to them, or a doubt that stops the build."""

    feature: str
    text: str
    """It has a place for {count}."""
    least: Least = Least.ONE
    stops_build: bool = False


class Findings:
    """What became of each row, and the notices about rows. A row is accepted, rejected or dropped."""

    def __init__(self, rows: int) -> None:
        self.accepted = np.ones(rows, np.bool_)
        self.dropped = np.zeros(rows, np.bool_)
        self.defaulted: dict[str, Flags] = {}
        """For each feature with a `default`, the rows that took it."""
        self.defaulted_at: dict[str, tuple[Integers, Integers]] = {}
        """For each vector of fixed shape, the row and the position of each single value that took it."""
        self.truncated: dict[str, Flags] = {}
        """For each feature with `too_long: truncate`, the rows that it cut short."""
        self.lost: dict[str, Hashes] = {}
        """For each feature that rounded a time or a whole number, what tells apart the rows that became equal."""
        self._faults: dict[str, Flags] = {}
        self._causes: list[tuple[str, Reason]] = []
        self._cause_of = np.zeros(rows, np.int32)
        self._notices: list[tuple[Notice, Flags]] = []

    def reject(self, feature: str, fault: Fault) -> None:
        """Rejects rows. Each keeps the reason of its first fault."""
        if fault.where.any():
            self._faults[feature] = self.faulty([feature]) | fault.where
            self._cause_of[fault.where & self.accepted] = len(self._causes)
            self._causes.append((feature, fault.reason))
            self.accepted &= ~fault.where

    def drop(self, rows: Flags) -> None:
        """Leaves rows out by a rule of the config. They are then no rejects, whatever their faults."""
        self.accepted = self.accepted & ~rows
        self.dropped = self.dropped | rows

    def faulty(self, features: Iterable[str]) -> Flags:
        """Finds the rows that have a fault in any of some features."""
        found = np.zeros(len(self.accepted), np.bool_)
        for name in features:
            if name in self._faults:
                found |= self._faults[name]
        return found

    @property
    def rejected(self) -> Flags:
        return ~self.accepted & ~self.dropped

    def notice(self, notice: Notice, rows: Flags) -> None:
        if rows.any():
            self._notices.append((notice, rows))

    def adopt(self, stacked: Findings, places: Mapping[str, int]) -> None:
        """Takes the defaults and notices of some features from the findings of a column that has each at a place."""
        rows = len(self.accepted)
        for flags in stacked.defaulted.values():
            by_place = flags.reshape(-1, rows)
            self.defaulted |= {name: by_place[place] for name, place in places.items()}
        for lost in stacked.lost.values():
            self.lost |= {name: lost.reshape(-1, rows)[place] for name, place in places.items()}
        for notice, flags in stacked._notices:
            by_place = flags.reshape(-1, rows)
            for name, place in places.items():
                self.notice(notice._replace(feature=name), by_place[place])

    def rejects(self) -> list[tuple[int, str, Reason]]:
        """Lists each rejected row, with the feature and the reason of its first fault."""
        rows: list[int] = np.flatnonzero(self.rejected).tolist()
        return [(row, *self._causes[int(self._cause_of[row])]) for row in rows]

    def notices(self, among: Flags | None = None) -> Counter[Notice]:
        """Counts each notice over some rows, by default the accepted ones."""
        among = self.accepted if among is None else among
        counts: Counter[Notice] = Counter()
        for notice, rows in self._notices:
            counts[notice] += int(np.count_nonzero(rows & among))
        return +counts

    def columns(self) -> Iterator[tuple[str, str, pa.Array]]:
        """Yields what is known of the values as columns, each with an aspect that has no colon, and a feature."""
        for aspect in _FLAGS:
            for name, flags in getattr(self, aspect).items():
                yield aspect, name, arrow.number_array(flags.view(np.uint8))
        for name, lost in self.lost.items():
            yield "lost", name, arrow.number_array(lost)
        for name, (rows, positions) in self.defaulted_at.items():
            splits = np.searchsorted(rows, np.arange(len(self.accepted) + 1))
            yield "defaulted_at", name, arrow.list_array(arrow.number_array(positions), splits)
        for number, ((name, *rest), flags) in enumerate(self._notices):
            yield quote(json.dumps([number, *rest])), name, arrow.number_array(flags.view(np.uint8))

    def restore(self, aspect: str, name: str, column: pa.Array) -> None:
        """Takes back one of the `columns`."""
        if aspect in _FLAGS:
            getattr(self, aspect)[name] = arrow.numbers(column).view(np.bool_)
        elif aspect == "lost":
            self.lost[name] = arrow.numbers(column)
        elif aspect == "defaulted_at":
            positions, splits = arrow.unpack_lists(column)
            self.defaulted_at[name] = np.repeat(np.arange(len(column)), np.diff(splits)), arrow.numbers(positions)
        else:
            _, wording, least, stops_build = json.loads(unquote(aspect))
            self._notices.append(
                (Notice(name, wording, Least(least), stops_build), arrow.numbers(column).view(np.bool_))
            )
