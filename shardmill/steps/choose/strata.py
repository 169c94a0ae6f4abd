"""Meets the shares of the splits within each class.

A class's rows are ranked by a hash of their `key`, or else of their number, and the ranks are divided by the
shares. So as the data grows, only the rows near a boundary move.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from shardmill.codec.data import Array, Hashes, Integers
from shardmill.spec.config import Config
from shardmill.steps import hashing
from shardmill.steps.choose.rows import PLACED_ROW, ROW, HeldRows, with_replies
from shardmill.steps.choose.splits import STRATIFIED
from shardmill.steps.shuffle.exchange import NoteRun, Notes, Reply, receive, reply, send
from shardmill.steps.shuffle.layout import Layout
from shardmill.steps.shuffle.merge import Merger
from shardmill.steps.shuffle.partition import Group
from shardmill.steps.stash import Stash, Stashed

_MEMBER = np.dtype([*ROW.descr, ("class", "<u8")])
"""A row, and the hash of its class."""


class ClassCounts(NamedTuple):
    """The rows of each class in one group of hashes."""

    group: int
    classes: Hashes
    counts: Integers


def send_classes(held: HeldRows, config: Config, stash: Stash) -> Iterator[NoteRun]:
    assert config.stratify
    rows = held.load(config.features)
    members = rows.splits.get(STRATIFIED, np.zeros(0, np.int64))
    notes = rows.identify(members, _MEMBER)
    notes["class"] = hashing.hash_features(rows.part, [config.stratify], hashing.SPLIT_SEED)[members]
    if config.key:
        hashes = hashing.hash_features(rows.part, config.key, hashing.SPLIT_SEED)
    else:  # Not by their values: equal rows may be very many, and would overfill one range.
        hashes = hashing.hash_numbers(rows.row_numbers, hashing.SPLIT_SEED)
    yield from send(Notes(hashes[members], notes), stash)


def _added_up(group: int, parts: Sequence[ClassCounts]) -> ClassCounts:
    classes, places = np.unique(np.concatenate([part.classes for part in parts]), return_inverse=True)
    counts = np.zeros(len(classes), np.int64)
    np.add.at(counts, places, np.concatenate([part.counts for part in parts]))
    return ClassCounts(group, classes, counts)


def count_classes(group: Group, layout: Layout, merger: Merger) -> ClassCounts:
    number = group[0][1]
    total = ClassCounts(number, np.zeros(0, np.uint64), np.zeros(0, np.int64))
    for members in receive(group, layout, merger, _MEMBER):
        total = _added_up(number, [total, ClassCounts(number, *np.unique(members.notes["class"], return_counts=True))])
    return total


def _boundaries(totals: ClassCounts, shares: Mapping[str, Fraction]) -> Integers:
    """Finds the rank at which each split but the last ends, in each class.

    Each class rounds at a point of its own, so that many small classes still meet the shares together.
    """
    *ends, whole = itertools.accumulate(shares.values())
    offsets = (hashing.hash_numbers(totals.classes, 0) >> np.uint64(44)) / 2**20 + 2**-21
    exact = np.outer(totals.counts, [float(end / whole) for end in ends])
    return np.floor(exact + offsets[:, None]).astype(np.int64)


def place_rows(
    group: Group, layout: Layout, counts: Sequence[ClassCounts], shares: Mapping[str, Fraction], merger: Merger
) -> Iterator[Reply]:
    """Ranks a group's rows after those of the earlier groups, and tells each part its rows' splits."""
    number = group[0][1]
    totals = _added_up(number, counts)
    boundaries = _boundaries(totals, shares)
    ranked = np.zeros(len(totals.classes), np.int64)
    for earlier in counts:
        if earlier.group < number:
            ranked[np.searchsorted(totals.classes, earlier.classes)] += earlier.counts

    def place(members: Notes) -> Array:
        classes = np.searchsorted(totals.classes, members.notes["class"])
        order = np.lexsort([members.notes["row"], members.hashes, classes])
        classes, notes = classes[order], members.notes[order]
        ranks = ranked[classes] + np.arange(len(order)) - np.searchsorted(classes, classes)
        np.add.at(ranked, classes, 1)
        placed = np.empty(len(order), PLACED_ROW)
        placed["part"], placed["row"] = notes["part"], notes["row"]
        placed["split"] = np.count_nonzero(ranks[:, None] >= boundaries[classes], axis=1)
        return placed

    yield from reply(map(place, receive(group, layout, merger, _MEMBER)), merger)


def assign_strata(grouped: tuple[int, Iterable[HeldRows | Stashed]], shares: Mapping[str, Fraction]) -> HeldRows:
    held, placed = with_replies(grouped[1])
    return dataclasses.replace(held, placed=placed, shares=tuple(shares))
