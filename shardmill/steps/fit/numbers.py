"""Fits `fill`, `scale` and `buckets`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from shardmill.codec import arrow
from shardmill.codec.data import Array, Flags, Integers
from shardmill.errors import DataError
from shardmill.spec.features import AnyFeature
from shardmill.spec.features.fitted import Fitted
from shardmill.spec.features.numbers import MeasuredFeature
from shardmill.steps.fit.base import FitBlock, Fitter, Sees
from shardmill.steps.fit.moments import Moments, moments_of
from shardmill.steps.fit.quantiles import Chunk, Sample
from shardmill.steps.hashing import hash_numbers
from shardmill.versions.output import Output

Numbers = tuple[float, ...]
"""One for each position of a vector."""


def _matrix(block: FitBlock, stride: int) -> tuple[Array, Integers]:
    """Lays values out with a column for each position, and counts the rows of that which each record gives."""
    [column] = block.columns
    if not arrow.is_list(column.type):
        return arrow.numbers(column.drop_null()).reshape(-1, 1), arrow.flags(column.is_valid()).astype(np.int64)
    values, splits = arrow.unpack_lists(column)
    return arrow.numbers(values).reshape(-1, stride), np.diff(splits) // stride


def _nothing_to_fit(name: str, has_values: Flags | Sequence[bool]) -> DataError:
    where = f" at position {list(has_values).index(False)}" if any(has_values) else ""
    return DataError(
        f"Feature {name!r} has no values{where} in the split `fit_on`, so there is nothing to fit.\n"
        "Check its `column`, and that the split has records."
    )


class _MomentsFitter(Fitter[Moments | None]):
    sees = Sees.FIT_ON
    feature: MeasuredFeature

    def accumulate(self, block: FitBlock) -> Moments | None:
        matrix, _ = _matrix(block, self.feature.stride)
        return moments_of(matrix) if len(matrix) else None

    def merge(self, first: Moments | None, second: Moments | None) -> Moments | None:
        return first.merge(second) if first and second else first or second

    def _checked(self, state: Moments | None) -> Moments:
        if state is None or not state.counts.all():
            raise _nothing_to_fit(self.name, state.counts > 0 if state else ())
        return state


class _QuantilesFitter(Fitter[Sample]):
    sees = Sees.FIT_ON
    feature: MeasuredFeature

    def accumulate(self, block: FitBlock) -> Sample:
        assert block.row_hashes is not None
        matrix, counts = _matrix(block, self.feature.stride)
        hashes = np.repeat(block.row_hashes(), counts)
        if self.feature.is_variable:  # Each step of a sequence is drawn by itself.
            steps = np.arange(len(hashes)) - np.repeat(np.cumsum(counts) - counts, counts)
            hashes = hash_numbers(hashes + steps.astype(np.uint64), 0)
        has_values = (matrix == matrix).any(axis=1)
        return Sample((Chunk((hashes[has_values] >> np.uint64(32)).astype(np.uint32), matrix[has_values]),))

    def merge(self, first: Sample, second: Sample) -> Sample:
        return first.merge(second)

    def _quantiles(self, state: Sample | None, shares: Sequence[float]) -> tuple[Numbers, ...]:
        found = state.quantiles(shares) if state else [None]
        present = [item for item in found if item is not None]
        if len(present) < len(found):
            raise _nothing_to_fit(self.name, [item is not None for item in found])
        return tuple(tuple(item.tolist()) for item in present)


class MeanFitter(_MomentsFitter):
    @staticmethod
    def is_needed(feature: AnyFeature) -> bool:
        return getattr(feature, "fill", None) == "mean" and not feature.fitted_values.fill

    def finish(self, state: Moments | None, feature: AnyFeature, output: Output) -> AnyFeature:
        return feature.with_fitted(fill=self._checked(state).means())


class MedianFitter(_QuantilesFitter):
    @staticmethod
    def is_needed(feature: AnyFeature) -> bool:
        return getattr(feature, "fill", None) == "median" and not feature.fitted_values.fill

    def finish(self, state: Sample | None, feature: AnyFeature, output: Output) -> AnyFeature:
        return feature.with_fitted(fill=tuple(median for (median,) in self._quantiles(state, [0.5])))


class ScaleFitter(_MomentsFitter):
    @staticmethod
    def is_needed(feature: AnyFeature) -> bool:
        return "scale" in feature.fit_options and not feature.fitted_values.center

    def finish(self, state: Moments | None, feature: AnyFeature, output: Output) -> AnyFeature:
        moments = self._checked(state)
        if self.feature.scale == "standard":
            center, spread = moments.means(), moments.deviations()
        else:  # Adding zero decides which of 0.0 and -0.0 is the least.
            center, spread = tuple((moments.lows + 0).tolist()), tuple((moments.highs - moments.lows + 0).tolist())
        return feature.with_fitted(center=center, spread=Fitted(spread=spread).with_usable_spread().spread)


class BucketsFitter(_QuantilesFitter):
    @staticmethod
    def is_needed(feature: AnyFeature) -> bool:
        return isinstance(getattr(feature, "buckets", None), int) and not feature.fitted_values.boundaries

    def finish(self, state: Sample | None, feature: AnyFeature, output: Output) -> AnyFeature:
        count = self.feature.buckets
        return feature.with_fitted(count, boundaries=self._quantiles(state, [step / count for step in range(1, count)]))
