"""Summaries of each split's sample."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np
import xxhash

from shardmill import messages
from shardmill.codec.data import Array, Parsed
from shardmill.media import images, sound_files
from shardmill.spec import features as spec
from shardmill.statistics import totals
from shardmill.statistics.model import Distribution, Frequent, Histogram, Number, Sampled, SplitStatistics, Statistics

FEW_RECORDS = 256
_MOST_RECORDS, _USUAL_BYTES, _MOST_BYTES = 10_000, 8 << 20, 32 << 20
_MOST_POSITIONS, _FEW_POSITIONS = 10_000, 64
_BINS, _TOP, _LONGEST_TEXT = 24, 24, 80

Sample = Mapping[str, Parsed]
"""Each stored feature of some records. One with a vocabulary has its known values as bytes, in place of ids."""


def sample_size(records: int, size: int) -> int:
    """Decides how many records to aim for, in a split of so many records and bytes."""
    usual, most = (limit * records // max(size, 1) for limit in (_USUAL_BYTES, _MOST_BYTES))
    return min(records, _MOST_RECORDS, max(usual, min(FEW_RECORDS, most), 1))


def as_text(value: bytes) -> str:
    """Shortens a value to text that still tells it from other values."""
    text = value[: 4 * _LONGEST_TEXT + 4].decode(errors="backslashreplace")
    return text if len(text) <= _LONGEST_TEXT else f"{messages.shorten(text)} #{xxhash.xxh32_hexdigest(value)}"


def bin_edges(low: float, high: float, whole: bool) -> list[float]:
    """Divides a range into bins. Every bin of whole numbers holds equally many of them."""
    if whole and high - low < 2**40 and max(-low, high) < 2**52:
        width = math.ceil((high - low + 1) / _BINS)
        return [low - 0.5 + width * step for step in range(math.ceil((high - low + 1) / width) + 1)]
    edges = sorted({low / _BINS * (_BINS - step) + high / _BINS * step for step in range(1, _BINS)})
    return [float(low), *(edge for edge in edges if float(low) < edge < float(high)), float(high)]


def _ranks(count: int) -> Array:
    """Finds where the percentiles from 0 to 100 are, among so many values in order."""
    return (-(-np.arange(101) * count // 100) - 1).clip(0)


def _distribution(ordered: Array, edges: list[float]) -> Distribution:
    count, wide = len(ordered), ordered.astype(np.float64)
    percentiles = ordered[_ranks(count)] + 0
    bounds = [0, *np.searchsorted(wide, edges[1:-1]).tolist(), count]
    scale = math.ldexp(1, math.frexp(max(-wide[0], wide[-1]))[1] - 1)  # So that no square overflows.
    wide /= scale
    # To six digits, since the order of a sum, and so its last bits, may differ between NumPy's versions.
    mean, std = (float(f"{float(moment) * scale:.6g}") for moment in (wide.mean(), wide.std()))
    histogram = Histogram(edges=edges, counts=np.diff(bounds).tolist())
    return Distribution(count=count, mean=mean, std=std, percentiles=percentiles.tolist(), histogram=histogram)


def _frequent(values: Array) -> Frequent | None:
    """Finds the commonest of some strings, or of integers in rising order. Ties go to the lesser value."""
    if not len(values):
        return None
    if values.dtype.hasobject:
        counts = Counter(values.tolist())
        least = sorted(counts.values())[-_TOP:][0]
        common = sorted((-count, value) for value, count in counts.items() if count >= least)[:_TOP]
        listed, percentiles = [(as_text(value), -n) for n, value in common], None
        if len(counts) > _TOP:
            distinct = sorted(counts)
            places = np.searchsorted(np.cumsum([counts[value] for value in distinct]), _ranks(len(values)), "right")
            percentiles = [distinct[place][:_LONGEST_TEXT].decode("latin-1") for place in places.tolist()]
        return Frequent(count=len(values), distinct=len(counts), top=listed, percentiles=percentiles)
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    sizes = np.diff(starts, append=len(values))
    top = [(str(values[starts[i]]), int(sizes[i])) for i in np.argsort(-sizes, kind="stable")[:_TOP]]
    return Frequent(count=len(values), distinct=len(starts), top=top)


def _frequent_known(parsed: Parsed) -> Frequent | None:
    """Finds the commonest values of a vocabulary. The unknown ones count too, so that shares are of all values."""
    frequent = _frequent(parsed.values)
    return frequent and frequent.model_copy(update={"count": int(parsed.counts.clip(0).sum())})


def _sizes(strings: Array) -> Array:
    return np.fromiter(map(len, strings), np.int64, len(strings))


def _image_sizes(name: str, feature: spec.Image, sample: Sample) -> Array:
    stored = sample[name].values
    if feature.fixed_size:
        return np.tile(feature.fixed_size, (len(stored), 1))
    if feature.stores_shape:
        return sample[spec.shape_name(name)].values.reshape(-1, 3)[:, :2]
    return images.measure(stored)


def _sorted(values: Array) -> Array:
    """Sorts numbers. It only counts those that are small and whole, such as token ids, of which there are millions."""
    if values.dtype.kind in "iu" and len(values) and values.min() >= 0 and values.max() < len(values):
        counts = np.bincount(values.astype(np.int64, copy=False))
        return np.repeat(np.arange(len(counts)).astype(values.dtype), counts)
    return np.sort(values, kind="stable" if values.itemsize == 1 else None)  # For single bytes, that is a radix sort.


def _aspects(name: str, feature: spec.AnyFeature, sample: Sample) -> dict[str, Array]:
    """Gathers the numbers behind each of a feature's distributions, in rising order."""
    parsed, found = sample[name], {}
    numbers = totals.numbers_in(parsed, feature)
    if numbers is None and not feature.vocabulary_options:
        found["bytes"] = _sizes(parsed.values)
    elif numbers is not None and feature.counted_names is None:
        found["values"] = numbers[np.isfinite(numbers)] if numbers.dtype.kind == "f" else numbers
    if isinstance(feature, spec.Image):
        found["heights"], found["widths"] = _image_sizes(name, feature, sample).T
    elif isinstance(feature, spec.Audio):
        found["seconds"] = np.array([item.samples / item.rate for item in map(sound_files.measure, parsed.values)])
    elif feature.is_variable and feature.packed_type:
        found["lengths"] = _sizes(parsed.values) // feature.packed_type.itemsize
    elif isinstance(feature, spec.Boxes):
        found["lengths"] = parsed.counts[parsed.counts >= 0] // feature.stride
    elif feature.is_variable:
        found["lengths"] = parsed.counts[parsed.counts >= 0]
    return {key: _sorted(values) for key, values in found.items()}


