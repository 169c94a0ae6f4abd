"""The base of the rules that bring all rows with one value of a `by` together, in the order of `time`."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.codec import arrow
from shardmill.codec.data import Array, Integers, Spans
from shardmill.errors import DataError
from shardmill.steps import hashing
from shardmill.steps.frames.carrying import to_rows
from shardmill.steps.places import describe_place
from shardmill.steps.rows.splits import TRAIN, Assignment
from shardmill.steps.rows.valid import ROW, ValidRows
from shardmill.steps.rows.values import RowValues, first_alike
from shardmill.steps.rules.base import Changes, Notes, Partition, RowRule
from shardmill.steps.rules.keys import describe_values
from shardmill.steps.rules.overlap import split_id

EVENT = np.dtype([*ROW.descr, ("check", "<u8"), ("time", "<i8"), ("split", "<u8"), ("by", "<u2"), ("has_key", "?")])
"""A row, with the second hash of its value, its `split_id`, and the index of the `by` among the rule's."""

_OUT_OF_ORDER = (
    "The splits of the rows with {value} do not follow each other in time, with the training split first, so one "
    "split's records would hold another's rows. One such row is {place}.\n"
    "Split by time, with `split_where` or `split_last`, or keep those rows together with `split_by: {by}`."
)


class Ordered(NamedTuple):
    """Notes, sorted by their value, then by time, and then by source order."""

    notes: Array
    keys: Integers
    """They number the values from 0."""
    carried: Spans | None

    def replies(self, events: Integers, **columns: pa.Array) -> pa.RecordBatch:
        """Addresses replies to some events, which must be in source order."""
        return pa.record_batch({name: self.notes[name][events] for name in ("part", "row")} | columns)

    def in_source_order(self, events: Integers) -> Integers:
        return events[np.argsort(self.notes["row"][events])]

    def fault(self, event: int, message: str) -> pa.RecordBatch:
        """Has the row's own part stop the build, since only that can fill in its {value}, its {place} and the {by}."""
        events = np.array([event])
        return self.replies(events, fault=pa.array([message]), by=pa.array(self.notes["by"][events]))


def in_order(found: Notes, chosen: Integers) -> Ordered:
    notes = found.notes[chosen]
    firsts = first_alike(found.hashes[chosen], notes["check"])
    order = np.lexsort([notes["row"], notes["time"], firsts])
    keys = np.cumsum(np.diff(firsts[order], prepend=firsts[order[0]]) != 0)
    return Ordered(
        notes[order], keys, None if found.values is None else arrow.spans(found.values).select(chosen[order])
    )


def split_turns(ordered: Ordered, training: str) -> tuple[Integers, int | None]:
    """Numbers the pairs of a value and a split, in the order of their times, and gives each event its pair's number.

    It also finds an event that shows that a value's splits do not follow each other, if there is one.
    """
    times, keys, splits = ordered.notes["time"], ordered.keys, ordered.notes["split"]
    if (splits == splits[0]).all():
        return keys, None
    firsts = first_alike(keys.view(np.uint64), splits)
    heads, lasts = np.flatnonzero(firsts == np.arange(len(firsts))), np.zeros(len(firsts), np.int64)
    np.maximum.at(lasts, firsts, np.arange(len(firsts)))
    is_training = splits == split_id(training)
    heads = heads[np.lexsort([heads, ~is_training[heads], times[lasts[heads]], times[heads], keys[heads]])]
    earlier, later = heads[:-1], heads[1:]
    wrong = later[(keys[earlier] == keys[later]) & ((times[later] < times[lasts[earlier]]) | is_training[later])]
    turns = np.zeros(len(firsts), np.int64)
    turns[heads] = np.arange(len(heads))
    return turns[firsts], int(wrong[0]) if len(wrong) else None


