"""The stages of `WriteDataset`, in the order in which rows pass through them.

Each is a thin composite over the plain functions in `shardmill.steps`. `plan` is a PCollection whose one element is
the Plan. `features` is the features themselves or, once some are fitted, a PCollection whose one element they are.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import apache_beam as beam
from apache_beam import PCollection
from apache_beam.metrics import Metrics

from shardmill.sources import split_column, to_read
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.spec.grouping import as_grouped
from shardmill.statistics.totals import add_up
from shardmill.steps.counts import RowReport
from shardmill.steps.encode.encoder import encode_held
from shardmill.steps.encode.tally import Report, tally_rows
from shardmill.steps.encode.validator import BlockReport
from shardmill.steps.fit import fitting, vocabularies
from shardmill.steps.fit.fitting import Fitters
from shardmill.steps.monitor import Monitor
from shardmill.steps.publish.publisher import Publisher, tidy
from shardmill.steps.read.elements import Batcher
from shardmill.steps.read.plan import Plan
from shardmill.steps.rows.held import HeldRows
from shardmill.steps.rules import row_rules
from shardmill.steps.rules.base import RowRule
from shardmill.steps.rules.counting import CountValues
from shardmill.steps.rules.keys import CheckKeys, require_unique
from shardmill.steps.rules.near import show_pairs
from shardmill.steps.rules.overlap import CountOverlap
from shardmill.steps.shuffle.layout import Layout, lay_out
from shardmill.steps.shuffle.runs import Run, RunSize
from shardmill.steps.tuning import Tuning
from shardmill.transforms.job import Job
from shardmill.transforms.read import Origin
from shardmill.transforms.rules import RunRule, regroup
from shardmill.transforms.wiring import every, flat_map, pick, stage
from shardmill.validation.fitted.vocabulary import Vocabularies
from shardmill.versions.draft import Draft

FeaturesSoFar: TypeAlias = Features | PCollection


@stage
def batch_rows(rows: PCollection, job: Job) -> PCollection:
    """Collects a user's dicts into groups of rows, so that later stages never work on one row at a time."""
    features = job.config.features | split_column(job.config)
    size = job.tuning.chunk_size(features)
    return rows | job.wiring.collect(Batcher, features=to_read(features, job.config), size=size)


class Chosen(NamedTuple):
    rows: PCollection
    """Its elements are HeldRows."""
    reports: PCollection


@stage
def choose_rows(rows: PCollection, job: Job, plan: PCollection, features: FeaturesSoFar, fitters: Fitters) -> Chosen:
    """Validates rows, applies `where`, and holds the rest while the rules decide about them."""
    items = rows | job.wiring.each(job.reuser.hold_rows, features=features, fitters=fitters, stash=job.stash)
    chosen = Chosen(items | pick("Held", HeldRows), items | pick("Reports", BlockReport))
    return _after_rules(
        chosen, [rule for rule in row_rules(job.config) if not rule.follows_fitting], job, plan, features
    )


def _after_rules(
    chosen: Chosen, rules: Sequence[RowRule], job: Job, plan: PCollection, features: FeaturesSoFar
) -> Chosen:
    held, reports = chosen.rows, [chosen.reports]
    for rule in rules:
        items = held | RunRule(rule, features, plan, job)
        held = items | pick(f"HeldAfter{rule.label}", HeldRows)
        reports.append(items | pick(f"ReportsOf{rule.label}", RowReport))
    return Chosen(held, reports | "AllReports" >> beam.Flatten() if rules else chosen.reports)


@stage
def group_rows(rows: Chosen, job: Job, plan: PCollection, features: FeaturesSoFar) -> tuple[Chosen, PCollection]:
    """Makes a record of each group. It also gives the features of those records, as a PCollection of one element."""
    grouped = _after_rules(rows, [rule for rule in row_rules(job.config) if rule.follows_fitting], job, plan, features)
    return grouped, plan | job.wiring.once(as_grouped, features=features, group=job.config.group)


@stage
def fit_features(
    rows: PCollection | Chosen, job: Job, plan: PCollection, features: FeaturesSoFar, fitters: Fitters
) -> Any:
    """Passes over the columns that fitters need. Its one element is the features, with their fitted values."""
    steps, start = job.wiring, plan
    if isinstance(rows, Chosen):
        states = rows.rows | steps.each(fitting.accumulate_held, fitters=fitters, config=job.config)
        # So that too many rejects are reported as such, and not as a lack of values to fit.
        start |= steps.once(tally_rows, found=every(rows.reports), plan=plan, config=job.config, draft=job.draft)
    else:
        states = rows | steps.each(fitting.accumulate, fitters=fitters, parser=job.parser, monitor=job.monitor)
    merged = steps.fold(states, functools.partial(fitting.merge_states, fitters=fitters))
    merged |= steps.each(job.stash.put_object)  # Samples can be large, and Beam would copy them several times.
    parts, output = every(merged), job.draft.output
    return start | steps.once(fitting.finish, parts=parts, fitters=fitters, features=features, output=output)


