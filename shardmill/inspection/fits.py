"""What a version's features were fitted to, and how two versions' vocabularies differ."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from shardmill import messages
from shardmill.codec.data import Array
from shardmill.inspection import wording
from shardmill.inspection.subject import Subject
from shardmill.spec.changes import Change
from shardmill.spec.features import AnyFeature
from shardmill.statistics.model import Distribution, FeatureStatistics, Histogram, Number
from shardmill.statistics.sample import bin_edges
from shardmill.statistics.unfitting import is_fitted_alike
from shardmill.versions.ids import Vocabulary

_SHOWN_VALUES, _SHOWN_POSITIONS, _SHOWN_BOUNDARIES = 5, 4, 11
_DIGITS_OF_SPREAD = 5
"""So many digits of a scale's spread survive in a float32."""


def _by_position(numbers: Sequence[float]) -> str:
    """Writes one fitted number, those of a short vector, or the range of a long one's."""
    if 1 < len(numbers) <= _SHOWN_POSITIONS:
        return f"[{'; '.join(map(wording.number, numbers))}]"
    return wording.span(min(numbers), max(numbers))


def _scale(feature: AnyFeature, center: tuple[float, ...], spread: tuple[float, ...]) -> str:
    if getattr(feature, "scale", None) == "standard":
        return f"numbers scaled by mean {_by_position(center)} and deviation {_by_position(spread)}"
    highs = [low + width for low, width in zip(center, spread, strict=True)]
    return f"numbers scaled by min {_by_position(center)} and max {_by_position(highs)}"


def _buckets(boundaries: tuple[tuple[float, ...], ...]) -> str:
    first, *others = boundaries
    if len(first) <= _SHOWN_BOUNDARIES and all(other == first for other in others):
        return f"{len(first) + 1} buckets, divided at {'; '.join(map(wording.number, first))}"
    ends = wording.span(min(own[0] for own in boundaries), max(own[-1] for own in boundaries))
    return f"{len(first) + 1:,} buckets, with boundaries from {ends}"


def describe(feature: AnyFeature) -> str:
    """Says what a feature is stored as, with its fitted values."""
    fitted, size = feature.fitted_values, feature.id_count or 1
    if feature.vocabulary_options:
        return f"ids for {messages.count(size - 1, 'value')}, and 0 for any other (size {size:,})"
    if feature.bucket_boundaries:
        text = _buckets(feature.bucket_boundaries)
    elif fitted.center and fitted.spread:
        text = _scale(feature, fitted.center, fitted.spread)
    else:
        text = feature.type_text
    if fitted.fill:
        text += f", with the {getattr(feature, 'fill', 'fill')} {_by_position(fitted.fill)} for a missing value"
    is_by_position = feature.stride > _SHOWN_POSITIONS and (fitted.fill or fitted.center or fitted.boundaries)
    return f"{text}, by position" if is_by_position else text


def _unscale(stored: float, center: float, spread: float, is_whole: bool) -> Number:
    digits = None if is_whole else _DIGITS_OF_SPREAD - math.ceil(math.log10(spread or 1))
    return round(stored * spread + center, digits) + 0  # Adding zero turns -0.0 into 0.0.


def unscaled_values(stored: Array, feature: AnyFeature) -> list[Number]:
    """Restates the first values of one record's scaled feature in the source's units."""
    fitted, is_whole = feature.fitted_values, feature.stored_as == "int64"
    scales = itertools.cycle(zip(fitted.center or (), fitted.spread or (), strict=True))
    pairs = zip(stored.tolist(), scales, strict=False)
    return [_unscale(value, *scale, is_whole) if math.isfinite(value) else value for value, scale in pairs]


def unscaled(found: FeatureStatistics, feature: AnyFeature) -> FeatureStatistics | None:
    """Restates statistics in the source's units, to be drawn. Returns None if no one scale can be undone."""
    fitted, values = feature.fitted_values, found.sampled.values
    if not fitted.center or not fitted.spread:
        return None if feature.stores_ids else found
    if feature.stride > 1 or not fitted.spread[0] or values is None:
        return None
    center, spread, is_whole = fitted.center[0], fitted.spread[0], feature.stored_as == "int64"
    undo = functools.partial(_unscale, center=center, spread=spread, is_whole=is_whole)

    percentiles = list(map(undo, values.percentiles))
    edges = bin_edges(percentiles[0], percentiles[-1], is_whole)
    counts, _ = np.histogram(np.array(percentiles[1:], np.float64), edges)
    distribution = Distribution(
        count=int(counts.sum()),
        mean=values.mean * spread + center,
        std=values.std * spread,
        percentiles=percentiles,
        histogram=Histogram(edges=edges, counts=counts.tolist()),
    )
    ends = {key: undo(end) for key, end in (("min", found.min), ("max", found.max)) if end is not None}
    return found.model_copy(update=ends | {"sampled": found.sampled.model_copy(update={"values": distribution})})


def vocabularies(subject: Subject) -> dict[str, Any]:
    """Gives each vocabulary's size, and each split's share of unknown values, as JSON data."""
    return {
        name: {
            "size": feature.id_count,
            "unknown": {key: split.features[name].share_unknown for key, split in subject.splits.items()},
        }
        for name, feature in subject.features.items()
        if feature.vocabulary_options
    }


@dataclass(frozen=True)
class VocabularyChange:
    """How a feature's vocabulary differs from the one before."""

    feature: str
    relation: Literal["appended", "shortened", "unrelated"]
    sizes: tuple[int, int]
    count: int
    """The values that only the longer one has, or 0 if they are unrelated."""
    values: list[str | int | None]
    """The first few of those."""

    def worded(self) -> Change:
        """Words what was appended, or is lacking, where one vocabulary extends the other."""
        listed = messages.listing(self.values)
        if self.count > len(self.values):
            listed += f" and {self.count - len(self.values):,} more"
        counted = messages.count(self.count, "value")
        if self.relation == "appended":
            return Change(self.feature, f"has {counted} appended to its vocabulary: {listed}", True)
        return Change(self.feature, f"lacks {counted} at the end of its vocabulary: {listed}", False)


def _vocabulary_change(name: str, old: Vocabulary, new: Vocabulary) -> VocabularyChange:
    sizes = len(old) + 1, len(new) + 1
    shorter, longer = sorted((old, new), key=len)
    if not longer.starts_with(shorter):
        return VocabularyChange(name, "unrelated", sizes, 0, [])
    extra = range(len(shorter) + 1, len(longer) + 1)
    first = [longer.value_of(number) for number in extra[:_SHOWN_VALUES]]
    return VocabularyChange(name, "appended" if longer is new else "shortened", sizes, len(extra), first)


def vocabulary_changes(before: Subject, after: Subject) -> Iterator[VocabularyChange]:
    """Compares the files of the vocabularies that differ, one feature at a time."""
    for name, new in after.features.items():
        old = before.features.get(name)
        if old is None or not old.vocabulary_options or not new.vocabulary_options:
            continue
        if old.fitted_values.checksum != new.fitted_values.checksum:
            yield _vocabulary_change(name, Vocabulary.read(before.place, old), Vocabulary.read(after.place, new))


def refitted_features(before: Subject, after: Subject, changes: list[VocabularyChange]) -> list[str]:
    """Lists the features that both have fitted, and in which one stored number has two meanings."""
    old, new = before.features, after.features
    unrelated = {change.feature for change in changes if change.relation == "unrelated"}
    fitted = (name for name in new if name in old and old[name].fit_options and new[name].fit_options)
    return [name for name in fitted if name in unrelated or not is_fitted_alike(old[name], new[name])]
