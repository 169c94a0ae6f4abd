"""The main job: from a config to a published version."""

from __future__ import annotations

import concurrent.futures
import errno
import time
from collections.abc import Callable, Sequence

import apache_beam as beam

from shardmill import messages
from shardmill.errors import ShardmillError
from shardmill.pipelines.runners import Runner, choose_runner
from shardmill.spec.config import Config
from shardmill.steps.job import Job, Tuning
from shardmill.steps.monitor import Progress, watch
from shardmill.steps.stash import Stash
from shardmill.store.locate import Version
from shardmill.store.manifest import read_manifest
from shardmill.store.output import Output
from shardmill.transforms.read import EncodeSources
from shardmill.transforms.write import WriteVersion

_POLL_SECONDS = 0.1


def _run_pipeline(job: Job, runner: Runner) -> None:
    pipeline = beam.Pipeline(runner.engine, runner.options)
    pipeline | EncodeSources(job) | WriteVersion(job)
    pipeline.run().wait_until_finish()


def _run_watched(job: Job, runner: Runner, on_progress: Callable[[Progress], None]) -> None:
    """Beam runs in a thread, so that Ctrl-C lands here, and the workers end before their files are removed."""
    with watch(job.draft.version) as monitor, concurrent.futures.ThreadPoolExecutor(1) as pool:
        running = pool.submit(_run_pipeline, job, runner)
        try:
            while not concurrent.futures.wait([running], _POLL_SECONDS).done:
                on_progress(monitor.progress)
        except KeyboardInterrupt:
            monitor.stop()
            if running.exception():  # Otherwise it came too late: the version is published.
                raise
        except BaseException:
            monitor.stop()
            raise
        if error := monitor.failure or running.exception():
            raise error


def _explain(error: OSError, output: Output) -> ShardmillError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return ShardmillError(
            f"Cannot write to {messages.path(output.folder)}: {error.strerror}.\n"
            "A build needs room for about twice the uncompressed dataset. Free some, or choose another --output."
        )
    place = messages.path(error.filename or output.folder)
    return ShardmillError(f"Cannot use {place}: {error.strerror or error}.\nCheck the path and its permissions.")


def build(
    config: Config,
    *,
    workers: int | None = None,
    beam_arguments: Sequence[str] = (),
    on_progress: Callable[[Progress], None] = lambda progress: None,
    tuning: Tuning | None = None,
    stash_on_disk: bool | None = None,
) -> Version:
    """Builds and publishes a version. If it fails, the output folder's versions stay as they were.

    `tuning` and `stash_on_disk` change how the work is done, and never the result.
    """
    started, output = time.time(), Output(config.output_folder)
    runner = choose_runner(beam_arguments, workers)
    try:
        draft = output.new_draft()
        try:
            stash = Stash(draft if (runner.is_local if stash_on_disk is None else stash_on_disk) else None)
            _run_watched(Job(config, draft, stash, tuning or Tuning(), runner.name, started), runner, on_progress)
        finally:
            draft.discard()
    except OSError as error:
        raise _explain(error, output) from error
    return Version(draft.published_folder, read_manifest(draft.published_folder))
