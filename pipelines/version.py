"""Runs the Beam job that builds and publishes one version."""

from __future__ import annotations

import concurrent.futures
import contextlib
import dataclasses
import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions

from shardmill import storage
from shardmill.errors import ConfigError, ShardmillError
from shardmill.pipelines.base import Runner
from shardmill.pipelines.runners import choose_runner
from shardmill.spec.config import Config
from shardmill.steps.background import in_background, within
from shardmill.steps.fit.memory import Memory
from shardmill.steps.fit.tokenizers import copy_tokenizers
from shardmill.steps.freshness.recipe import recipe_of
from shardmill.steps.monitor import Progress, Stopped, watch
from shardmill.steps.publish.describe import Launch
from shardmill.steps.read.lookups import Lookups
from shardmill.steps.read.probing import probe_transform
from shardmill.steps.remember import recall
from shardmill.steps.reuse.plan import plan_reuse
from shardmill.steps.stash import Stash
from shardmill.steps.tuning import CLUSTER, Tuning
from shardmill.steps.usercode.processes import PooledTransform, TransformPool
from shardmill.steps.usercode.transform import UserTransform
from shardmill.transforms.internals import worker_loggers
from shardmill.transforms.job import Job
from shardmill.transforms.read import ReadSources
from shardmill.transforms.write import WriteDataset
from shardmill.versions.draft import Draft
from shardmill.versions.locate import Version, open_version
from shardmill.versions.output import LATEST, Output

_POLL_SECONDS = 0.1
_STOP_SECONDS = 3
_ANSWER_SECONDS = 15
_log = logging.getLogger("shardmill")


def make_pipeline(job: Job, runner: Runner) -> Any:
    try:
        pipeline = beam.Pipeline(runner.engine, runner.options)
    except ValueError as error:
        raise ConfigError(f"Beam refuses these options. {error}") from None
    pipeline | ReadSources(job) | WriteDataset(job)
    return pipeline


def _is_news(record: logging.LogRecord) -> bool:
    """Filters out the traceback of an error that is then raised, and Beam's advice against several threads."""
    is_ours = isinstance(record.exc_info and record.exc_info[1], ShardmillError | Stopped | OSError)
    return not is_ours and "direct_num_workers" not in str(record.msg)


@contextlib.contextmanager
def _quiet_beam() -> Iterator[None]:
    loggers = worker_loggers()
    for logger in loggers:
        logger.addFilter(_is_news)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(_is_news)


def _ask(question: Callable[[], bool | None]) -> bool:
    """Calls on a runner's service, which Beam would retry for many minutes. No answer counts as no."""
    with contextlib.suppress(Exception):
        return bool(within(_ANSWER_SECONDS, question))
    return False


def _run_watched(job: Job, runner: Runner, on_progress: Callable[[Progress], None]) -> None:
    """Runs Beam in a thread, so that Ctrl-C lands here. The workers get a moment to end before their files go."""
    with watch(job.token, keeps_failures=job.is_local) as monitor, _quiet_beam():
        running = in_background(lambda: runner.run(make_pipeline(job, runner)))
        try:
            while not concurrent.futures.wait([running], _POLL_SECONDS).done:
                if job.is_local:
                    on_progress(monitor.progress)
        except BaseException:
            monitor.stop()
            if not job.is_local:
                runner.is_lost = True  # Until it is seen to have ended.
                _ask(runner.cancel)
                if concurrent.futures.wait([running], _STOP_SECONDS).done:
                    runner.is_lost = not _ask(runner.has_ended)
            raise
        finally:
            monitor.wait_for_workers(_STOP_SECONDS)
        if error := monitor.failure or running.exception():
            if not job.is_local and not _ask(runner.has_ended):
                runner.is_lost = True
                _ask(runner.cancel)
            raise error if job.is_local else job.draft.saved_failure() or runner.explain(error)


def _stash(draft: Draft, on_disk: bool, cleanup: contextlib.ExitStack) -> Stash:
    if on_disk and storage.is_url(draft.folder):
        return Stash(
            cleanup.enter_context(tempfile.TemporaryDirectory(prefix="shardmill-", ignore_cleanup_errors=True))
        )
    return Stash(draft.scratch() if on_disk else None, draft.scratch())


