"""`stratify`: meets the shares of the splits within each class.

A class's rows are ranked by the hash that would otherwise decide their split, and the ranks are divided by the shares.
So as the data grows, only the rows near a boundary move. Rows with the same hash are equal, and stay together.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from shardmill import codec
from shardmill.codec.data import Array, Hashes, Integers
from shardmill.spec.choosing.dependencies import split_features
from shardmill.steps import hashing
from shardmill.steps.rows.splits import UNPLACED
from shardmill.steps.rows.valid import ROW, ValidRows
from shardmill.steps.rules.base import Changes, Notes, Partition, RowRule

_MEMBER = np.dtype([*ROW.descr, ("class", "<u8"), ("count", "<i8")])
"""The first of a part's equal rows, the hash of their class, and their number."""
_PLACED = np.dtype([*ROW.descr, ("split", "<i8")])
"""A row, and the index of its split among the config's shares."""


class ClassCounts(NamedTuple):
    """The rows of each class in one partition of hashes."""

    partition: int
    classes: Hashes
    counts: Integers


def _merged(hashes: Hashes, notes: Array) -> tuple[Notes, Integers]:
    """Makes one note of those with the same hash, in the order of the hashes. It also says which each went into.

    Equal rows differ in class only if that is not hashed. They then count towards the least of their classes.
    """
    order = codec.key_order(hashes)
    is_first = np.append(True, np.diff(hashes[order]) != 0)[: len(order)]
    starts, places = np.flatnonzero(is_first), np.empty(len(order), np.int64)
    places[order] = np.cumsum(is_first) - 1
    merged = notes[order[starts]]
    if len(starts) < len(order):
        merged["class"] = np.minimum.reduceat(notes["class"][order], starts)
        merged["count"] = np.add.reduceat(notes["count"][order], starts)
    return Notes(hashes[order[starts]], merged), places


def _added_up(partition: int, parts: Sequence[ClassCounts]) -> ClassCounts:
    classes, places = np.unique(np.concatenate([part.classes for part in parts]), return_inverse=True)
    counts = np.zeros(len(classes), np.int64)
    np.add.at(counts, places, np.concatenate([part.counts for part in parts]))
    return ClassCounts(partition, classes, counts)


def _boundaries(totals: ClassCounts, shares: Mapping[str, Fraction]) -> Integers:
    """Finds the rank at which each split but the last ends, in each class.

    Each class rounds at a point of its own, so that many small classes still meet the shares together.
    """
    *ends, whole = itertools.accumulate(shares.values())
    offsets = (hashing.hash_numbers(totals.classes, 0) >> np.uint64(44)) / 2**20 + 2**-21
    exact = np.outer(totals.counts, [float(end / whole) for end in ends])
    return np.floor(exact + offsets[:, None]).astype(np.int64)


class Stratify(RowRule):
    note, reply = _MEMBER, _PLACED

    @property
    def is_needed(self) -> bool:
        return self.config.stratify is not None

    @property
    def needs(self) -> Collection[str]:
        return [str(self.config.stratify), *split_features(self.config)]

    def _hashes(self, rows: ValidRows, names: Iterable[str]) -> Hashes:
        return hashing.hash_features(rows.part, names, hashing.SPLIT_SEED)[rows.members(UNPLACED)]

    def send(self, rows: ValidRows) -> Iterator[Notes]:
        """Sends one note for each set of equal rows, since a set may be very large."""
        notes = rows.identify(rows.members(UNPLACED), _MEMBER)
        notes["class"], notes["count"] = self._hashes(rows, [str(self.config.stratify)]), 1
        yield _merged(self._hashes(rows, split_features(self.config)), notes)[0]

    @property
    def summarizes(self) -> bool:
        return True

    def summarize(self, partition: Partition) -> ClassCounts:
        total = ClassCounts(partition.number, np.zeros(0, np.uint64), np.zeros(0, np.int64))
        for members in partition.ranges:
            notes = _merged(members.hashes, members.notes)[0].notes
            total = _added_up(partition.number, [total, ClassCounts(partition.number, notes["class"], notes["count"])])
        return total

    def decide(self, partition: Partition) -> Iterator[Array]:
        """Ranks a partition's rows after those of the earlier ones. A set of equal rows goes by its middle rank."""
        totals = _added_up(partition.number, partition.summaries)
        boundaries = _boundaries(totals, self.config.shares)
        ranked = np.zeros(len(totals.classes), np.int64)
        for earlier in partition.summaries:
            if earlier.partition < partition.number:
                ranked[np.searchsorted(totals.classes, earlier.classes)] += earlier.counts

        for members in partition.ranges:
            merged, places = _merged(members.hashes, members.notes)
            classes = np.searchsorted(totals.classes, merged.notes["class"])
            order = np.argsort(classes, kind="stable")
            classes, sizes = classes[order], merged.notes["count"][order]
            before = np.cumsum(sizes) - sizes
            middles = ranked[classes] + before - before[np.searchsorted(classes, classes)] + sizes // 2
            np.add.at(ranked, classes, sizes)
            splits = np.empty(len(order), np.int64)
            splits[order] = np.count_nonzero(middles[:, None] >= boundaries[classes], axis=1)
            placed = np.empty(len(places), _PLACED)
            placed["part"], placed["row"], placed["split"] = members.notes["part"], members.notes["row"], splits[places]
            yield placed

    def apply(self, rows: ValidRows, replies: Array) -> Changes:
        members = rows.members(UNPLACED)
        answered, codes = np.searchsorted(members, rows.indices_of(replies)), np.empty(len(members), np.int64)
        codes[answered] = replies["split"]
        if len(answered) < len(members):  # The others take the split of the equal row that was sent for them.
            hashes = self._hashes(rows, split_features(self.config))
            answered = answered[np.argsort(hashes[answered])]
            codes = codes[answered[np.searchsorted(hashes[answered], hashes)]]
        splits = {name: found for name, found in rows.splits.items() if name != UNPLACED}
        for code, name in enumerate(self.config.shares):
            splits[name] = np.sort(np.append(rows.members(name), members[codes == code]))
        return Changes(splits=splits)
