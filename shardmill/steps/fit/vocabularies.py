"""Counts the values of vocabularies through the shuffle, and writes each vocabulary's file.

No worker counts more than one range of hashes at a time. The values that reach `min_count` are then ranked by one
worker for each feature, which holds no more than twice `max_size` of them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.codec.data import Integers
from shardmill.spec.config import Config
from shardmill.spec.features import AnyFeature, Features
from shardmill.steps.choose.rows import HeldRows
from shardmill.steps.fit.memory import Memory
from shardmill.steps.shuffle.exchange import NoteRun, Notes, receive, send, split_off
from shardmill.steps.shuffle.layout import Layout
from shardmill.steps.shuffle.merge import Merger
from shardmill.steps.shuffle.partition import Group
from shardmill.steps.stash import Stash, StashedObject
from shardmill.validation.fitted.index import ValueIndex, as_dictionary, first_equals, hash_values
from shardmill.validation.fitted.vocabulary import as_bytes
from shardmill.versions import vocabularies
from shardmill.versions.draft import Draft

_COUNT = np.dtype([("count", "<i4")])
_FEATURE = np.dtype("<i4")
_NOTE = np.dtype([*_COUNT.descr, ("feature", _FEATURE)])
"""How often one part has a value, and the index of its feature. That is received as the start of the value."""


class Counts(NamedTuple):
    values: pa.Array
    counts: Integers

    def take(self, indices: Integers) -> Counts:
        return Counts(arrow.pick(self.values, indices), self.counts[indices])


def send_counts(held: HeldRows, names: Sequence[str], config: Config, stash: Stash) -> Iterator[NoteRun]:
    """Counts each value in a part's records of `fit_on`."""
    rows = held.load(config.features)
    records = rows.splits.get(config.fit_on, np.zeros(0, np.int64))
    hashes, notes, values = [], [], []
    for index, name in enumerate(names):
        column = rows.part.converted[name]
        if len(records) < len(column):
            column = column.take(arrow.number_array(records))
        column = column.flatten() if arrow.is_list(column.type) else column.drop_null()
        if not pa.types.is_dictionary(column.type):
            column = as_dictionary(as_bytes(column))
        counts = np.bincount(arrow.numbers(column.indices))
        distinct = np.flatnonzero(counts)
        values.append(arrow.pick(column.dictionary, distinct))
        hashes.append(hash_values(values[-1], index))
        notes.append(np.empty(len(distinct), _NOTE))
        notes[-1]["feature"], notes[-1]["count"] = index, counts[distinct]
    yield from send(Notes(np.concatenate(hashes), np.concatenate(notes), pa.concat_arrays(values)), stash)


def _min_count(feature: AnyFeature) -> int:
    assert feature.vocabulary_options
    return feature.vocabulary_options.min_count


def add_up_counts(
    group: Group, layout: Layout, names: Sequence[str], features: Features, merger: Merger
) -> Iterator[tuple[str, StashedObject]]:
    """Yields the Counts of the values in a group that reach `min_count`, under the name of their feature."""
    least = np.array([_min_count(features[name]) for name in names])
    for _, notes, pairs in receive(group, layout, merger, _COUNT):
        assert pairs is not None
        totals = np.bincount(first_equals(pairs), notes["count"]).astype(np.int64)
        distinct = np.flatnonzero(totals >= least.min())
        owners, values = split_off(arrow.spans(pairs).select(distinct), _FEATURE)
        totals = totals[distinct]
        found = Counts(values, totals)
        common = np.flatnonzero(totals >= least[owners])
        common = common[np.argsort(owners[common], kind="stable")]
        for name, own in zip(names, np.split(common, np.cumsum(np.bincount(owners[common]))), strict=False):
            if len(own):
                yield name, merger.stash.put_object(found.take(own))


def _commonest(parts: list[Counts], room: int | None, feature: AnyFeature) -> Counts:
    """Ranks values, the most frequent first and with ties in order of value, and keeps those that there is room for.

    It empties `parts`, so that a large vocabulary is not in memory once more than it must be.
    """
    joined = Counts(pa.concat_arrays([part.values for part in parts]), np.concatenate([part.counts for part in parts]))
    parts.clear()
    values = joined.values
    if feature.stored_as == "int64":
        values = arrow.number_array(arrow.content(values).view(vocabularies.NUMBER))
    table = pa.table({"count": arrow.number_array(joined.counts), "value": values})
    order = pc.sort_indices(table, [("count", "descending"), ("value", "ascending")])[:room]
    return Counts(joined.values.take(order), joined.counts[arrow.numbers(order)])


def _new_values(candidates: Iterable[StashedObject], known: pa.Array, feature: AnyFeature) -> pa.Array:
    assert feature.vocabulary_options
    most, index = feature.vocabulary_options.max_size, ValueIndex(known)
    room = None if most is None else max(most - len(known), 0)
    waiting, held = [Counts(known[:0], np.zeros(0, np.int64))], 0
    for stashed in candidates:
        part: Counts = stashed.load()
        waiting.append(part.take(np.flatnonzero(index.find(part.values) < 0)))
        held += len(waiting[-1].counts)
        if room is not None and held > 2 * room:
            waiting, held = [_commonest(waiting, room, feature)], room
    return _commonest(waiting, room, feature).values


def write_vocabulary(
    grouped: tuple[str, Iterable[StashedObject | None]], memory: Memory, draft: Draft
) -> tuple[str, AnyFeature]:
    """Appends new values to those that are remembered. It gives the feature with its vocabulary."""
    name, candidates = grouped
    feature, known = memory.features[name], pa.array([], pa.large_binary())
    if name in memory.vocabulary_folders:
        known = memory.read_vocabulary(name)
    values = _new_values(filter(None, candidates), known, feature)
    if len(known):
        values = pa.concat_arrays([known, values])
    parts, checksum = vocabularies.file_parts(arrow.content(values), arrow.offsets(values))
    with draft.create(vocabularies.file_name(checksum)) as file:
        for part in parts:
            file.write(memoryview(part))
    origin = feature.fitted_values.origin or checksum
    return name, feature.with_fitted(size=len(values) + 1, checksum=checksum, origin=origin)


def with_vocabularies(fitted: Sequence[tuple[str, AnyFeature]], features: Features) -> Features:
    return features | dict(fitted)
