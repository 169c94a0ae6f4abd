"""Beam's Dask runner, with what it needs to spread a pipeline over a cluster."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import dask.distributed
import xxhash
from apache_beam import PCollection, coders
from apache_beam.pipeline import PipelineVisitor
from apache_beam.runners.dask import dask_runner, transform_evaluator
from apache_beam.runners.dask.overrides import dask_overrides
from apache_beam.transforms.sideinputs import SideInputMap

from shardmill.errors import ConfigError
from shardmill.pipelines.base import Runner

__all__ = ["DaskRunner"]

_MOST_PARTITIONS = 1024
_KEYS_IN_A_PARTITION = 4
_KEY_CODER = coders.FastPrimitivesCoder().as_deterministic_coder("GroupByKey")


def _key_hash(pair: tuple[Any, Any]) -> int:
    """Python's own hash of a string, or of None, differs between processes."""
    return xxhash.xxh3_128_intdigest(_KEY_CODER.encode(pair[0]))


def _as_group(group: tuple[int, list[Any]]) -> tuple[Any, list[Any]]:
    pairs = group[1]
    return pairs[0][0], [transform_evaluator.defenestrate(value) for _, value in pairs]


class _Steps(PipelineVisitor):
    def __init__(self) -> None:
        self.in_order: list[Any] = []

    def visit_transform(self, step: Any) -> None:
        self.in_order.append(step)


def _producers(step: Any) -> list[Any]:
    return [item.producer for item in step.inputs if isinstance(item, PCollection)]


class _Translation:
    def __init__(self, client: Any, bag_options: dict[str, Any]) -> None:
        self._client, self._bag_options = client, bag_options
        self.bags: dict[Any, Any] = {}

    def _side_input(self, view: Any) -> Any:
        values = self._client.compute(self.bags[view.pvalue.producer]).result()
        windowed = [transform_evaluator.get_windowed_value(value, view._window_mapping_fn) for value in values]
        return SideInputMap(type(view), view._view_options(), windowed)

    def _group(self, pairs: Any) -> Any:
        pairs = self._client.persist(pairs)
        keys = self._client.compute(pairs.map(_key_hash).distinct().count()).result()
        usual = min(max(2 * sum(self._client.nthreads().values()), keys // _KEYS_IN_A_PARTITION), _MOST_PARTITIONS)
        partitions = max(min(keys, self._bag_options.get("npartitions") or usual), 1)
        return pairs.repartition(partitions).groupby(_key_hash, shuffle="tasks").map(_as_group)

    def translate(self, step: Any) -> Any:
        operation = transform_evaluator.TRANSLATIONS.get(type(step.transform), transform_evaluator.NoOp)
        inputs = [self.bags[producer] for producer in _producers(step)]
        if operation is transform_evaluator.GroupByKey:
            return self._group(inputs[0])
        main = inputs if operation is transform_evaluator.Flatten else next(iter(inputs), None)
        options = (
            self._bag_options
            if operation is transform_evaluator.Create and len(step.transform.values) > 1
            else {"npartitions": 1}
        )
        return operation(step, bag_kwargs=options).apply(main, list(map(self._side_input, step.side_inputs)) or None)


class DaskRunner(dask_runner.DaskRunner):
    """Runs a pipeline stage by stage, and returns from `run` when the last is submitted.

    Beam's own computes a side input's whole history again for each partition that reads it, never gives
    a GroupByKey more partitions than its input had, and runs only the last leaf. This one keeps what
    several steps read, computes each side input once, and sizes each grouping by its keys.
    """

    client: Any = None

    def run_pipeline(self, pipeline: Any, options: Any) -> Any:
        given = options.view_as(dask_runner.DaskOptions).get_all_options(drop_default=True, current_only=True)
        bag_options = dask_runner.DaskOptions._extract_bag_kwargs(given)
        given.pop("lazy_side_inputs", None)
        self.client = client = dask.distributed.Client(**given)
        pipeline.replace_all(dask_overrides())
        pipeline.visit(steps := _Steps())
        reads = {
            step: _producers(step) + [view.pvalue.producer for view in step.side_inputs] for step in steps.in_order
        }
        readers = Counter(producer for producers in reads.values() for producer in producers)
        translation, leaves = _Translation(client, bag_options), []
        for step, producers in reads.items():
            bag = translation.translate(step)
            translation.bags[step] = client.persist(bag) if readers[step] > 1 else bag
            leaves += [] if readers[step] else [client.compute(bag.count())]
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
        """The scheduler drops the work of a client that has left."""
        if self.engine.client is not None:
            self.engine.client.close()
