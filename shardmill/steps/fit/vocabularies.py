"""Ranks the values that `CountValues` has counted, and writes each vocabulary's file.

One worker does that for each feature, and holds no more than twice `max_size` values.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.spec.features import AnyFeature, Features
from shardmill.spec.features.sharing import with_shared_fits
from shardmill.steps.fit.memory import Memory
from shardmill.steps.rules.counting import Counts
from shardmill.steps.stash import Stash, StashedObject
from shardmill.validation.fitted.index import ValueIndex
from shardmill.versions import vocabularies
from shardmill.versions.draft import Draft


def no_counts(_: object, names: Sequence[str]) -> list[tuple[str, None]]:
    """Starts each feature's group, so that one with no values gets its vocabulary too."""
    return [(name, None) for name in names]


def stash_counts(counted: tuple[str, Counts], stash: Stash) -> tuple[str, StashedObject]:
    return counted[0], stash.put_object(counted[1])


def _commonest(parts: list[Counts], room: int | None, feature: AnyFeature) -> Counts:
    """Ranks values by falling count and then by value, and keeps the first `room`. It empties `parts`, for memory."""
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
    return with_shared_fits(features | dict(fitted))
