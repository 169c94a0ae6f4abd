"""batch_by_length: padded batches of elements whose lengths are alike, with a limit on their cells.

Lengths are rounded up into narrow bands. The elements are lined up from the longest band to the shortest, and cut into
batches at places that follow from the bands' counts alone. Within a band they keep the parent's order, so a shuffle
changes who shares a batch, but not how large any batch is.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from shardmill.codec.data import Array, Integers, offsets_of
from shardmill.errors import ConfigError, DataError
from shardmill.reader.context import ReadContext
from shardmill.reader.elements import lists
from shardmill.reader.elements.padding import Padding
from shardmill.reader.elements.selections import Selection, Slices
from shardmill.reader.nodes import IndexedNode, Node
from shardmill.reader.ops import stored
from shardmill.reader.ops.batch import IndexedBatching, Members
from shardmill.reader.ops.combine import Concatenate
from shardmill.reader.ops.crop import Crop
from shardmill.reader.ops.views.epochs import Plans, on_fixed_part, require_random_access
from shardmill.reader.sources.version import Load

_LENGTHS_AT_ONCE = 1 << 20

_BAND_PARTS = 32
"""A band spans at most one part in so many of its lengths. This decides the batches that saved states count."""


def _all_lengths(node: IndexedNode, feature: str, context: ReadContext) -> Array:
    lengths = np.empty(node.limit, np.uint32)
    for first in range(0, node.limit, _LENGTHS_AT_ONCE):
        end = min(first + _LENGTHS_AT_ONCE, node.limit)
        lengths[first:end] = node.lengths(feature, np.arange(first, end), context)
    return lengths


class _Lengths(IndexedNode):
    """Stands in for a node, with only the lengths of one feature, which it measures once."""

    name = "lengths"

    def __init__(self, node: IndexedNode, feature: str) -> None:
        if stored.gives_records(node) and all(_is_as_stored(load, feature) for load in stored.loads_of(node)):
            node = stored.narrowed(node, {feature: stored.stored_features(node)[feature]})
        with ReadContext(epoch=0) as context:
            if node.size:
                [first] = node.fetch(np.zeros(1, np.int64), context).elements()
                _check_is_list(lists.look_up(first, feature), feature)
            self._lengths = _all_lengths(node, feature, context)
        super().__init__()

    def measure(self) -> int:
        return len(self._lengths)

    def fetch(self, positions: Integers, context: ReadContext) -> Selection:
        return Slices(self._lengths, positions)

    def lengths(self, feature: str, positions: Integers, context: ReadContext) -> Integers:
        return self._lengths[positions].astype(np.int64)


def _is_as_stored(load: Load, feature: str) -> bool:
    """Tells whether a loaded feature has the lengths that it is stored with. A tensor that TFDS encoded has not."""
    unchanged = {"/".join(map(str, path)) for path in load.decoder.meanings()}
    return feature in unchanged and feature in load.decoder.features and not load.decoder.features[feature].is_media


def _without_crops(node: IndexedNode, feature: str) -> IndexedNode:
    """Copies a pipeline without the crops that leave a feature's lengths alone, if no user's code sees them."""
    if isinstance(node, Crop) and not node.changes(feature):
        return _without_crops(node.parent, feature)
    if node.keeps_batches and any(isinstance(step, Crop) for step in node.walk()):
        return node.with_parents(*(_without_crops(parent, feature) for parent in node.parents))
    return node


def _check_is_list(value: Any, feature: str) -> None:
    if np.ndim(value) == 0:
        raise ConfigError(f"batch_by_length needs a list, such as tokens, and {feature!r} has one value. Use batch.")


def _bands(lengths: Array) -> Array:
    """Numbers each length's band, from 0 for the longest."""
    longest, starts = int(lengths.max(initial=0)), [0]
    while starts[-1] <= longest:
        starts.append(starts[-1] + max(starts[-1] // _BAND_PARTS, 1))
    return (len(starts) - 1 - np.searchsorted(starts, lengths, "right")).astype(np.uint16)


def _full_sizes(lengths: Array, max_tokens: int) -> Integers:
    """Sizes the batches, from the longest elements to the shortest. The last may have too few to fill it."""
    bands = _bands(lengths)
    ends = np.cumsum(np.bincount(bands))
    widths = np.ones(len(ends), lengths.dtype)
    np.maximum.at(widths, bands, lengths)
    sizes, placed = [np.empty(0, np.int64)], 0
    for end, width in zip(ends.tolist(), widths.tolist(), strict=True):
        if placed < end:  # Otherwise a batch of longer elements has taken in the whole band.
            size = max_tokens // width
            sizes.append(np.full(-((placed - end) // size), size))
            placed += size * len(sizes[-1])
    return np.concatenate(sizes)


class _Plan(NamedTuple):
    """One epoch's batches."""

    line: Array
    """The parent's positions, from the longest band to the shortest."""
    order: Integers
    """The batch at each position, by its number along that line."""


class BatchByLength(IndexedBatching):
    name = "batch_by_length"

    def __init__(self, parent: IndexedNode, feature: str, max_tokens: int, padding: Padding) -> None:
        if parent.size == math.inf:
            raise ConfigError("batch_by_length needs a dataset that ends. Put repeat after it.")
        require_random_access(parent, self.name)
        self._feature, self._max_tokens = feature, max_tokens
        measured = _without_crops(parent, feature)
        self._can_grow = not stored.gives_records(measured) and not parent.is_columnar
        """Whether a user's code may give an element another length than was measured."""
        self._lengths = on_fixed_part(measured, lambda fixed: _Lengths(fixed, feature), self.name, (Concatenate,))
        with ReadContext(epoch=0) as context:
            lengths = _all_lengths(self._lengths, feature, context)
        if too_long := int((lengths > max_tokens).sum()):
            raise DataError(
                f"{feature!r} is longer than max_tokens ({max_tokens:,}) in {too_long:,} of the elements, and reaches "
                f"{lengths.max():,}. Raise max_tokens, leave them out with where, or build with `max_length`."
            )
        self._full_sizes = _full_sizes(lengths, max_tokens)
        self._bounds = offsets_of(self._full_sizes)
        self._plans: Plans[_Plan] = Plans()
        super().__init__(parent, False, padding)

    def with_parents(self, *parents: Node) -> Self:
        clone = super().with_parents(*parents)
        clone._plans = Plans()
        return clone

    def measure(self) -> int:
        is_last_short = int(self._bounds[-1]) > self.parent.size
        return len(self._full_sizes) - (self.drop_remainder and is_last_short)

    def arguments(self) -> str:
        arguments = f"{self._feature!r}, {self._max_tokens}"
        return f"{arguments}, drop_remainder" if self.drop_remainder else arguments

    @property
    def mean_batch_size(self) -> int:
        return max(self.parent.limit // max(len(self._full_sizes), 1), 1)

    def _plan(self, context: ReadContext) -> _Plan:
        """Lines the elements up, and has each batch come when its first element would have."""
        line = np.argsort(_bands(_all_lengths(self._lengths, self._feature, context)), kind="stable")
        return _Plan(line.astype(np.min_scalar_type(len(line))), np.argsort(line[self._bounds[: self.limit]]))

    def members(self, positions: Integers, context: ReadContext) -> list[Members]:
        plan, members = self._plans.get(self, context, self._plan), []
        for number in plan.order[positions].tolist():
            everyone = plan.line[self._bounds[number] : self._bounds[number + 1]].astype(np.int64)
            size = len(everyone)
            members.append(Members(everyone[self.share.indices(size, size)], size, size))
        return members

    def batches_at(self, positions: Integers, context: ReadContext) -> Iterator[Any]:
        batches = super().batches_at(positions, context)
        if not self._can_grow:
            return batches
        return map(self._checked, batches, (item.size for item in self.members(positions, context)))

    def _checked(self, batch: Any, size: int) -> Any:
        width = batch[self._feature].shape[1]
        if size * width > self._max_tokens:
            raise DataError(
                f"{self._feature!r} has grown since batch_by_length measured it, so a batch would have more than "
                "max_tokens cells. Put any map that is random after batch_by_length."
            )
        return batch
