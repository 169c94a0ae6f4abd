"""The stage that chooses rows, where some decision needs all of them."""

from __future__ import annotations

from typing import NamedTuple

import apache_beam as beam

from shardmill.spec.features import Features
from shardmill.steps.choose import duplicates, strata
from shardmill.steps.choose.holding import hold_rows
from shardmill.steps.choose.rows import HeldRows
from shardmill.steps.encode.validator import BlockReport
from shardmill.steps.fit.fitting import Fitters
from shardmill.transforms.job import Job
from shardmill.transforms.read import Origin
from shardmill.transforms.regrouping import ExchangeNotes, Stage, deliver
from shardmill.transforms.wiring import every, pick


class Chosen(NamedTuple):
    rows: beam.PCollection
    """Its elements are HeldRows."""
    reports: beam.PCollection


class _Dedupe(Stage):
    def expand(self, held: beam.PCollection) -> beam.PCollection:
        job, config, steps = self.job, self.config, self.steps
        hashes = held | steps.each(duplicates.send_hashes, config=config, stash=job.stash)
        groups, layout = hashes | "ExchangeHashes" >> ExchangeNotes(job, self.origin)
        suspects = groups | steps.each(duplicates.find_suspects, layout=layout, merger=job.merger)

        sent = deliver("Suspects", held, [suspects]) | steps.each(
            duplicates.send_values, config=config, merger=job.merger
        )
        groups, layout = sent | "ExchangeValues" >> ExchangeNotes(job, self.origin)
        found = groups | steps.each(duplicates.find_duplicates, layout=layout, dedupe=config.dedupe, merger=job.merger)

        losers = [sent | pick("LostInTheirPart", tuple), found]
        return deliver("Duplicates", held, losers) | steps.each(duplicates.drop_duplicates)


class _Stratify(Stage):
    def expand(self, held: beam.PCollection) -> beam.PCollection:
        job, steps, shares = self.job, self.steps, self.config.shares
        members = held | steps.each(strata.send_classes, config=self.config, stash=job.stash)
        groups, layout = members | ExchangeNotes(job, self.origin)
        counts = groups | steps.each(strata.count_classes, layout=layout, merger=job.merger)
        placed = groups | steps.each(
            strata.place_rows, layout=layout, counts=every(counts), shares=shares, merger=job.merger
        )
        return deliver("Splits", held, [placed]) | steps.each(strata.assign_strata, config=self.config, stash=job.stash)


class ChooseRows(Stage):
    """Validates rows, applies `where`, and holds the rest while `dedupe` and `stratify` decide about them."""

    def __init__(self, job: Job, origin: Origin, *, features: Features | beam.PCollection, fitters: Fitters) -> None:
        super().__init__(job, origin)
        self._features, self._fitters = features, fitters

    def expand(self, rows: beam.PCollection) -> Chosen:
        job = self.job
        shared = {"features": self._features, "fitters": self._fitters, "stash": job.stash}
        if reuser := job.reuser:
            items = rows | self.steps.each(reuser.hold_rows, **shared)
        else:
            items = rows | self.steps.each(hold_rows, validator=job.validator, **shared)
        held, reports = items | pick("Held", HeldRows), items | pick("Reports", BlockReport)
        if self.config.dedupe:
            held |= "Dedupe" >> _Dedupe(job, self.origin)
        if self.config.stratify:
            held |= "Stratify" >> _Stratify(job, self.origin)
        return Chosen(held, reports)
