"""Launching on Dataflow."""

from __future__ import annotations

import logging
import re
import secrets
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    TestOptions,
    WorkerOptions,
)

from shardmill import messages, storage
from shardmill.errors import ConfigError
from shardmill.pipelines.base import Runner
from shardmill.pipelines.package import write_package
from shardmill.spec.config import Config
from shardmill.spec.features import tokenized
from shardmill.storage.clients import provider_of
from shardmill.transforms.internals import import_dataflow_client

_REQUIRED = {"project": "PROJECT", "region": "REGION", "temp_location": "gs://BUCKET/tmp"}
_COMPRESSED_TAR = re.compile(r"\.(tar\.(gz|bz2|xz)|tgz|tbz2?|txz)(/|$)", re.IGNORECASE)
_log = logging.getLogger("shardmill")


def _places(config: Config) -> Iterator[tuple[str, str]]:
    """Lists every path that a worker will open, with the key that names it."""
    yield "output", config.output_folder
    for index, source in enumerate(config.sources):
        paths = (*source.paths, *source.other_paths)
        yield from ((f"sources[{index}]", config.locate(path)) for path in paths)
    if config.fit_from:
        yield "fit_from", config.locate(config.fit_from)
    for name, lookup in config.lookups.items():
        yield from ((f"lookups.{name}", config.locate(path)) for path in lookup.table.paths)
    for name, feature in config.features.items():
        if feature.path_template:
            yield f"features.{name}.path", config.locate(feature.path_template)


def _faults(config: Config, options: PipelineOptions, wait: bool) -> Iterator[str]:
    cloud = options.view_as(GoogleCloudOptions)
    if missing := [f"--{name}={example}" for name, example in _REQUIRED.items() if not getattr(cloud, name)]:
        yield f"Dataflow needs {' '.join(missing)}, as options or under `runner` in the config."
    # Beam would answer a wrong one by making a bucket of its own.
    if cloud.temp_location and not re.fullmatch(r"gs://[a-z0-9][\w.-]+[a-z0-9]/.+", cloud.temp_location):
        yield f"--temp_location must be a folder in a gs:// bucket, and not {messages.quote(cloud.temp_location)}."
    if cloud.template_location and wait:
        yield "A classic template would build the same version every time. Use the Flex Template."
    for key, path in _places(config):
        if not storage.is_url(path):
            yield f"`{key}` is {messages.path(path)}, which Dataflow's workers cannot see. Use a gs:// URL."


def _watched(config: Config) -> list[tuple[str, str]]:
    """Lists the paths that the `transform` opens, as `_places` does. An image may hold those that are local."""
    return [("watch", config.locate(path)) for path in config.watch or ()]


def _warnings(config: Config, options: PipelineOptions) -> Iterator[str]:
    """Names what would fail only once workers have started, unless the user has seen to it."""
    workers, places = options.view_as(WorkerOptions), [*_places(config), *_watched(config)]
    streamed = {f"sources[{index}]" for index, source in enumerate(config.sources) if source.format == "webdataset"}
    if in_s3 := [path for _, path in places if path.startswith("s3://")]:
        yield (
            f"Dataflow's workers get none of this machine's AWS keys or settings, and must open {messages.paths(in_s3)}"
            ". Supply those in the image that --sdk_container_image names, or use gs://."
        )
    if not workers.sdk_container_image and (local := [path for _, path in places if not storage.is_url(path)]):
        yield (
            f"`watch` names {messages.paths(local)}, which Dataflow's workers cannot see. "
            "Have the transform open a gs:// URL, or put the files in the image that --sdk_container_image names."
        )
    tars = [path for key, path in places if key not in streamed and _COMPRESSED_TAR.search(path)]
    if tars and not workers.disk_size_gb:
        yield (
            f"Each core of a worker unpacks its own copy of {messages.paths(tars)}, on a disk of 25 GB. "
            "Set --disk_size_gb, or use a zip or a plain tar."
        )


def _extras(config: Config) -> set[str]:
    """Names the extras that workers need."""
    extras = {provider_of(path).extra for _, path in (*_places(config), *_watched(config)) if storage.is_url(path)}
    return extras | {"text"} if tokenized(config.features) else extras


@dataclass(kw_only=True)
class Dataflow(Runner):
    config: Config
    wait: bool
    _is_cancelled: bool = False

    def __post_init__(self) -> None:
        if faults := list(_faults(self.config, self.options, self.wait)):
            raise ConfigError("\n".join(faults[:6]))
        try:
            import_dataflow_client()
        except ImportError as error:
            raise ConfigError(
                f"DataflowRunner needs the `dataflow` extra ({error}).\n"
                "Install it with `pip install '.[dataflow]'` in Shardmill's folder."
            ) from None
        cloud, name = self.options.view_as(GoogleCloudOptions), re.sub("[^a-z0-9]+", "-", self.config.name.lower())
        cloud.job_name = cloud.job_name or f"shardmill-{name[:40]}-{secrets.token_hex(4)}"
        self.is_dry = bool(self.options.view_as(TestOptions).dry_run)

    def _submit(self, pipeline: Any) -> Any:
        """Submits the job with Shardmill's own package, unless a custom container is taken to have that."""
        setup = pipeline.options.view_as(SetupOptions)
        with tempfile.TemporaryDirectory() as folder:
            if not pipeline.options.view_as(WorkerOptions).sdk_container_image:
                setup.extra_packages = [write_package(folder, _extras(self.config)), *(setup.extra_packages or ())]
            return pipeline.run()

    def run(self, pipeline: Any) -> None:
        for warning in _warnings(self.config, self.options):
            _log.warning("%s", warning)
        self._result = self._submit(pipeline)
        if self.is_dry or not self._result.has_job:  # For a Flex Template, its launcher submits the job.
            return
        cloud, job = self.options.view_as(GoogleCloudOptions), self._result.job_id()
        link = f"https://console.cloud.google.com/dataflow/jobs/{cloud.region}/{job}?project={cloud.project}"
        self.job = {"job": job, "link": link}
        _log.info("The job is at %s", link)
        if self._is_cancelled:
            self.cancel()
        elif self.wait:
            self._result.wait_until_finish()

    def cancel(self) -> None:
        """Cancels the job. One that is still being submitted is cancelled as soon as it has been."""
        self._is_cancelled = True
        super().cancel()
