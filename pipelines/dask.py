"""Beam's Dask runner, with what it needs to spread a pipeline over a cluster."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import dask.distributed
import xxhash
from apache_beam import coders
from apache_beam.runners.dask import dask_runner

from shardmill.errors import ConfigError
from shardmill.pipelines.base import Runner
from shardmill.transforms import internals

__all__ = ["DaskRunner"]

_MOST_PARTITIONS = 1024
_KEYS_IN_A_PARTITION = 4
_KEY_CODER = coders.FastPrimitivesCoder().as_deterministic_coder("GroupByKey")


def _key_hash(pair: tuple[Any, Any]) -> int:
    """Hashes a pair's key. Python's own hash of a string, or of None, differs between processes."""
    return xxhash.xxh3_128_intdigest(_KEY_CODER.encode(pair[0]))


def _as_group(group: tuple[int, list[Any]]) -> tuple[Any, list[Any]]:
    pairs = group[1]
    return pairs[0][0], internals.without_dask_windows(value for _, value in pairs)


class _Translation:
    def __init__(self, client: Any, bag_options: dict[str, Any]) -> None:
        self._client, self._bag_options = client, bag_options
        self.bags: dict[Any, Any] = {}

    def _group(self, pairs: Any) -> Any:
        pairs = self._client.persist(pairs)
        keys = self._client.compute(pairs.map(_key_hash).distinct().count()).result()
        usual = min(max(2 * sum(self._client.nthreads().values()), keys // _KEYS_IN_A_PARTITION), _MOST_PARTITIONS)
        partitions = max(min(keys, self._bag_options.get("npartitions") or usual), 1)
        return pairs.repartition(partitions).groupby(_key_hash, shuffle="tasks").map(_as_group)

    def translate(self, step: Any) -> Any:
        """Makes a step's bag from those of the steps that it reads."""
        inputs = [self.bags[producer] for producer in internals.main_producers(step)]
        if internals.is_dask_grouping(step):
            return self._group(inputs[0])
        side_values = [self._client.compute(self.bags[item]).result() for item in internals.side_producers(step)]
        return internals.apply_on_dask(step, inputs, side_values, self._bag_options)


class DaskRunner(dask_runner.DaskRunner):
    """Runs a pipeline stage by stage, and returns from `run` when the last is submitted.

    Beam's own computes a side input's whole history again for each partition that reads it, never gives
    a GroupByKey more partitions than its input had, and runs only the last leaf. This one keeps what
    several steps read, computes each side input once, and sizes each grouping by its keys.
    """

    client: Any = None

    def run_pipeline(self, pipeline: Any, options: Any) -> Any:
        client_options, bag_options = internals.dask_options(options.view_as(dask_runner.DaskOptions))
        self.client = client = dask.distributed.Client(**client_options)
        internals.use_dask_primitives(pipeline)
        reads = {
            step: internals.main_producers(step) + internals.side_producers(step)
            for step in internals.steps_of(pipeline)
        }
        readers = Counter(producer for producers in reads.values() for producer in producers)
        translation, leaves = _Translation(client, bag_options), []
        for step, producers in reads.items():
            bag = translation.translate(step)
            translation.bags[step] = client.persist(bag) if readers[step] > 1 else bag
            if not readers[step]:
                leaves.append(client.compute(bag.count()))
            readers.subtract(producers)
            for producer in {producer for producer in producers if not readers[producer]}:
                del translation.bags[producer]  # Which lets the workers forget it.
        return dask_runner.DaskRunnerResult(client, leaves)


@dataclass
class Dask(Runner):
    def __post_init__(self) -> None:
        given = self.options.view_as(dask_runner.DaskOptions)
        if not given.address and not given.scheduler_file:
            raise ConfigError("DaskRunner needs a scheduler. Name it with --dask_client_address=tcp://HOST:8786.")

    def run(self, pipeline: Any) -> None:
        try:
            super().run(pipeline)
        except OSError as error:
            if self.engine.client is None:
                raise ConfigError(
                    f"Cannot reach the Dask scheduler: {error}.\nStart it, or correct its address."
                ) from None
            raise
        finally:
            self.cancel()

    def cancel(self) -> None:
        """Closes the client. The scheduler drops the work of a client that has left."""
        if self.engine.client is not None:
            self.engine.client.close()
