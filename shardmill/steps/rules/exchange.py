"""The steps that run a rule: they take its notes through the shuffle, and its replies back to the rows.

Notes go through the same shuffle as records, so no worker holds more than one range of hashes at a time.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import codec
from shardmill.codec import arrow
from shardmill.codec.data import Array, Spans, offsets_of
from shardmill.spec.choosing.dependencies import with_inputs
from shardmill.spec.features import Features
from shardmill.steps.monitor import Monitor, Phase
from shardmill.steps.rows.held import HeldRows
from shardmill.steps.rows.valid import ValidRows
from shardmill.steps.rules.base import Notes, Partition, RowRule, Rule
from shardmill.steps.shuffle.layout import NOTES, Layout
from shardmill.steps.shuffle.merge import Merger
from shardmill.steps.shuffle.partition import Group
from shardmill.steps.shuffle.runs import ENTRY, Run
from shardmill.steps.stash import Stash, Stashed

Reply = tuple[int, Stashed]
"""The first row of a part, and some notes for that part."""


def split_off(spans: Spans, dtype: np.dtype[Any]) -> tuple[Array, pa.Array]:
    """Splits byte strings into a head of fixed size, and the rest.

    >>> heads, rest = split_off(Spans.of([b"\\x01ab", b"\\x02c"]), np.dtype("u1"))
    >>> heads.tolist(), rest.to_pylist()
    ([1, 2], [b'ab', b'c'])
    """
    middles = spans.starts + dtype.itemsize
    heads = np.frombuffer(codec.join(spans._replace(ends=middles)), dtype)
    return heads, arrow.binary_array(codec.join(spans._replace(starts=middles)), offsets_of(spans.ends - middles))


def _by_part(notes: Sequence[Array], stash: Stash) -> Iterator[Reply]:
    joined = np.concatenate(notes)
    if not len(joined):
        return
    joined = joined.take(np.argsort(joined["part"], kind="stable"))
    parts, starts = np.unique(joined["part"], return_index=True)
    [stashed] = stash.put(joined.view(np.uint8))
    bounds = (np.append(starts, len(joined)) * joined.itemsize).tolist()
    for index, part in enumerate(parts.tolist()):
        yield part, stashed.part(bounds[index], bounds[index + 1])


def load_for(held: HeldRows, rule: Rule, features: Features) -> ValidRows:
    return held.load(features, with_inputs(rule.needs, features))


def _as_run(notes: Notes, stash: Stash) -> Run:
    order = codec.key_order(notes.hashes)
    frames = arrow.binary_array(notes.notes.view(np.uint8), np.arange(len(order) + 1) * notes.notes.itemsize)
    if notes.values is not None:
        frames = pc.binary_join_element_wise(frames, notes.values, pa.scalar(b"", frames.type))
    ordered = arrow.spans(frames).select(order)
    entries = np.empty(len(order), ENTRY)
    entries["key"], entries["size"] = notes.hashes.take(order), ordered.ends - ordered.starts
    return Run(NOTES, 0, *stash.put(entries.view(np.uint8), codec.join(ordered)))


def send_notes(held: HeldRows, rule: Rule, features: Features, stash: Stash) -> Iterator[Run]:
    yield from (_as_run(notes, stash) for notes in rule.send(load_for(held, rule, features)) if len(notes.hashes))


def _ranges(group: Group, layout: Layout, merger: Merger, dtype: np.dtype[Any]) -> Iterator[Notes]:
    (_, number), pieces = group
    for hashes, spans in merger.read_ranges(pieces, layout.splits[NOTES], number):
        if not len(hashes):
            continue
        if len(spans.data) == len(hashes) * dtype.itemsize:
            yield Notes(hashes, np.frombuffer(spans.data, dtype))
        else:
            yield Notes(hashes, *split_off(spans, dtype))


def summarize(group: Group, layout: Layout, rule: Rule, merger: Merger) -> Any:
    return rule.summarize(Partition(group[0][1], _ranges(group, layout, merger, rule.note)))


def _batch_by_part(batch: pa.RecordBatch, stash: Stash) -> Iterator[Reply]:
    parts = arrow.numbers(batch["part"])
    starts = np.flatnonzero(np.diff(parts, prepend=-1)).tolist()
    rest = batch.drop_columns("part")
    files = [arrow.to_buffer(rest[start:end]) for start, end in itertools.pairwise([*starts, len(parts)])]
    return zip(parts[starts].tolist(), stash.put(*files), strict=True)


def _addressed(replies: Iterable[Array], merger: Merger) -> Iterator[Reply]:
    """Addresses replies to their parts. It joins small arrays first, so that each part gets few elements."""
    waiting: list[Array] = []
    for item in replies:
        waiting.append(item)
        if sum(array.nbytes for array in waiting) >= merger.tuning.join_bytes:
            yield from _by_part(waiting, merger.stash)
            waiting = []
    if waiting:
        yield from _by_part(waiting, merger.stash)


def decide(
    group: Group, layout: Layout, summaries: Sequence[Any], rule: Rule, merger: Merger, monitor: Monitor
) -> Iterator[Any]:
    """Yields a rule's results for one partition. Those of a RowRule are Replies."""

    def counted() -> Iterator[Notes]:
        for notes in _ranges(group, layout, merger, rule.note):
            monitor.advance(Phase.COMPARE, len(notes.hashes))
            yield notes

    results = rule.decide(Partition(group[0][1], counted(), summaries))
    if not isinstance(rule, RowRule):
        yield from results
    elif rule.reply is None:
        yield from (reply for batch in results for reply in _batch_by_part(batch, merger.stash))
    else:
        yield from _addressed(results, merger)
