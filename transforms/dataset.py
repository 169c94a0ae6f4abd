"""From a built dataset to its records."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np

import shardmill
from shardmill.spec import features as spec
from shardmill.transforms.wiring import flat_map, spread
from shardmill.versions.locate import open_version


class _Request(NamedTuple):
    folder: str
    split: str
    features: tuple[str, ...] | None
    decode: bool


_version = functools.lru_cache(2)(open_version)


@functools.lru_cache(2)
def _open(request: _Request) -> shardmill.Dataset:
    return shardmill.load(request.folder, request.split, features=request.features, decode=request.decode)


def _shard_bounds(request: _Request) -> Iterator[tuple[int, int]]:
    counts = (shard.records for shard in _version(request.folder).split(request.split).shards)
    return itertools.pairwise(itertools.accumulate(counts, initial=0))


def _as_source(name: str, feature: spec.AnyFeature, record: dict[str, Any], decode: bool) -> Any:
    """Turns a loaded value back into one that a source could have held."""
    value = record[name]
    if feature.class_names is not None:
        return np.asarray(feature.class_names, object)[value - feature.first_class_id]
    if feature.type == "string" and not feature.stores_ids:
        return np.frompyfunc(bytes.decode, 1, 1)(value if feature.shape else np.array(value, object))
    if isinstance(feature, spec.Image) and feature.packed_type and not decode:
        return np.frombuffer(value, np.uint8).reshape(record.get(spec.shape_name(name), feature.dimensions))
    return (value, feature.rate) if isinstance(feature, spec.Audio) and decode else value


def _read_shard(request: _Request, bounds: tuple[int, int]) -> Iterator[dict[str, Any]]:
    stored = _version(request.folder).manifest.features
    features = {name: stored[name] for name in request.features or stored}
    for record in _open(request).take(bounds[1]).skip(bounds[0]):
        present = (name for name in features if not features[name].optional or record[spec.present_name(name)])
        yield {name: _as_source(name, features[name], record, request.decode) for name in present}


class ReadDataset(beam.PTransform):
    """A PTransform that reads one split of a built dataset, as a dict for each record.

    `WriteDataset` would store those dicts unchanged. So a label is its class's name, a string is a `str`, an absent
    feature has no key, and an image is its file's bytes unless `decode` asks for pixels. The arguments are those of
    `shardmill.load`. `latest` is resolved here, once, so every worker reads the same version.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        split: str = "train",
        *,
        version: str | None = None,
        features: Sequence[str] | None = None,
        decode: bool = False,
    ) -> None:
        super().__init__()
        if isinstance(features, str):
            features = [features]
        names = None if features is None else tuple(features)
        self._request = _Request(open_version(os.fspath(path), version).folder, split, names, decode)
        _open(self._request)  # A wrong name is reported now.

    def expand(self, begin: Any) -> Any:
        """Adds the transform's steps to a pipeline. Beam calls this."""
        bounds = begin | beam.Create([self._request], reshuffle=False) | flat_map("ListShards", _shard_bounds)
        shards = spread(bounds, "Shards", tuple, lambda pair: pair)
        return shards | flat_map("ReadShard", functools.partial(_read_shard, self._request))
