"""`dedupe`: finds the duplicates among all rows, exactly, with two rules.

The first sends only hashes, and finds the suspects: rows whose hash another row has too. The second sends the
suspects' values, and compares those. So a dataset with few duplicates shuffles little but its hashes.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.data import Array, Flags, Integers
from shardmill.spec.choosing.dependencies import stored_of_own_row
from shardmill.spec.choosing.sections import Dedupe
from shardmill.spec.config import Config
from shardmill.steps.rows.splits import TRAIN, UNPLACED
from shardmill.steps.rows.valid import ROW, ValidRows
from shardmill.steps.rows.values import RowValues, equals_earlier, number_alike, repeated
from shardmill.steps.rules.base import Changes, Notes, Partition, RowRule

_SIGHTING = np.dtype([("part", "<i8")])


_SUSPICION = np.dtype([("part", "<i8"), ("hash", "<u8")])


CONTENDER = np.dtype([*ROW.descr, ("rank", "<i8")])
"""The best of one part's copies of a value. The copy with the lowest rank is kept."""


_SUSPECT = "(may have a duplicate)"


def _winners(alike: Integers, contenders: Array, dedupe: Dedupe) -> Integers:
    """Picks the best contender of each set of equal ones. The result is in the order of the sets' numbers."""
    lateness = contenders["row"] if dedupe.keep == "first" else -contenders["row"]
    order = np.lexsort([lateness, contenders["rank"], alike])
    return order[np.append(True, np.diff(alike[order]) != 0)]


def _losers(contenders: Array, winners: Integers) -> Array:
    return np.delete(contenders, winners)[list(ROW.names or ())].astype(ROW)


def _rank(split: str, config: Config) -> int:
    """Ranks the preferred splits first, and then those that hold rows out by name or by a condition.

    Hashed splits rank with the training split, since favouring some of them would change their shares.
    """
    assert config.dedupe
    preferred = config.dedupe.prefer
    if split in preferred:
        return preferred.index(split)
    is_chosen = split in config.split_where or any(source.split == split for source in config.sources)
    is_hashed = split == UNPLACED or (split in config.shares and not is_chosen)
    return len(preferred) + (is_hashed or split in (TRAIN, config.fit_on))


class DedupeRule(RowRule):
    @property
    def drop_reasons(self) -> Sequence[str]:
        return ["duplicate"]

    @property
    def is_needed(self) -> bool:
        return self.config.dedupe is not None

    @property
    def _options(self) -> Dedupe:
        assert self.config.dedupe
        return self.config.dedupe

    @property
    def _compared(self) -> list[str]:
        return list(self._options.by or stored_of_own_row(self.config.features))

    @property
    def needs(self) -> Collection[str]:
        return [*self._compared, _SUSPECT]

    def _values(self, rows: ValidRows) -> tuple[RowValues, Flags]:
        """Gives the values that are compared, and the rows that take part."""
        values, accepted = RowValues(rows.part, self._compared), rows.part.findings.accepted
        taking_part = accepted & values.are_whole() if self._options.by else accepted
        return values.with_losses(), taking_part

    def _contenders(self, rows: ValidRows, suspects: Integers, dtype: np.dtype[Any] = CONTENDER) -> Array:
        contenders = rows.identify(suspects, dtype)
        for name, members in rows.splits.items():
            contenders["rank"][np.isin(suspects, members, kind="table")] = _rank(name, self.config)
        return contenders


class FindSuspects(DedupeRule):
    """Marks the rows whose hash occurs twice. It drops the copies within each part, so that few are left to send."""

    note, reply = _SIGHTING, _SUSPICION

    def send(self, rows: ValidRows) -> Iterator[Notes]:
        """Sends each hash at most twice, which is enough to show a duplicate."""
        values, taking_part = self._values(rows)
        hashes = np.sort(values.hashes()[taking_part])
        hashes = hashes[~equals_earlier(hashes, 2)]
        yield Notes(hashes, np.full(len(hashes), rows.first_row).view(_SIGHTING))

    def decide(self, partition: Partition) -> Iterator[Array]:
        for hashes, sightings, _ in partition.ranges:
            found = repeated(hashes)
            suspicions = np.empty(len(found), _SUSPICION)
            suspicions["part"], suspicions["hash"] = sightings["part"][found], hashes[found]
            yield suspicions

    def apply(self, rows: ValidRows, replies: Array) -> Changes:
        values, taking_part = self._values(rows)
        is_suspect = taking_part & np.isin(values.hashes(), replies["hash"])
        suspects = np.flatnonzero(is_suspect)
        winners = _winners(number_alike(values.encoded(suspects)), self._contenders(rows, suspects), self._options)
        rows.part.converted[_SUSPECT] = pa.array(is_suspect)
        return Changes({"duplicate": np.delete(suspects, winners)}, columns=[_SUSPECT])


class DropDuplicates(DedupeRule):
    """Compares the suspects' values, and keeps the best copy of each."""

    note = CONTENDER

    def send(self, rows: ValidRows) -> Iterator[Notes]:
        if _SUSPECT in rows.part.converted:
            values, taking_part = self._values(rows)
            suspects = np.flatnonzero(taking_part & arrow.flags(rows.part.converted[_SUSPECT]))
            yield Notes(values.hashes()[suspects], self._contenders(rows, suspects), values.encoded(suspects))

    def decide(self, partition: Partition) -> Iterator[Array]:
        for _, contenders, encoded in partition.ranges:
            yield _losers(contenders, _winners(number_alike(encoded), contenders, self._options))

    def apply(self, rows: ValidRows, replies: Array) -> Changes:
        return Changes({"duplicate": rows.indices_of(replies)})
