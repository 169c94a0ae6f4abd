"""From a built dataset to its records."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam

import shardmill
from shardmill.store.locate import open_version
from shardmill.transforms.wiring import flat_map, spread


class _Request(NamedTuple):
    folder: str
    split: str
    features: tuple[str, ...] | None
    decode: bool


@functools.lru_cache(2)
def _open(request: _Request) -> shardmill.Dataset:
    return shardmill.load(request.folder, request.split, features=request.features, decode=request.decode)


def _shard_bounds(request: _Request) -> Iterator[tuple[int, int]]:
    counts = (shard.records for shard in open_version(request.folder).split(request.split).shards)
    return itertools.pairwise(itertools.accumulate(counts, initial=0))


def _read_shard(request: _Request, bounds: tuple[int, int]) -> Iterator[dict[str, Any]]:
    return iter(_open(request).take(bounds[1]).skip(bounds[0]))


class ReadDataset(beam.PTransform):
    """The records of one split, as the dicts that `shardmill.load` gives, which also describes the arguments.

    `latest` is resolved here, once, so every worker reads the same version.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        split: str = "train",
        *,
        version: str | None = None,
        features: Sequence[str] | None = None,
        decode: bool = True,
    ) -> None:
        super().__init__()
        names = None if features is None else (features,) if isinstance(features, str) else tuple(features)
        self._request = _Request(open_version(os.fspath(path), version).folder, split, names, decode)
        _open(self._request)  # A wrong name is reported now.

    def expand(self, begin: Any) -> Any:
        bounds = begin | beam.Create([self._request], reshuffle=False) | flat_map("ListShards", _shard_bounds)
        shards = spread(bounds, "Shards", tuple, lambda pair: pair)
        return shards | flat_map("ReadShard", functools.partial(_read_shard, self._request))
