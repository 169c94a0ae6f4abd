"""The stages that fit features."""

from __future__ import annotations

import functools

import apache_beam as beam

from shardmill.spec.features import Features
from shardmill.steps.encode.tally import tally_rows
from shardmill.steps.fit import fitting, vocabularies
from shardmill.steps.fit.fitting import Fitters
from shardmill.transforms.choosing import Chosen
from shardmill.transforms.job import Job
from shardmill.transforms.read import Origin
from shardmill.transforms.regrouping import ExchangeNotes, Stage
from shardmill.transforms.wiring import every, flat_map


class FitFeatures(Stage):
    """Passes over the columns that fitters need. Its one element is the features, with their fitted values.

    It takes rows as they were read, or those that ChooseRows has chosen.
    """

    def __init__(self, job: Job, origin: Origin, *, features: Features | beam.PCollection, fitters: Fitters) -> None:
        super().__init__(job, origin)
        self._features, self._fitters = features, fitters

    def expand(self, rows: beam.PCollection | Chosen) -> beam.PCollection:
        job, steps, fitters = self.job, self.steps, self._fitters
        start = self.origin.plan
        if isinstance(rows, Chosen):
            states = rows.rows | steps.each(fitting.accumulate_held, fitters=fitters, config=self.config)
            # So that too many rejects are reported as such, and not as a lack of values to fit.
            start = start | steps.once(
                tally_rows, found=every(rows.reports), plan=start, config=self.config, draft=job.draft
            )
        else:
            states = rows | steps.each(fitting.accumulate, fitters=fitters, parser=job.parser, monitor=job.monitor)
        merged = steps.fold(states, functools.partial(fitting.merge_states, fitters=fitters))
        merged |= steps.each(job.stash.put_object)  # Samples can be large, and Beam would copy them several times.
        return start | steps.once(
            fitting.finish, parts=every(merged), fitters=fitters, features=self._features, output=job.draft.output
        )


class FitVocabularies(Stage):
    """Writes each vocabulary into the draft. Its one element is the features, with their vocabularies.

    It counts the values of the rows that ChooseRows has chosen, unless `fit_from` gives the vocabularies whole.
    """

    def __init__(self, job: Job, origin: Origin, *, features: Features | beam.PCollection, names: list[str]) -> None:
        super().__init__(job, origin)
        self._features, self._names = features, names

    def _count(self, held: beam.PCollection) -> beam.PCollection:
        job, names = self.job, self._names
        counts = held | self.steps.each(vocabularies.send_counts, names=names, config=self.config, stash=job.stash)
        groups, layout = counts | ExchangeNotes(job, self.origin)
        return groups | self.steps.each(
            vocabularies.add_up_counts, layout=layout, names=names, features=self.config.features, merger=job.merger
        )

    def expand(self, rows: beam.PCollection | Chosen) -> beam.PCollection:
        job, names, start = self.job, self._names, self.origin.plan
        candidates = start | flat_map("EachFeature", lambda _: [(name, None) for name in names])
        if isinstance(rows, Chosen) and not self.config.fit_from:
            candidates = (candidates, self._count(rows.rows)) | beam.Flatten()
        by_feature = candidates | "ByFeature" >> beam.GroupByKey()
        fitted = by_feature | self.steps.each(vocabularies.write_vocabulary, memory=job.memory, draft=job.draft)
        return start | self.steps.once(vocabularies.with_vocabularies, fitted=every(fitted), features=self._features)
