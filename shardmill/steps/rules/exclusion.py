"""`exclude`: drops the rows that quote a text of another table, such as a benchmark's question."""

from __future__ import annotations

import functools
import threading
from collections.abc import Collection, Sequence

import numpy as np

from shardmill import messages
from shardmill.codec.data import Integers
from shardmill.errors import DataError
from shardmill.spec.choosing.dependencies import texts_among
from shardmill.spec.config import Config
from shardmill.steps.read.exclusions import excluded_texts
from shardmill.steps.rows.valid import ValidRows
from shardmill.steps.rules.base import Changes, LocalRule
from shardmill.steps.words.shingles import Shingles, in_slabs, shingles_of, texts_of

HELD_OUT = "(its source holds it out)"
_FILTER_BITS = 24
_loading = threading.Lock()


class _Index:
    """The hashes of a table's shingles. A table of flags rules out most others without a search."""

    def __init__(self, name: str, config: Config) -> None:
        slabs = (texts for piece in excluded_texts(name, config) for _, texts in in_slabs(piece))
        self._hashes = np.unique(
            np.concatenate(
                [np.zeros(0, np.uint64), *(shingles_of(texts, config.exclude[name].words).hashes for texts in slabs)]
            )
        )
        if not len(self._hashes):
            raise DataError(
                f"The table of `exclude.{name}` has no words in {messages.listing(config.exclude[name].column)}.\n"
                f"Correct its `column`."
            )
        self._may_have = np.zeros(1 << _FILTER_BITS, np.bool_)
        self._may_have[self._hashes >> np.uint64(64 - _FILTER_BITS)] = True

    def texts_with_any(self, shingles: Shingles) -> Integers:
        likely = np.flatnonzero(self._may_have.take((shingles.hashes >> np.uint64(64 - _FILTER_BITS)).view(np.int64)))
        sought = shingles.hashes[likely]
        return shingles.texts[likely[self._hashes.take(np.searchsorted(self._hashes, sought), mode="clip") == sought]]


class Exclude(LocalRule):
    @property
    def is_needed(self) -> bool:
        return bool(self.config.exclude)

    @property
    def drop_reasons(self) -> Sequence[str]:
        return ["excluded"]

    @property
    def _searches(self) -> dict[tuple[str, int], list[str]]:
        """The tables to look for, by the feature and the number of words."""
        searches: dict[tuple[str, int], list[str]] = {}
        for name, exclusion in self.config.exclude.items():
            for feature in texts_among(exclusion.from_, self.config.features):
                searches.setdefault((feature, exclusion.words), []).append(name)
        return searches

    @property
    def needs(self) -> Collection[str]:
        return [HELD_OUT, *(feature for feature, _ in self._searches)]

    @functools.cached_property
    def _indexes(self) -> dict[str, _Index]:
        return {name: _Index(name, self.config) for name in self.config.exclude}

    def apply(self, rows: ValidRows, replies: None) -> Changes:
        if HELD_OUT in rows.part.converted:
            return Changes()
        with _loading:
            indexes = self._indexes
        kept, found = np.flatnonzero(rows.part.findings.accepted), []
        for (feature, words), names in self._searches.items():
            for start, texts in in_slabs(texts_of(rows.part, feature, kept)):
                shingles = shingles_of(texts, words)
                found += [np.unique(kept[start + indexes[name].texts_with_any(shingles)]) for name in names]
        return Changes({"excluded": np.concatenate(found)})