def _by_position(parsed: Parsed, feature: spec.AnyFeature) -> list[list[Number]] | None:
    """Finds the quantiles at each position of a fixed vector, since one of its columns may go wrong alone."""
    has_positions = not feature.is_variable or feature.fit_options  # A sequence of vectors is fitted by position.
    if feature.is_media or not has_positions or not 1 < feature.stride <= _MOST_POSITIONS:
        return None
    numbers = totals.numbers_in(parsed, feature)
    if numbers is None or not len(numbers) or len(numbers) % feature.stride:
        return None
    columns = numbers.reshape(-1, feature.stride).T.copy()
    columns.sort(axis=1, kind="stable" if columns.itemsize == 1 else None)
    step = 1 if feature.stride <= _FEW_POSITIONS else 5
    quantiles = columns[:, _ranks(columns.shape[1])[::step]]
    if quantiles.dtype.kind == "f":  # JSON has no NaN, which sorts last.
        quantiles = np.nan_to_num(quantiles, nan=np.finfo(quantiles.dtype).max) + 0
    return quantiles.tolist()


def _summarize(name: str, feature: spec.AnyFeature, samples: Mapping[str, Sample]) -> dict[str, Sampled]:
    """Summarizes a feature in each split. The histograms share their edges, so that they can be compared."""
    aspects = {split: _aspects(name, feature, sample) for split, sample in samples.items()}
    summaries = {split: Sampled() for split in samples}
    for aspect in next(iter(aspects.values()), ()):
        filled = {split: found[aspect] for split, found in aspects.items() if len(found[aspect])}
        ends = [end.item() for values in filled.values() for end in values[[0, -1]]]
        edges = bin_edges(min(ends) + 0, max(ends) + 0, isinstance(ends[0], int)) if ends else []
        for split, values in filled.items():
            setattr(summaries[split], aspect, _distribution(values, edges))
            if aspect == "values" and values.dtype.kind != "f" and not feature.packed_type:
                summaries[split].frequent = _frequent(values)
    for split, sample in samples.items():
        summaries[split].positions = _by_position(sample[name], feature)
        if feature.vocabulary_options:
            summaries[split].frequent = _frequent_known(sample[name])
        elif feature.holds_strings and not feature.stores_ids:
            summaries[split].frequent = _frequent(sample[name].values)
    return summaries


def assemble(
    features: spec.Features, records: Mapping[str, int], exact: totals.SplitTotals, samples: Mapping[str, Sample]
) -> Statistics:
    """Puts totals and samples together. `records` names every split, and an empty one needs neither."""
    sizes = {split: len(next(iter(sample.values())).counts) for split, sample in samples.items() if sample}
    splits = {
        split: SplitStatistics(records=count, sample_records=sizes.get(split, 0), features={})
        for split, count in records.items()
    }
    for name, feature in features.items():
        summaries = _summarize(name, feature, samples)
        for split, statistics in splits.items():
            statistics.features[name] = exact.get((split, name), totals.Totals()).describe(feature)
            statistics.features[name].sampled = summaries.get(split, Sampled())
    return Statistics(splits=splits)
