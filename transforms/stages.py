"""The stages of `WriteDataset`, in the order in which rows pass through them.

Each is a thin PTransform over the plain functions in a folder of `shardmill.steps`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import apache_beam as beam
from apache_beam.metrics import Metrics

from shardmill.sources import split_column
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.statistics.totals import add_up
from shardmill.steps.encode.encoder import encode_block
from shardmill.steps.encode.tally import tally_rows
from shardmill.steps.encode.validator import BlockReport
from shardmill.steps.fit import fitting
from shardmill.steps.monitor import Monitor
from shardmill.steps.publish.publisher import Publisher, tidy
from shardmill.steps.read.elements import Batcher
from shardmill.steps.read.plan import Plan
from shardmill.steps.shuffle.keys import find_repeats, require_unique
from shardmill.steps.shuffle.layout import KEYS, Layout, lay_out
from shardmill.steps.shuffle.partition import Partitioner
from shardmill.steps.shuffle.runs import Run, RunSize
from shardmill.steps.tuning import Tuning
from shardmill.transforms.job import Job
from shardmill.transforms.read import Origin
from shardmill.transforms.wiring import every, flat_map, pick
from shardmill.versions.draft import Draft


class Stage(beam.PTransform):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job, self.config, self.steps = job, job.config, job.wiring


class BatchRows(Stage):
    """Collects a user's dicts into groups of rows, so that later stages never work on one row at a time."""

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        features = self.config.features | split_column(self.config)
        return rows | self.steps.collect(Batcher, features=features, size=self.job.tuning.chunk_size(features))


class FitFeatures(Stage):
    """Passes over the columns that fitters need. Its one element is the features, with their fitted values."""

    def __init__(self, job: Job, *, fitters: fitting.Fitters, origin: Origin) -> None:
        super().__init__(job)
        self._fitters, self._origin = fitters, origin

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        job, fitters = self.job, self._fitters
        states = rows | self.steps.each(fitting.accumulate, fitters=fitters, parser=job.parser, monitor=job.monitor)
        merged = self.steps.fold(states, functools.partial(fitting.merge_states, fitters=fitters))
        return self._origin.plan | self.steps.once(
            fitting.finish, parts=every(merged), fitters=fitters, features=self.config.features, output=job.draft.output
        )


class Encoded(NamedTuple):
    """The output of EncodeRows."""

    runs: beam.PCollection
    reports: beam.PCollection
    totals: beam.PCollection
    layout: beam.PCollection
    """It has one element."""


def _count_in_metrics(report: BlockReport) -> BlockReport:
    Metrics.counter("shardmill", "rows_read").inc(report.counts.read)
    Metrics.counter("shardmill", "records").inc(report.counts.records)
    Metrics.counter("shardmill", "rejected").inc(report.counts.rejected)
    return report


def count_shards(
    reports: Sequence[BlockReport],
    sizes: Sequence[RunSize],
    plan: Plan | None,
    config: Config,
    tuning: Tuning,
    draft: Draft,
    monitor: Monitor,
) -> Layout:
    """Lays out the shards, but only if the rows add up. So a build that is sure to fail writes none."""
    tally_rows(reports, plan, config, draft)
    return lay_out(sizes, config, tuning, monitor)


class EncodeRows(Stage):
    """Validates rows, encodes them as sorted runs, and decides from the runs' sizes how many shards there are."""

    def __init__(self, job: Job, *, features: Features | beam.PCollection, origin: Origin) -> None:
        super().__init__(job)
        self._features, self._origin = features, origin

    def expand(self, rows: beam.PCollection) -> Encoded:
        job, plan = self.job, self._origin.plan
        items = rows | self.steps.each(encode_block, features=self._features, validator=job.validator, stash=job.stash)
        runs = items | pick("Runs", Run)
        reports = items | pick("Reports", BlockReport, _count_in_metrics)
        totals = self.steps.fold(items | pick("Totals", dict), add_up)
        layout = plan | self.steps.once(
            count_shards,
            reports=every(reports),
            sizes=every(items | pick("Sizes", Run, lambda run: run.size)),
            plan=plan,
            config=self.config,
            tuning=job.tuning,
            draft=job.draft,
            monitor=job.monitor,
        )
        return Encoded(runs, reports, totals, layout)


def _regroup(runs: beam.PCollection, layout: beam.PCollection, job: Job) -> beam.PCollection:
    """Partitions runs, and brings the pieces of each group of shards together."""
    pieces = runs | job.wiring.collect(Partitioner, layout=layout, tuning=job.tuning, stash=job.stash)
    return pieces | "Shuffle" >> beam.GroupByKey()


class CheckKeys(Stage):
    """Fails if two rows have the same `key`. Its one element says that the check is over."""

    def expand(self, encoded: Encoded) -> beam.PCollection:
        job, layout = self.job, encoded.layout
        runs = encoded.runs | flat_map("KeyRuns", lambda run: [run] if run.split == KEYS else [])
        repeats = _regroup(runs, layout, job) | self.steps.each(
            find_repeats, layout=layout, key=self.config.key, merger=job.merger, monitor=job.monitor
        )
        return layout | self.steps.once(require_unique, repeats=every(repeats), config=self.config)


class ShuffleIntoShards(Stage):
    """Sorts each split's records by shuffle key, and writes them. Its elements describe the shards."""

    def __init__(self, job: Job, *, after: beam.PCollection | None) -> None:
        super().__init__(job)
        self._after = after

    def expand(self, encoded: Encoded) -> beam.PCollection:
        runs = encoded.runs
        if self.config.key:
            runs |= flat_map("RecordRuns", lambda run: [] if run.split == KEYS else [run])
        groups = _regroup(runs, encoded.layout, self.job)
        return groups | self.steps.each(self.job.writer.write_group, layout=encoded.layout, after=self._after)


class Publish(Stage):
    """Describes and checks the new version, and moves `latest` to it. Its one element is the version's folder."""

    def __init__(self, job: Job, *, origin: Origin, features: Features | beam.PCollection, encoded: Encoded) -> None:
        super().__init__(job)
        self._origin, self._features, self._encoded = origin, features, encoded

    def expand(self, shards: beam.PCollection) -> beam.PCollection:
        job, encoded = self.job, self._encoded
        publisher = Publisher(self.config, job.launch, job.draft, job.writer, job.monitor)
        folder = encoded.layout | self.steps.once(
            publisher.publish,
            scans=every(self._origin.scans),
            plan=self._origin.plan,
            features=self._features,
            reports=every(encoded.reports),
            totals=every(encoded.totals),
            layout=encoded.layout,
            shards=every(shards),
        )
        if job.is_attended:
            return folder
        return encoded.layout | self.steps.once(tidy, folder=folder, draft=job.draft, config=self.config)
