"""From rows to a published version."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics

from shardmill.errors import ConfigError
from shardmill.spec.loading import ConfigLike, load_config
from shardmill.statistics.totals import add_up
from shardmill.steps import classes, keys
from shardmill.steps.checks import require_same_dataset
from shardmill.steps.elements import Batcher
from shardmill.steps.encode import Report, encode_block
from shardmill.steps.job import Job
from shardmill.steps.layout import KEYS
from shardmill.steps.merge import write_shards
from shardmill.steps.publish import publish, tidy
from shardmill.steps.recipe import recipe_of
from shardmill.steps.reuse import newest_cache
from shardmill.steps.runs import Run
from shardmill.steps.shuffle import Cutter
from shardmill.steps.tally import Summary, count_shards
from shardmill.transforms.read import origin_of
from shardmill.transforms.wiring import apply, collect, every, flat_map, folded, gather, pick
from shardmill.versions.draft import Draft
from shardmill.versions.output import LATEST, Output


def _summarize(element: Any) -> Iterator[Summary]:
    if isinstance(element, Run):
        yield element.totals
    elif isinstance(element, Report):
        rejected = element.rejects.causes.total()
        for name, count in (("rows_read", element.rows), ("records", element.rows - rejected), ("rejected", rejected)):
            Metrics.counter("shardmill", name).inc(count)
        yield element


def _write_shards(encoded: Any, layout: Any, job: Job) -> Any:
    unique = None
    if job.config.key:
        runs = encoded | flat_map("KeyRuns", lambda item: [item] * (isinstance(item, Run) and item.split == KEYS))
        groups = runs | collect(Cutter, job, layout, label="CutKeys") | "GroupKeys" >> beam.GroupByKey()
        unique = layout | gather(keys.require_unique, job, every(groups | apply(keys.find_repeats, job, layout)))
    runs = encoded | flat_map("Runs", lambda item: [item] * (isinstance(item, Run) and item.split != KEYS))
    groups = runs | collect(Cutter, job, layout, label="Cut") | "Shuffle" >> beam.GroupByKey()
    return groups | apply(write_shards, job, layout, after=unique)


class WriteDataset(beam.PTransform):
    """Validates, shuffles, checks and publishes rows as a new version. Its one element is that version's folder.

    The rows are Blocks from `ReadSources`, or else dicts or Arrow batches. Those have no order, so the
    config needs a `key`. Applying the transform claims the version's name, so apply it anew for each run.

    Args:
        config: The path of a config file, or the same keys as a dict. It needs no `sources`.
        overrides: Keys to replace, as with `--set`.
        force: Publishes even the data of a version that was rolled back, or over another dataset.
    """

    def __init__(
        self, config: ConfigLike | Job, *, overrides: Mapping[str, Any] | None = None, force: bool = False
    ) -> None:
        super().__init__()
        self._job = config if isinstance(config, Job) else None
        self._config = config.config if isinstance(config, Job) else load_config(config, overrides, needs=("features",))
        self._force = force

    def _check(self, rows: Any) -> None:
        if not rows.is_bounded or not rows.windowing.is_default():
            raise ConfigError("WriteDataset takes a bounded PCollection in the global window.")
        if origin_of(rows) is None and not (self._config.key and self._config.shuffle):
            raise ConfigError(
                "This PCollection has no row order, so writing it needs a `key`, and `shuffle: true`.\n"
                "Name the features that identify a row. If it holds the Blocks of one ReadSources, annotate each "
                "step in between with `-> Block`."
            )

    def _begin(self, pipeline: Any) -> Job:
        output, recipe = Output(self._config.output_folder), recipe_of(self._config, {})
        recipe["config"]["made_by"] = "WriteDataset"  # What other steps did is unknown, so no build may skip for it.
        base = output.target_of(LATEST)
        if not self._force:
            require_same_dataset(self._config, output.manifest_of(base))
        draft, runner = Draft.following(output, base), type(pipeline.runner).__name__
        draft.begin()
        return Job(
            config=self._config,
            has_user_step=True,
            draft=draft,
            recipe=recipe,
            runner=runner,
            force=self._force,
            cache=newest_cache(output),
        )

    def expand(self, rows: Any) -> Any:
        self._check(rows)
        job, (plan, surveys) = self._job or self._begin(rows.pipeline), origin_of(rows) or (None, None)
        start = rows.pipeline | "Start" >> beam.Create([None], reshuffle=False) if plan is None else plan
        if plan is None:
            rows |= collect(Batcher, job)
        features = None
        if classes.unsettled(job.config.features):
            found = folded(rows | apply(classes.classes_in, job), classes.merge_classes, job)
            features = start | gather(classes.resolve_features, job, found)

        encoded = rows | apply(encode_block, job, features)
        summaries = encoded | flat_map("Summaries", _summarize)
        totals = folded(encoded | pick("Totals", dict), add_up, job)
        layout = start | gather(count_shards, job, every(summaries), plan)
        written = every(_write_shards(encoded, layout, job))
        known = every(summaries), every(surveys), totals, features, plan, layout
        published = layout | gather(publish, job, written, *known)
        return published if job.is_attended else layout | gather(tidy, job, published)
