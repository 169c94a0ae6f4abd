"""From rows to a published version."""

from __future__ import annotations

import contextlib
import time
import weakref
from collections.abc import Mapping
from typing import Any

import apache_beam as beam

from shardmill.errors import ConfigError
from shardmill.spec.loading import ConfigLike, load_config
from shardmill.steps.fit.fitting import plan_fitting
from shardmill.steps.fit.tokenizers import copy_tokenizers
from shardmill.steps.freshness.recipe import recipe_of
from shardmill.steps.publish.checks import require_same_dataset
from shardmill.steps.publish.describe import Launch
from shardmill.steps.read.lookups import Lookups
from shardmill.steps.remember import recall
from shardmill.steps.reuse.plan import plan_reuse
from shardmill.steps.rules import checked_features, row_rules
from shardmill.steps.rules.base import LocalRule
from shardmill.steps.stash import Stash
from shardmill.steps.usercode.transform import UserTransform
from shardmill.steps.visibility import WorkerCheck
from shardmill.transforms import stages
from shardmill.transforms.job import Job
from shardmill.transforms.read import Origin, origin_of, transforms_before
from shardmill.versions.draft import Draft
from shardmill.versions.output import LATEST, Output

_IN_PROCESS_RUNNERS = ("FnApiRunner", "SwitchingDirectRunner", "BundleBasedDirectRunner")


class WriteDataset(beam.PTransform):
    """Validates, shuffles, checks and publishes rows as a new version. Its one element is that version's folder.

    The rows are Blocks from `ReadSources`, or else dicts or Arrow batches. Those have no order, so the
    config needs a `key`. Applying the transform claims the version's name, so apply it anew for each run.

    Args:
        config: The path of a config file, or the same keys as a dict. It needs no `sources`.
        overrides: Keys to replace, as with `--set`.
        force: Publishes even the data of a version that was rolled back, or over another dataset.
        refit: Fits vocabularies, scales and buckets afresh, and lets ids and splits differ from earlier versions'.
    """

    def __init__(
        self,
        config: ConfigLike | Job,
        *,
        overrides: Mapping[str, Any] | None = None,
        force: bool = False,
        refit: bool = False,
    ) -> None:
        super().__init__()
        self._job = config if isinstance(config, Job) else None
        self._config = config.config if isinstance(config, Job) else load_config(config, overrides, needs=("features",))
        self._force, self._refit = force, refit

    def _check(self, rows: Any) -> None:
        if not rows.is_bounded or not rows.windowing.is_default():
            raise ConfigError("WriteDataset takes a bounded PCollection in the global window.")
        if origin_of(rows) is None and not (self._config.key and self._config.shuffle):
            raise ConfigError(
                "This PCollection has no row order, so writing it needs a `key`, and `shuffle: true`.\n"
                "Name the features that identify a row. If it holds the Blocks of one ReadSources, annotate each "
                "step in between with `-> Block`."
            )
        if origin_of(rows) is None and any(not isinstance(rule, LocalRule) for rule in row_rules(self._config)):
            raise ConfigError(
                "This PCollection has no row order, which rules such as `dedupe` and `stratify` need.\n"
                "Write the Blocks of a ReadSources, or use `shardmill.write`."
            )
        if origin_of(rows) is None and self._config.lineage:
            raise ConfigError(
                "This PCollection's rows have no files or lines, which `lineage` needs.\n"
                "Write the Blocks of a ReadSources, or remove `lineage` and trace records by their `key`."
            )

    def _transform_left(self, rows: Any) -> UserTransform | None:
        """Gives the config's `transform`, unless a ReadSources has already applied it."""
        name = self._config.transform
        if not name or name in transforms_before(rows):
            return None
        if origin_of(rows) is None:
            raise ConfigError(
                f"The config's `transform` ({name}) takes the Blocks of ReadSources, and this PCollection has none.\n"
                "Do its work in a step of your own, and pass `overrides={'transform': None}`."
            )
        return UserTransform.of(self._config)

    def _begin(self, pipeline: beam.Pipeline, transform: UserTransform | None) -> Job:
        """Claims a version's name, for a user's own pipeline."""
        config, output = self._config, Output(self._config.output_folder)
        base = output.target_of(LATEST)
        if not self._force:
            require_same_dataset(config, output.manifest_of(base))
        lookups, (config, memory) = Lookups.of(config), recall(config, self._refit)
        recipe = recipe_of(config, UserTransform.of(config), lookups, memory)
        recipe["config"]["made_by"] = "WriteDataset"  # What other steps did is unknown, so no build may skip for it.
        launch = Launch(recipe, type(pipeline.runner).__name__, time.time(), force=self._force, refit=self._refit)
        draft = Draft.following(output, base)
        attendant = None
        if launch.runner in _IN_PROCESS_RUNNERS:  # The draft is then dead once the pipeline or its process is gone.
            attendant = contextlib.ExitStack()
            weakref.finalize(pipeline, attendant.close)
        draft.begin(attendant)
        copy_tokenizers(memory, draft)
        return Job(
            config=config,
            lookups=lookups,
            transform=transform,
            draft=draft,
            launch=launch,
            memory=memory,
            reuse=plan_reuse(config, draft, force=False, is_own_pipeline=True),
            stash=Stash(shared_folder=draft.scratch()),
            check=WorkerCheck(draft),
        )

    def expand(self, rows: Any) -> Any:
        """Adds the transform's steps to a pipeline. Beam calls this."""
        self._check(rows)
        job = self._job or self._begin(rows.pipeline, self._transform_left(rows))
        origin = origin_of(rows)
        if origin is None:
            origin = Origin(plan=rows.pipeline | "NoPlan" >> beam.Create([None], reshuffle=False), scans=None)
            rows |= stages.batch_rows(job)
        config, plan, features = job.config, origin.plan, job.memory.features
        fit = plan_fitting(config, features)
        if fit.on_cells:
            features = rows | "InferFromCells" >> stages.fit_features(job, plan, features, fit.on_cells)
        if fit.holds_rows:
            rows = rows | stages.choose_rows(job, plan, features, fit.on_chosen)
        if fit.on_chosen:
            features = rows | stages.fit_features(job, plan, features, fit.on_chosen)
        if fit.vocabularies:
            features = rows | stages.fit_vocabularies(job, plan, features)
        records, stored = rows | stages.group_rows(job, plan, features) if config.group else (rows, features)
        encoded, keys_checked, overlaps = records | stages.encode_rows(job, plan, stored), None, None
        if checked_features(config):
            held = rows.rows if fit.holds_rows else encoded.items
            keys_checked, overlaps = held | stages.check_rows(job, encoded.layout, features)
        shards = encoded | stages.shuffle_into_shards(job, after=keys_checked)
        is_near = config.dedupe and config.dedupe.near
        pairs = rows | stages.show_near_duplicates(job, encoded.layout, features) if is_near else None
        return shards | stages.publish(job, origin, stored, encoded, overlaps, pairs)
