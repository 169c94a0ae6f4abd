"""Meets the shares of the splits within each class.

A class's rows are ranked by the hash that would otherwise decide their split, and the ranks are divided by the shares.
So as the data grows, only the rows near a boundary move. Rows with the same hash are equal, and stay together.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from shardmill import codec
from shardmill.codec.data import Array, Hashes, Integers
from shardmill.spec.choosing.dependencies import split_features
from shardmill.spec.config import Config
from shardmill.steps import hashing
from shardmill.steps.choose.rows import PLACED_ROW, ROW, HeldRows, ValidRows, with_replies
from shardmill.steps.choose.splits import STRATIFIED
from shardmill.steps.shuffle.exchange import NoteRun, Notes, Reply, receive, reply, send
from shardmill.steps.shuffle.layout import Layout
from shardmill.steps.shuffle.merge import Merger
from shardmill.steps.shuffle.partition import Group
from shardmill.steps.stash import Stash, Stashed, read_together

_MEMBER = np.dtype([*ROW.descr, ("class", "<u8"), ("count", "<i8")])
"""The first of a part's equal rows, the hash of their class, and their number."""


class ClassCounts(NamedTuple):
    """The rows of each class in one group of hashes."""

    group: int
    classes: Hashes
    counts: Integers


def _hashed_members(rows: ValidRows, config: Config) -> tuple[Integers, Hashes]:
    members = rows.splits.get(STRATIFIED, np.zeros(0, np.int64))
    return members, hashing.hash_features(rows.part, split_features(config), hashing.SPLIT_SEED)[members]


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


def send_classes(held: HeldRows, config: Config, stash: Stash) -> Iterator[NoteRun]:
    """Sends one note for each set of equal rows, since very many of those would overfill one range."""
    assert config.stratify
    rows = held.load(config.features)
    members, hashes = _hashed_members(rows, config)
    notes = rows.identify(members, _MEMBER)
    notes["class"] = hashing.hash_features(rows.part, [config.stratify], hashing.SPLIT_SEED)[members]
    notes["count"] = 1
    yield from send(_merged(hashes, notes)[0], stash)


def _added_up(group: int, parts: Sequence[ClassCounts]) -> ClassCounts:
    classes, places = np.unique(np.concatenate([part.classes for part in parts]), return_inverse=True)
    counts = np.zeros(len(classes), np.int64)
    np.add.at(counts, places, np.concatenate([part.counts for part in parts]))
    return ClassCounts(group, classes, counts)


def count_classes(group: Group, layout: Layout, merger: Merger) -> ClassCounts:
    number = group[0][1]
    total = ClassCounts(number, np.zeros(0, np.uint64), np.zeros(0, np.int64))
    for members in receive(group, layout, merger, _MEMBER):
        notes = _merged(members.hashes, members.notes)[0].notes
        total = _added_up(number, [total, ClassCounts(number, notes["class"], notes["count"])])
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
        merged, places = _merged(members.hashes, members.notes)
        classes = np.searchsorted(totals.classes, merged.notes["class"])
        order = np.argsort(classes, kind="stable")
        classes, sizes = classes[order], merged.notes["count"][order]
        before = np.cumsum(sizes) - sizes
        middles = ranked[classes] + before - before[np.searchsorted(classes, classes)] + sizes // 2
        np.add.at(ranked, classes, sizes)
        splits = np.empty(len(order), np.int64)
        splits[order] = np.count_nonzero(middles[:, None] >= boundaries[classes], axis=1)
        placed = np.empty(len(places), PLACED_ROW)
        placed["part"], placed["row"], placed["split"] = members.notes["part"], members.notes["row"], splits[places]
        return placed

    yield from reply(map(place, receive(group, layout, merger, _MEMBER)), merger)


def _with_equal_rows(placed: Array, rows: ValidRows, config: Config) -> Array:
    """Gives each row the split of the one that was sent for it."""
    members, hashes = _hashed_members(rows, config)
    sent = hashes[np.searchsorted(rows.row_numbers[members], placed["row"])]
    order = np.argsort(sent)
    every = rows.identify(members, PLACED_ROW)
    every["split"] = placed["split"][order[np.searchsorted(sent[order], hashes)]]
    return every


def assign_strata(grouped: tuple[int, Iterable[HeldRows | Stashed]], config: Config, stash: Stash) -> HeldRows:
    held, replies = with_replies(grouped[1])
    placed, rows = np.frombuffer(read_together(replies), PLACED_ROW), held.load(config.features)
    if len(placed) < len(rows.splits.get(STRATIFIED, ())):
        replies = tuple(stash.put(_with_equal_rows(placed, rows, config).view(np.uint8)))
    return dataclasses.replace(held, placed=replies, shares=tuple(config.shares))