def _fitted_to(
    transform: UserTransform,
    tuning: Tuning,
    config: Config,
    lookups: Lookups,
    runner: Runner,
    cleanup: contextlib.ExitStack,
) -> tuple[UserTransform, Tuning]:
    """Sizes the chunks for a `transform` and, in a local build, gives it a pool of processes."""
    size, seconds = probe_transform(config, transform, lookups, tuning.chunk_size(config.features))
    tuning = dataclasses.replace(tuning, chunk_rows=size.rows, image_chunk_rows=size.rows)
    if not runner.is_local:
        return transform, tuning
    pool = TransformPool(runner.options.view_as(DirectOptions).direct_num_workers, seconds)
    return PooledTransform(**vars(transform), pool=cleanup.enter_context(contextlib.closing(pool))), tuning


def _close(draft: Draft) -> None:
    try:
        draft.close()
    except OSError as error:
        _log.warning("Some scratch files are left for the next build to clear: %s", error)


def _abandon(draft: Draft, runner: Runner) -> None:
    job = runner.job.get("link", "the job")
    try:
        draft.abandon()
        _log.warning("Check that %s has been cancelled. It can no longer publish. A later build clears its files.", job)
    except OSError as error:
        _log.warning("Check that %s has been cancelled. Otherwise it may still publish: %s", job, error)


def validate_graph(config: Config, runner: Runner) -> None:
    """Passes the graph through Dataflow's own dry run, which needs no store and no credentials."""
    transform, draft = UserTransform.of(config), Draft(Output(config.output_folder), "dry-run")
    lookups, memory = Lookups(config, {}, {}), Memory(config.features)  # Their files are in a store too.
    launch = Launch(recipe_of(config, transform, lookups, memory), runner.name, time.time())
    job = Job(config=config, transform=transform, lookups=lookups, draft=draft, launch=launch, memory=memory)
    runner.run(make_pipeline(job, runner))


def build_version(
    config: Config,
    draft: Draft | None = None,
    *,
    reasons: Sequence[str] = (),
    force: bool = False,
    refit: bool = False,
    wait: bool = True,
    workers: int | None = None,
    beam_arguments: Sequence[str] = (),
    on_progress: Callable[[Progress], None] = lambda progress: None,
    tuning: Tuning | None = None,
    stash_on_disk: bool | None = None,
) -> Version | dict[str, Any]:
    """Builds and publishes a version. Returns it or, if the job was only submitted, what is known of the job.

    If it fails, the versions stay as they were. `tuning` and `stash_on_disk` change how the work is
    done, and never the result.
    """
    output, transform = Output(config.output_folder), UserTransform.of(config)
    runner, lookups = choose_runner(config, beam_arguments, workers, wait), Lookups.of(config)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(storage.close_archives)
        draft = draft or Draft.following(output, output.target_of(LATEST))
        config, memory = recall(config, refit)
        is_tuned, tuning = tuning is not None, tuning or (Tuning() if runner.is_local else CLUSTER)
        if transform and not is_tuned:
            transform, tuning = _fitted_to(transform, tuning, config, lookups, runner, cleanup)
        job = Job(
            config=config,
            tuning=tuning,
            stash=_stash(draft, runner.is_local if stash_on_disk is None else stash_on_disk, cleanup),
            is_local=runner.is_local,
            transform=transform,
            lookups=lookups,
            draft=draft,
            memory=memory,
            launch=Launch(
                recipe_of(config, transform, lookups, memory), runner.name, time.time(), tuple(reasons), force, refit
            ),
            reuse=plan_reuse(config, draft, force),
            is_attended=wait,
        )
        try:
            draft.begin(cleanup if wait else None)
            copy_tokenizers(memory, draft)
            _run_watched(job.for_workers(), runner, on_progress)
        except BaseException as error:
            if not draft.is_surely_published():
                if runner.is_lost:
                    _abandon(draft, runner)
                else:
                    _close(draft)
                raise
            _log.warning("The version was published before the build was cut short: %r", error)
        if not wait:
            return {"status": "submitted", "version": draft.version, "path": draft.published_folder} | runner.job
        _close(draft)
    return open_version(draft.published_folder)
