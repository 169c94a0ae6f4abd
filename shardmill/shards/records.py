"""Parses records, and checks that they hold what a manifest's features say."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from shardmill import codec, messages
from shardmill.codec.data import BadRecord, Flags, Integers, Kind, Parsed, Spans
from shardmill.spec import features as spec


def require(good: Flags, problem: Callable[[int], str]) -> None:
    """Raises BadRecord for the first record that is not good."""
    if not good.all():
        index = int(good.argmin())
        raise BadRecord(index, problem(index))


def check_counts(name: str, counts: Integers, stride: int, variable: bool, optional: bool) -> None:
    """Checks that each record has `stride` values of a feature or, if it is `variable`, a multiple of that."""
    if counts.strides == (0,) and len(counts) and counts[0] == stride:  # The kernel found them all the same.
        return
    good = (counts >= 0) & (counts % stride == 0) if variable else counts == stride

    def problem(index: int) -> str:
        if counts[index] < 0:
            return f"feature {name!r} is missing."
        expected = f"a multiple of {stride}" if variable else stride
        return f"feature {name!r} has {messages.count(counts[index], 'value')}, not {expected}."

    require(good | (counts < 0) if optional else good, problem)


def _sizes(parsed: Parsed, feature: spec.AnyFeature) -> Integers:
    """Counts the elements in each record, with -1 where it lacks the feature."""
    if not feature.packed_type:
        return parsed.counts
    sizes, present = parsed.counts.copy(), parsed.counts > 0
    sizes[present], rest = np.divmod(np.fromiter(map(len, parsed.values), np.int64), feature.packed_type.itemsize)
    sizes[np.flatnonzero(present)[rest > 0]] = -1
    return sizes


def _check_feature(name: str, feature: spec.AnyFeature, parsed: dict[str, Parsed]) -> None:
    if feature.packed_type or feature.is_media:
        check_counts(name, parsed[name].counts, 1, False, feature.optional)
        if not feature.packed_type:
            return
    sizes = _sizes(parsed[name], feature)
    check_counts(name, sizes, feature.stride, feature.is_variable, feature.optional)
    if feature.stores_shape:
        shape, rank = parsed[spec.shape_name(name)], len(feature.dimensions)
        disagree = f"features {name!r} and {spec.shape_name(name)!r} disagree."
        require(shape.counts == np.where(sizes < 0, -1, rank), lambda _: disagree)
        good, shapes = sizes < 0, shape.values.reshape(-1, rank)
        declared = np.array([size or -1 for size in feature.dimensions])
        fitting = np.where(declared < 0, shapes >= 0, shapes == declared).all(axis=1)
        good[sizes >= 0] = fitting & (shapes.prod(axis=1) == sizes[sizes >= 0])
        require(good, lambda _: disagree)


class RecordParser:
    def __init__(self, features: spec.Features) -> None:
        self._features = features
        self._kinds = {name: Kind.named(feature.stored_kind) for name, feature in features.items()}
        self._kinds |= {spec.shape_name(name): Kind.INT64 for name, item in features.items() if item.stores_shape}

    def __call__(self, records: Spans, joined: Iterable[str] = ()) -> dict[str, Parsed]:
        """Parses and checks each stored feature, `NAME_shape` included. Raises BadRecord."""
        parsed = codec.parse(records, self._kinds, joined=joined)
        for name, feature in self._features.items():
            _check_feature(name, feature, parsed)
        return parsed
