"""The function that mixes named Datasets."""

from __future__ import annotations

from collections.abc import Mapping

from shardmill.errors import ConfigError
from shardmill.reader.dataset import Dataset, node_of
from shardmill.reader.ops.mix import mix as mix_nodes


def mix(
    datasets: Mapping[str, Dataset], weights: Mapping[str, float] | None = None, *, seed: int | None = None
) -> Dataset:
    """Mixes indexed Datasets for ever. Each keeps its own order, and starts its next epoch when it runs out.

    A state has a position for each name, so a run may resume with other weights or more names, and repeats or skips
    no element. See [Mixing](training.md#mixing-datasets).

    Args:
        datasets: The Datasets, by name. Shuffle each first. If one has lanes, all need as many.
        weights: Each name's share of the elements, so pack tokens first. The default is equal shares.
        seed: Fixes the order of the draws. Without one it differs from run to run.

    Examples:
        >>> low, high = shardmill.Dataset.range(3), shardmill.Dataset.range(100, 200)
        >>> iterator = iter(shardmill.mix({"low": low, "high": high}, {"low": 3, "high": 1}, seed=0).batch(1024))
        >>> int((next(iterator) < 100).sum()), iterator.stats()["epochs"]
        (768, {'high': 2.56, 'low': 256.0})
    """
    if not isinstance(datasets, Mapping) or not datasets or not all(isinstance(name, str) for name in datasets):
        raise ConfigError('mix takes Datasets by name, as in mix({"web": web, "code": code}).')
    return Dataset(mix_nodes({name: node_of(dataset) for name, dataset in datasets.items()}, weights, seed))