class OrderedRule(RowRule):
    note, reply = EVENT, None

    @property
    @abc.abstractmethod
    def bys(self) -> Sequence[Sequence[str]]:
        """The lists of features by which it brings rows together."""

    @abc.abstractmethod
    def decide_ordered(self, ordered: Ordered, by: int, summaries: Sequence[Any]) -> Iterator[pa.RecordBatch]:
        """Yields the replies to the rows of some values, all of which are there."""

    @abc.abstractmethod
    def apply_ordered(self, rows: ValidRows, replies: list[pa.RecordBatch]) -> Changes:
        """As `apply`."""

    @property
    def needs(self) -> Collection[str]:
        return [*itertools.chain(*self.bys), *filter(None, [self.config.time])]

    def notes_on(
        self, rows: ValidRows, chosen: Integers, by: int, carried: Sequence[pa.Array], *, takes_defaults: bool = False
    ) -> Notes:
        """Makes a note of each chosen row. One that lacks a value gets a value of its own, which no other row has."""
        part, names, notes = rows.part, self.bys[by], rows.identify(chosen, EVENT)
        hashes, checks = (item[chosen] for item in hashing.hash_twice(part, names, by))
        notes["has_key"] = RowValues(part, names).are_whole()[chosen] if names and not takes_defaults else True
        notes["check"], notes["by"] = checks, by
        if not notes["has_key"].all():
            hashes = np.where(notes["has_key"], hashes, hashing.hash_numbers(notes["row"], by))
            notes["check"] = np.where(notes["has_key"], checks, notes["row"].astype(np.uint64))
        if self.config.time:
            notes["time"] = arrow.numbers(part.converted[self.config.time])[chosen]
        ids = np.array(list(map(split_id, rows.splits)), np.uint64)
        notes["split"] = ids[Assignment.of(rows.splits, part.size).codes[chosen]]
        return Notes(hashes, notes, to_rows(carried or [pa.repeat(False, len(chosen))]))

    def out_of_order(self, ordered: Ordered) -> tuple[Integers, pa.RecordBatch | None]:
        """Gives `split_turns`, with the reply that stops the build if splits do not follow each other."""
        names = self.config.split_names
        turns, wrong = split_turns(ordered, TRAIN if TRAIN in names or not names else self.config.fit_on)
        return turns, None if wrong is None else ordered.fault(wrong, _OUT_OF_ORDER)

    def _too_large(self, found: Notes) -> pa.RecordBatch | None:
        assert found.values is not None
        sizes, limits = np.diff(arrow.offsets(found.values)) + EVENT.itemsize, self.config.limits
        if sizes.sum() <= limits.group_bytes:
            return None
        totals = np.bincount(first_alike(found.hashes, found.notes["check"]), sizes)
        message = (
            f"The rows with {{value}} take {messages.size(int(totals.max()))}, which is "
            f"{limits.exceeded('group_bytes')}. "
            "One of them is {place}.\n"
            "If that value stands for no one, list it under `missing`, or drop it with `where`. "
            "Otherwise raise the limit."
        )
        is_over = totals.max() > limits.group_bytes
        return Ordered(found.notes, totals, None).fault(int(totals.argmax()), message) if is_over else None

    def decide(self, partition: Partition) -> Iterator[pa.RecordBatch]:
        for found in partition.ranges:
            if fault := self._too_large(found):
                yield fault
                continue
            for by in range(len(self.bys)):
                if len(chosen := np.flatnonzero(found.notes["by"] == by)):
                    yield from self.decide_ordered(in_order(found, chosen), by, partition.summaries)

    def apply(self, rows: ValidRows, replies: list[pa.RecordBatch]) -> Changes:
        for fault in (batch.to_pylist()[0] for batch in replies if "fault" in batch.schema.names):
            index, by = int(np.searchsorted(rows.row_numbers, fault["row"])), self.bys[fault["by"]]
            raise DataError(self.worded(fault["fault"], rows, index, by))
        return self.apply_ordered(rows, replies)

    def worded(self, message: str, rows: ValidRows, index: int, by: Sequence[str]) -> str:
        return message.format(
            value=", ".join(describe_values(rows, index, by, self.config)) or "no `by`",
            place=describe_place(rows.source_of(index), int(rows.lines[index]), self.config.folder),
            by=messages.printable(by[0] if len(by) == 1 else f"[{', '.join(by)}]"),
        )


def by_row(rows: ValidRows, replies: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """Joins replies of one schema into a batch that has each row of the part. It is null for a row that got none."""
    joined, places = arrow.as_batch(pa.Table.from_batches(replies)), np.full(rows.part.size, -1)
    places[np.searchsorted(rows.row_numbers, arrow.numbers(joined["row"]))] = np.arange(len(joined))
    return joined.take(arrow.with_nulls(arrow.number_array(places), places < 0))


def in_slices(events: Integers, sizes: Integers, most: int) -> Iterator[Integers]:
    """Divides events into consecutive parts, each with sizes that add up to about `most`."""
    ends = np.flatnonzero(np.diff(np.cumsum(sizes[events]) // most)) + 1
    return (part for part in np.split(events, ends) if len(part))
