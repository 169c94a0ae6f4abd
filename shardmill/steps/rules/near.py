"""`dedupe.near`: drops a row if one that wins over it has nearly the same words.

Rows that share a band of their sketches meet in the shuffle. There each is compared with the first row of its band and
with the few just before it, so a band that a million rows share costs no more for each of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import messages
from shardmill.codec.data import Array, Flags, Integers
from shardmill.spec.choosing.dependencies import texts_among
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.steps.counts import RowReport
from shardmill.steps.rows.held import HeldRows
from shardmill.steps.rows.valid import ROW, ValidRows
from shardmill.steps.rows.values import RowValues, equals_earlier, repeated
from shardmill.steps.rules.base import Changes, Notes, Partition
from shardmill.steps.rules.duplicates import CONTENDER, DedupeRule
from shardmill.steps.words.shingles import in_slabs, shingles_of, texts_of
from shardmill.steps.words.sketches import BANDS, SKETCH, band_hashes, min_hashes, similarity, sketches_of

_NOTE = np.dtype([*CONTENDER.descr, ("sketch", SKETCH)])
_MATCH = np.dtype([*ROW.descr, ("match", "<i8"), ("match_part", "<i8"), ("similarity", "<f8")])
_WORDS, _NEIGHBOURS, _SHOWN, _SHOWN_CHARACTERS = 5, 8, 10, 600
_AT_ONCE = 1 << 14
_SLACK = 0.01
"""An estimate this far below the threshold still counts, which evens out the two kinds of error."""


def _joined_texts(rows: ValidRows, chosen: Integers, names: Sequence[str]) -> pa.Array:
    texts = [texts_of(rows.part, name, chosen).fill_null("") for name in names]
    return pc.binary_join_element_wise(*texts, pa.scalar("\n", pa.large_string())) if texts[1:] else texts[0]


class DropNearDuplicates(DedupeRule):
    note, reply = _NOTE, _MATCH

    @property
    def is_needed(self) -> bool:
        return bool(self.config.dedupe and self.config.dedupe.near)

    @property
    def drop_reasons(self) -> Sequence[str]:
        return ["near_duplicate"]

    @property
    def needs(self) -> Sequence[str]:
        return texts_among(self._options.by, self.config.features)

    def send(self, rows: ValidRows) -> Iterator[Notes]:
        kept = np.flatnonzero(rows.part.findings.accepted & self._have_values(rows))
        hashes, notes = [], []
        for start, texts in in_slabs(_joined_texts(rows, kept, self.needs)):
            shingles = shingles_of(texts, _WORDS)
            worded = np.flatnonzero(np.bincount(shingles.texts))
            bins = min_hashes(shingles, len(texts))[worded]
            notes.append(self._contenders(rows, kept[start + worded], _NOTE))
            notes[-1]["sketch"] = sketches_of(bins)
            hashes.append(band_hashes(bins, self._options.near or 1).reshape(-1))
        if notes:
            yield Notes(np.concatenate(hashes), np.repeat(np.concatenate(notes), BANDS))

    def _have_values(self, rows: ValidRows) -> Flags:
        return np.logical_or.reduce([RowValues(rows.part, [name]).are_whole() for name in self.needs])

    def _matches(self, notes: Array, later: Integers, earlier: Integers) -> Iterator[tuple[Integers, Array]]:
        """Compares pairs of notes. Yields the later ones that are near their partners, with the replies to them."""
        for start in range(0, len(later), _AT_ONCE):
            own, other = notes.take(later[start : start + _AT_ONCE]), notes.take(earlier[start : start + _AT_ONCE])
            estimates = similarity(own["sketch"], other["sketch"])
            near = np.flatnonzero(estimates >= (self._options.near or 1) - _SLACK)
            columns = own["part"], own["row"], other["row"], other["part"], estimates
            yield (
                start + near,
                np.rec.fromarrays([column[near] for column in columns], dtype=_MATCH).view(_MATCH, np.ndarray),
            )

    def decide(self, partition: Partition) -> Iterator[Array]:
        for hashes, notes, _ in partition.ranges:
            shared = repeated(hashes)
            lateness = notes["row"][shared] * (1 if self._options.keep == "first" else -1)
            order = shared[np.lexsort([lateness, notes["rank"][shared], hashes[shared]])]
            places = np.arange(len(order))
            firsts = np.maximum.accumulate(np.where(equals_earlier(hashes[order]), 0, places))
            waiting = places[places > firsts]
            for distance in range(_NEIGHBOURS + 1):
                waiting = waiting[waiting - distance > firsts[waiting]]
                partners, is_open = waiting - distance if distance else firsts[waiting], np.ones(len(waiting), np.bool_)
                for found, replies in self._matches(notes, order[waiting], order[partners]):
                    is_open[found] = False
                    yield replies
                waiting = waiting[is_open]

    def apply(self, rows: ValidRows, replies: Array) -> Changes:
        replies = replies[np.lexsort([replies["match"] * (1 if self._options.keep == "first" else -1), replies["row"]])]
        replies = replies[~equals_earlier(replies["row"])]
        pairs = replies[:_SHOWN][["row", "match", "match_part", "similarity"]].tolist()
        return Changes({"near_duplicate": rows.indices_of(replies)}, pairs=pairs)


def show_pairs(
    reports: Sequence[object], held: Sequence[HeldRows], features: Features, config: Config
) -> Iterator[dict[str, Any]]:
    """Looks up the texts of the first rows that were dropped, and of their matches, for the report."""
    pairs = sorted((*pair, item.first_row) for item in reports if isinstance(item, RowReport) for pair in item.pairs)
    parts, names = {item.first_row: item for item in held}, DropNearDuplicates(config).needs

    def describe(row: int, part: int) -> dict[str, str]:
        rows = parts[part].load(features, names)
        [index] = found = np.searchsorted(rows.row_numbers, [row])
        place = ":".join(map(str, filter(None, [rows.source_of(index), rows.lines[index]])))
        return {
            "place": place,
            "text": messages.shorten(_joined_texts(rows, found, names)[0].as_py(), _SHOWN_CHARACTERS),
        }

    for row, match, other, estimate, part in pairs[:_SHOWN]:
        yield {
            "row": row,
            "dropped": describe(row, part),
            "match": describe(match, other),
            "similarity": round(estimate, 2),
        }
