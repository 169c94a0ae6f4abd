"""From a config's sources to Blocks."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from typing import Any, NamedTuple

import apache_beam as beam

from shardmill.spec.loading import ConfigLike, load_config
from shardmill.steps import plan as planning
from shardmill.steps.blocks import Block, apply_transform, to_block
from shardmill.steps.job import Reading
from shardmill.steps.listing import is_slow_to_list
from shardmill.steps.recipe import local_code
from shardmill.transforms.wiring import apply, every, gather, pick, spread


class Origin(NamedTuple):
    """What a writer needs to know of the sources that its Blocks came from."""

    plan: Any
    surveys: Any


class ReadSources(beam.PTransform):
    """Reads the `sources` of a config as Blocks, each after the config's `transform` if it has one.

    Args:
        config: The path of a config file, or the same keys as a dict.
        overrides: Keys to replace, as with `--set`.
        date: What `days` count from. The default is today in UTC.
    """

    def __init__(
        self,
        config: ConfigLike | Reading,
        *,
        overrides: Mapping[str, Any] | None = None,
        date: datetime.date | str | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(config, Reading):
            loaded = load_config(config, overrides, date, needs=("sources",))
            config = Reading(config=loaded, code=local_code(loaded), has_user_step=True)
        self._job = config

    def expand(self, begin: Any) -> Any:
        job, listings = self._job, None
        start = begin | "Start" >> beam.Create([None], reshuffle=False)
        if not job.is_local or is_slow_to_list(job.config):
            branches = spread(start | apply(planning.find_branches, job), "Branches", tuple, lambda item: item[0])
            listings = branches | apply(planning.list_branch, job)
        inputs = start | gather(planning.list_inputs, job, every(listings))
        scanned = spread(inputs, "Inputs", planning.Input, lambda item: item.number) | apply(planning.scan_input, job)
        surveys = scanned | pick("Surveys", planning.Survey)
        plan = start | gather(planning.make_plan, job, every(surveys))
        tasks = spread(scanned, "Chunks", planning.Task, lambda task: (task.input, task.rows_before))
        blocks = tasks | apply(to_block, job, plan)
        if job.has_user_step and job.config.transform:
            blocks |= apply(apply_transform, job)
        blocks.element_type, blocks.shardmill_origin = Block, Origin(plan, surveys)
        return blocks

    def infer_output_type(self, _: Any) -> type:
        return Block


def origin_of(elements: Any) -> Origin | None:
    """None unless they are known to be the Blocks of one ReadSources."""
    if elements.element_type is not Block and not hasattr(elements, "shardmill_origin"):
        return None
    while not hasattr(elements, "shardmill_origin"):
        inputs = list(elements.producer.inputs) if getattr(elements, "producer", None) else []
        if len(inputs) != 1:
            return None
        [elements] = inputs
    return elements.shardmill_origin
