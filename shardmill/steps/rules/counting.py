"""Counts the values of the features that have a vocabulary."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.data import Integers
from shardmill.spec.choosing.dependencies import fitted_on
from shardmill.spec.features import AnyFeature
from shardmill.steps.rows.valid import ValidRows
from shardmill.steps.rules.base import Notes, Partition, Rule
from shardmill.steps.rules.exchange import split_off
from shardmill.validation.fitted.index import as_dictionary, first_equals, hash_values
from shardmill.validation.fitted.vocabulary import as_bytes

_COUNT = np.dtype([("count", "<i4")])


_FEATURE = np.dtype("<i4")


_NOTE = np.dtype([*_COUNT.descr, ("feature", _FEATURE)])
"""How often one part has a value, and the index of its feature. That is received as the start of the value."""


class Counts(NamedTuple):
    values: pa.Array
    counts: Integers

    def take(self, indices: Integers) -> Counts:
        return Counts(arrow.pick(self.values, indices), self.counts[indices])


def _min_count(feature: AnyFeature) -> int:
    assert feature.vocabulary_options
    return feature.vocabulary_options.min_count


class CountValues(Rule):
    """Its results are the name of a feature, and the Counts of some of its values that reach `min_count`."""

    note = _COUNT

    @property
    def is_needed(self) -> bool:
        return bool(self.needs) and not self.config.fit_from

    @property
    def leaders(self) -> list[str]:
        """The features that have a vocabulary of their own."""
        return [name for name, item in self.config.features.items() if item.vocabulary_options and not item.leader]

    @property
    def needs(self) -> list[str]:
        return [name for leader in self.leaders for name in fitted_on(leader, self.config.features)]

    def send(self, rows: ValidRows) -> Iterator[Notes]:
        """Counts each value in a part's records of `fit_on`."""
        records, hashes, notes, values = rows.members(self.config.fit_on), [], [], []
        indices = {name: index for index, name in enumerate(self.leaders)}
        for name in self.needs:
            index = indices[self.config.features[name].leader or name]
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
        yield Notes(np.concatenate(hashes), np.concatenate(notes), pa.concat_arrays(values))

    def decide(self, partition: Partition) -> Iterator[tuple[str, Counts]]:
        names = self.leaders
        least = np.array([_min_count(self.config.features[name]) for name in names])
        for _, notes, pairs in partition.ranges:
            assert pairs is not None
            totals = np.bincount(first_equals(pairs), notes["count"]).astype(np.int64)
            distinct = np.flatnonzero(totals >= least.min())
            owners, values = split_off(arrow.spans(pairs).select(distinct), _FEATURE)
            found = Counts(values, totals[distinct])
            common = np.flatnonzero(found.counts >= least[owners])
            common = common[np.argsort(owners[common], kind="stable")]
            for name, own in zip(names, np.split(common, np.cumsum(np.bincount(owners[common]))), strict=False):
                if len(own):
                    yield name, found.take(own)
