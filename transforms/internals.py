"""Every use of a part of Beam that is private, or that Beam does not promise to keep.

When Beam is upgraded, this is the module to check. Ruff keeps such uses out of the others.
"""

from __future__ import annotations

import argparse
import graphlib
import importlib
import logging
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.pipeline import PipelineVisitor
from apache_beam.runners.portability.fn_api_runner import FnApiRunner, worker_handlers
from apache_beam.runners.worker import bundle_processor
from apache_beam.transforms.sideinputs import SideInputMap
from apache_beam.typehints.decorators import IOTypeHints

# The graph


class StatelessFn(beam.DoFn):
    def __dir__(self) -> list[str]:
        """Hides the other methods. Beam searches each for state many times over, which was 40% of a small build."""
        return ["process"]


class UntypedTransform(beam.PTransform):
    def default_type_hints(self) -> IOTypeHints:
        """Declares no types. Beam would warn of each `expand` that takes or gives a named tuple of PCollections."""
        return IOTypeHints.empty()


def inputs_of(elements: beam.PCollection) -> list[Any]:
    """Gives the main inputs of the step that produced a PCollection."""
    producer = getattr(elements, "producer", None)
    return list(producer.inputs) if producer else []


def transforms_around(elements: beam.PCollection) -> Iterator[beam.PTransform]:
    """Yields the transform that produced a PCollection, and then each composite one that it is part of."""
    step = getattr(elements, "producer", None)
    while step is not None:
        yield step.transform
        step = step.parent


class _StepCollector(PipelineVisitor):
    def __init__(self) -> None:
        self.steps: list[Any] = []

    def visit_transform(self, step: Any) -> None:
        self.steps.append(step)


def steps_of(pipeline: beam.Pipeline) -> list[Any]:
    """Lists a pipeline's primitive steps, each after those that it reads."""
    collector = _StepCollector()
    pipeline.visit(collector)
    return collector.steps


def main_producers(step: Any) -> list[Any]:
    return [item.producer for item in step.inputs if isinstance(item, beam.PCollection)]


def side_producers(step: Any) -> list[Any]:
    return [view.pvalue.producer for view in step.side_inputs]


# Options


class CachingOptions(PipelineOptions):
    def view_as(self, group: Any) -> Any:
        """Makes each view once. Beam asks for a hundred in each run, and would make an argument parser for each."""
        views = self.__dict__.setdefault("_views", {})
        if group not in views:
            views[group] = super().view_as(group)
        return views[group]


def option_parser() -> argparse.ArgumentParser:
    """Makes a parser of all of Beam's options that raises on a wrong one, where Beam's own would end the process."""
    parser = argparse.ArgumentParser(allow_abbrev=False, exit_on_error=False, conflict_handler="resolve")
    parser.add_value_provider_argument = parser.add_argument  # type: ignore[attr-defined]
    for group in PipelineOptions.__subclasses__():
        group._add_argparse_args(parser)
    return parser


def flags_of(parser: argparse.ArgumentParser) -> dict[str, argparse.Action]:
    return parser._option_string_actions


# The local runner


class LocalEngine(FnApiRunner):
    """DirectRunner's in-process engine. Asking for DirectRunner by name would try to download Prism first."""

    def run_pipeline(self, pipeline: beam.Pipeline, options: PipelineOptions) -> Any:
        """Runs without caching side inputs. Beam walks every imported module to weigh each, and each is read once."""
        size, worker_handlers.STATE_CACHE_SIZE_MB = worker_handlers.STATE_CACHE_SIZE_MB, 0
        try:
            return super().run_pipeline(pipeline, options)
        finally:
            if size:  # Otherwise another build has turned it off, and will restore it.
                worker_handlers.STATE_CACHE_SIZE_MB = size

    def run_stages(self, stage_context: Any, stages: list[Any]) -> Any:
        """Puts each stage before those that read its output, which Beam's own order only does by chance.

        Beam takes a side input from the first stage that names it. If that stage only reads it, it comes out empty.
        """

        def buffers(stage: Any, urn: str) -> list[bytes]:
            return [step.spec.payload for step in stage.transforms if step.spec.urn == urn]

        order: graphlib.TopologicalSorter[Any] = graphlib.TopologicalSorter()
        for stage in stages:
            order.add(stage, *buffers(stage, bundle_processor.DATA_INPUT_URN))
            for buffer in buffers(stage, bundle_processor.DATA_OUTPUT_URN):
                order.add(buffer, stage)
        return super().run_stages(stage_context, [item for item in order.static_order() if not isinstance(item, bytes)])


def worker_loggers() -> list[logging.Logger]:
    """Gives the loggers to which the local runner reports a step's error."""
    names = ("apache_beam.runners.common", "apache_beam.runners.portability.fn_api_runner.fn_runner")
    return [logging.getLogger(name) for name in names]


# Dataflow


def import_dataflow_client() -> None:
    """Raises ImportError if what submits a job to Dataflow is not installed."""
    importlib.import_module("apache_beam.runners.dataflow.internal.apiclient")


# Dask. These modules need the `dask` extra, so they are imported on use.


def _dask_evaluator() -> Any:
    return importlib.import_module("apache_beam.runners.dask.transform_evaluator")


def use_dask_primitives(pipeline: beam.Pipeline) -> None:
    """Replaces Create, GroupByKey and the like with the steps that Beam can translate to Dask."""
    pipeline.replace_all(importlib.import_module("apache_beam.runners.dask.overrides").dask_overrides())


def dask_options(options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Divides a view of DaskOptions into the arguments of the client and those of a bag."""
    client = options.get_all_options(drop_default=True, current_only=True)
    bag = options._extract_bag_kwargs(client)
    client.pop("lazy_side_inputs", None)
    return client, bag


def _dask_operation(step: Any) -> Any:
    evaluator = _dask_evaluator()
    return evaluator.TRANSLATIONS.get(type(step.transform), evaluator.NoOp)


def is_dask_grouping(step: Any) -> bool:
    return _dask_operation(step) is _dask_evaluator().GroupByKey


def apply_on_dask(step: Any, bags: list[Any], side_values: list[Iterable[Any]], bag_options: dict[str, Any]) -> Any:
    """Translates a step as Beam would, given the bags of its inputs and the computed values of its side inputs."""
    evaluator, operation = _dask_evaluator(), _dask_operation(step)
    side_inputs = []
    for view, values in zip(step.side_inputs, side_values, strict=True):
        windowed = [evaluator.get_windowed_value(value, view._window_mapping_fn) for value in values]
        side_inputs.append(SideInputMap(type(view), view._view_options(), windowed))
    main = bags if operation is evaluator.Flatten else next(iter(bags), None)
    creates_several = operation is evaluator.Create and len(step.transform.values) > 1
    options = bag_options if creates_several else {"npartitions": 1}
    return operation(step, bag_kwargs=options).apply(main, side_inputs or None)


def without_dask_windows(values: Iterable[Any]) -> list[Any]:
    return list(map(_dask_evaluator().defenestrate, values))
