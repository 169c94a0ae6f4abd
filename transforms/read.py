"""From a config's sources to validated, encoded runs."""

from __future__ import annotations

from typing import Any

import apache_beam as beam

from shardmill.steps import classes
from shardmill.steps.encode import Report, encode_chunk
from shardmill.steps.job import Job
from shardmill.steps.plan import Input, Survey, Task, list_inputs, make_plan, scan_input
from shardmill.steps.runs import Run
from shardmill.steps.tally import tally_rows
from shardmill.transforms.wiring import Apply, Gather, Spread, pick


class EncodeSources(beam.PTransform):
    """Gives `runs`, and the singletons `plan`, `features` and `tally`."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, begin: Any) -> dict[str, Any]:
        job = self._job
        start = begin | beam.Create([None], reshuffle=False)
        scanned = start | Apply(list_inputs, job) | Spread(Input, lambda item: item.number) | Apply(scan_input, job)
        plan = start | Gather(make_plan, job, scanned | "Surveys" >> pick(Survey))
        tasks = scanned | Spread(Task, lambda task: (task.input, task.rows_before))

        if classes.unsettled(job.config.features):
            found = tasks | Apply(classes.classes_in, job, after=plan) | beam.CombineGlobally(classes.merge_classes)
        else:
            found = start
        features = found | Apply(classes.resolve_features, job)

        encoded = tasks | Apply(encode_chunk, job, plan, features)
        tally = start | Gather(tally_rows, job, encoded | "Reports" >> pick(Report), plan)
        return {"runs": encoded | "Runs" >> pick(Run), "plan": plan, "features": features, "tally": tally}
