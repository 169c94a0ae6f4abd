"""From runs to a published version."""

from __future__ import annotations

from typing import Any

import apache_beam as beam

from shardmill.steps.job import Job
from shardmill.steps.keys import find_repeats, require_unique
from shardmill.steps.layout import KEYS, lay_out
from shardmill.steps.publish import publish
from shardmill.steps.shuffle import cut_run, merge_shard
from shardmill.transforms.wiring import Apply, Gather


class WriteVersion(beam.PTransform):
    """Takes what EncodeSources gives. Its one element is the folder of the published version."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, encoded: dict[str, Any]) -> Any:
        job, runs, tally = self._job, encoded["runs"], encoded["tally"]
        layout = tally | Gather(lay_out, job, runs | "Totals" >> beam.Map(lambda run: run.totals))

        unique = None
        if job.config.key:
            keys = runs | "KeyRuns" >> beam.Filter(lambda run: run.split == KEYS)
            groups = keys | "CutKeys" >> Apply(cut_run, job, layout) | "GroupKeys" >> beam.GroupByKey()
            unique = layout | Gather(require_unique, job, groups | Apply(find_repeats, job))
            runs |= "RecordRuns" >> beam.Filter(lambda run: run.split != KEYS)

        groups = runs | Apply(cut_run, job, layout) | beam.GroupByKey()
        shards = groups | Apply(merge_shard, job, layout, after=unique)
        return layout | Gather(publish, job, shards, encoded["plan"], encoded["features"], tally, layout)