@stage
def fit_vocabularies(rows: PCollection | Chosen, job: Job, plan: PCollection, features: FeaturesSoFar) -> Any:
    """Writes each vocabulary into the draft. Its one element is the features, with their vocabularies."""
    steps, rule = job.wiring, CountValues(job.config)
    candidates = plan | flat_map("EachFeature", functools.partial(vocabularies.no_counts, names=rule.leaders))
    if isinstance(rows, Chosen) and rule.is_needed:
        counts = rows.rows | RunRule(rule, features, plan, job)
        candidates = (candidates, counts | steps.each(vocabularies.stash_counts, stash=job.stash)) | beam.Flatten()
    by_feature = candidates | "ByFeature" >> beam.GroupByKey()
    fitted = by_feature | steps.each(vocabularies.write_vocabulary, memory=job.memory, draft=job.draft)
    return plan | steps.once(vocabularies.with_vocabularies, fitted=every(fitted), features=features)


class Encoded(NamedTuple):
    items: PCollection
    """Runs of records, and HeldRows that have the features which the checks compare, among other things."""
    reports: PCollection
    totals: PCollection
    layout: PCollection
    """It has one element."""


def _count_in_metrics(report: Report) -> Report:
    counts = report.counts
    Metrics.counter("shardmill", "rows_read").inc(counts.read)
    Metrics.counter("shardmill", "records").inc(counts.records)
    Metrics.counter("shardmill", "rejected").inc(counts.rejected)
    for reason, count in counts.dropped.items():
        Metrics.counter("shardmill", f"dropped_{reason}").inc(count)
    return report


def count_shards(
    reports: Sequence[Report],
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


@stage
def encode_rows(rows: PCollection | Chosen, job: Job, plan: PCollection, features: FeaturesSoFar) -> Encoded:
    """Encodes rows as sorted runs, and decides from the runs' sizes how many shards there are.

    Unless ChooseRows has done so, it first validates them and applies `where`.
    """
    steps = job.wiring
    shared = {"features": features, "vocabularies": Vocabularies(job.draft.folder), "stash": job.stash}
    if isinstance(rows, Chosen):
        items = rows.rows | steps.each(encode_held, config=job.config, **shared)
        reports = (rows.reports, items | pick("LaterReports", RowReport)) | beam.Flatten()
    else:
        items = reports = rows | steps.each(job.reuser.encode_block, **shared)
    reports |= pick("Reports", Report, _count_in_metrics)
    found = {"reports": every(reports), "sizes": every(items | pick("Sizes", Run, lambda run: run.size)), "plan": plan}
    given = {"config": job.config, "tuning": job.tuning, "draft": job.draft, "monitor": job.monitor}
    layout = plan | steps.once(count_shards, **found, **given)
    return Encoded(items, reports, steps.fold(items | pick("Totals", dict), add_up), layout)


@stage
def check_rows(
    items: PCollection, job: Job, layout: PCollection, features: FeaturesSoFar
) -> tuple[PCollection | None, PCollection | None]:
    """Runs the checks that compare rows. It gives an element that says that no `key` repeats, and the overlaps."""
    held, steps = items | pick("Held", HeldRows), job.wiring
    keys, overlaps = (
        held | RunRule(rule, features, layout, job) if rule.is_needed else None
        for rule in (CheckKeys(job.config), CountOverlap(job.config))
    )
    if keys is not None:
        keys = layout | steps.once(
            require_unique, repeats=every(keys), held=every(held), features=features, config=job.config
        )
    return keys, overlaps


@stage
def show_near_duplicates(rows: Chosen, job: Job, after: PCollection, features: FeaturesSoFar) -> PCollection:
    """Its elements are a few of the rows that `dedupe.near` has dropped, each beside its match."""
    found = {"reports": every(rows.reports), "held": every(rows.rows), "features": features}
    return after | job.wiring.once(show_pairs, config=job.config, **found)


@stage
def shuffle_into_shards(encoded: Encoded, job: Job, after: PCollection | None) -> PCollection:
    """Sorts each split's records by shuffle key, and writes them. Its elements describe the shards."""
    groups = regroup(encoded.items | pick("Runs", Run), encoded.layout, job.wiring, job.merger)
    return groups | job.wiring.each(job.writer.write_group, layout=encoded.layout, after=after)


@stage
def publish(
    shards: PCollection,
    job: Job,
    origin: Origin,
    features: FeaturesSoFar,
    encoded: Encoded,
    overlaps: PCollection | None,
    pairs: PCollection | None,
) -> PCollection:
    """Describes and checks the new version, and moves `latest` to it. Its one element is the version's folder."""
    publisher = Publisher(job.config, job.launch, job.memory, job.draft, job.writer, job.lookups, job.reuse.keeps_rows)
    lists = {"scans": origin.scans, "reports": encoded.reports, "totals": encoded.totals, "overlaps": overlaps}
    found = {name: every(elements) for name, elements in (lists | {"shards": shards, "pairs": pairs}).items()}
    folder = encoded.layout | job.wiring.once(
        publisher.publish, plan=origin.plan, features=features, layout=encoded.layout, **found
    )
    if job.is_attended:
        return folder
    return encoded.layout | job.wiring.once(tidy, folder=folder, draft=job.draft, config=job.config)
