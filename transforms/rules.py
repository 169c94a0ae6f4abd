"""Runs any rule, and regroups runs through Beam's shuffle."""

from __future__ import annotations

import apache_beam as beam

from shardmill.spec.features import Features
from shardmill.steps.rows.held import HeldRows
from shardmill.steps.rules import applying, exchange
from shardmill.steps.rules.base import LocalRule, RowRule, Rule
from shardmill.steps.shuffle.layout import lay_out_notes
from shardmill.steps.shuffle.merge import Merger
from shardmill.steps.shuffle.partition import Partitioner
from shardmill.steps.shuffle.runs import Run
from shardmill.transforms.internals import UntypedTransform
from shardmill.transforms.job import Job
from shardmill.transforms.wiring import Wiring, every, pick


def regroup(runs: beam.PCollection, layout: beam.PCollection, steps: Wiring, merger: Merger) -> beam.PCollection:
    """Partitions runs, and brings the pieces of each group together."""
    pieces = runs | steps.collect(Partitioner, layout=layout, tuning=merger.tuning, stash=merger.stash)
    return pieces | "Shuffle" >> beam.GroupByKey()


class RunRule(UntypedTransform):
    """Takes HeldRows. It gives them as a RowRule has changed them, with RowReports, or else the rule's results.

    `features` are those that the rows were validated with, since only they know what a label's ids stand for.
    `start` is any PCollection of one element. No note is decided about before that is there.
    """

    def __init__(self, rule: Rule, features: Features | beam.PCollection, start: beam.PCollection, job: Job) -> None:
        super().__init__(rule.label)
        self._rule, self._features, self._start, self._job = rule, features, start, job

    def expand(self, held: beam.PCollection) -> beam.PCollection:
        rule, steps, merger = self._rule, self._job.wiring, self._job.merger
        applied = {"rule": rule, "features": self._features, "stash": merger.stash, "draft": self._job.draft}
        if isinstance(rule, LocalRule):
            return held | steps.each(applying.apply_rule, replies=None, **applied)
        runs = held | steps.each(exchange.send_notes, rule=rule, features=self._features, stash=merger.stash)
        sizes = every(runs | pick("Sizes", Run, lambda run: run.size))
        layout = self._start | steps.once(lay_out_notes, runs=sizes, tuning=merger.tuning, monitor=steps.monitor)
        groups, shared = regroup(runs, layout, steps, merger), {"layout": layout, "rule": rule, "merger": merger}
        summaries = groups | steps.each(exchange.summarize, **shared) if rule.summarizes else None
        results = groups | steps.each(exchange.decide, summaries=every(summaries), monitor=steps.monitor, **shared)
        if not isinstance(rule, RowRule):
            return results
        parts = held | pick("Parts", HeldRows, lambda item: (item.first_row, item))
        delivered = (parts, results) | beam.Flatten() | "Deliver" >> beam.GroupByKey()
        return delivered | steps.each(applying.apply_replies, **applied)
