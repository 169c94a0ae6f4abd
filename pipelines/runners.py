"""Which runner a build uses, from the config's `runner` and Beam's command-line options."""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Iterator, Sequence
from typing import Any

from apache_beam.options.pipeline_options import (
    DirectOptions,
    PipelineOptions,
    TestOptions,
    TypeOptions,
)
from apache_beam.runners import create_runner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from shardmill import messages
from shardmill.errors import ConfigError
from shardmill.machine import cores
from shardmill.pipelines.base import Runner
from shardmill.spec.config import Config

_LOCAL_NAMES = ("direct", "fnapi")
_OWN_FLAGS = ("--output", "--workers", "--json", "--force", "--dry-run", "--date", "--set", "--no-wait")


class _Options(PipelineOptions):
    def view_as(self, group: Any) -> Any:
        """Beam asks for a hundred views in each run, and would make an argument parser for each."""
        views = self.__dict__.setdefault("_views", {})
        if group not in views:
            views[group] = super().view_as(group)
        return views[group]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(allow_abbrev=False, exit_on_error=False, conflict_handler="resolve")
    parser.add_value_provider_argument = parser.add_argument  # type: ignore[attr-defined]
    for group in PipelineOptions.__subclasses__():
        group._add_argparse_args(parser)
    return parser


def _from_config(config: Config, parser: argparse.ArgumentParser) -> Iterator[str]:
    """A list repeats its option, and a switch is true or false."""
    for key, given in config.runner.items():
        action = parser._option_string_actions.get(flag := f"--{key}")
        for value in given if isinstance(given, list) else [given]:
            if action is None or action.nargs != 0:
                yield from [f"{flag}={value}"] * (value is not None)
            elif str(value).lower() not in ("true", "false"):
                raise ConfigError(f"`runner.{key}` is true or false, and not {messages.quote(value)}.")
            elif str(value).lower() == "true":
                yield flag


def _checked(config: Config, arguments: Sequence[str]) -> list[str]:
    """Beam itself only logs an option that it does not know, and ends the process over a bad value."""
    parser = _parser()
    every = [*_from_config(config, parser), *arguments]
    try:
        _, unknown = parser.parse_known_args(every)
    except argparse.ArgumentError as error:
        hint = " Did you mean --dry-run?" * (error.argument_name == "--dry_run")
        raise ConfigError(f"A Beam option is wrong: {error}.{hint}") from None
    if unknown:
        name = unknown[0].partition("=")[0]
        suggestion = messages.suggest(
            name, [*_OWN_FLAGS, *sorted(parser._option_string_actions.keys() - {"--dry_run"})]
        )
        raise ConfigError(f"{messages.quote(name)} is no option of `shardmill build` or of Beam. {suggestion}")
    return every


def _name_in(config: Config, arguments: Sequence[str]) -> str:
    parser = argparse.ArgumentParser(allow_abbrev=False, exit_on_error=False, add_help=False)
    parser.add_argument("--runner", nargs="?", default=config.runner.get("runner"))
    return str(parser.parse_known_args(arguments)[0].runner or "DirectRunner")


def _local(options: PipelineOptions, arguments: Sequence[str], workers: int | None) -> Runner:
    """Asking Beam for DirectRunner would try to download Prism first, and then ignore the number of workers."""
    direct = options.view_as(DirectOptions)
    if direct.direct_running_mode != "in_memory":
        raise ConfigError(
            f"--direct_running_mode={direct.direct_running_mode} opens unauthenticated ports, and is no faster "
            "here.\nLeave it out, and use --workers."
        )
    given = any(argument.startswith("--direct_num_workers") for argument in arguments)
    direct.direct_num_workers = workers or (direct.direct_num_workers if given else 0) or cores()
    return Runner("DirectRunner", FnApiRunner(bundle_repeat=direct.direct_runner_bundle_repeat), options, is_local=True)


def _engine(name: str) -> Any:
    try:
        return create_runner(name)
    except (ValueError, ImportError) as error:
        raise ConfigError(f"Cannot use the runner {messages.quote(name)}: {error}") from None


def _dask() -> Any:
    try:
        return importlib.import_module("shardmill.pipelines.dask")
    except ImportError as error:
        raise ConfigError(
            f"DaskRunner needs the `dask` extra ({error}).\n"
            "Install it with `pip install '.[dask]'` in Shardmill's folder."
        ) from None


def choose_runner(config: Config, arguments: Sequence[str], workers: int | None, wait: bool) -> Runner:
    """DirectRunner, the default, means its in-process engine with a thread for each worker. It touches no store."""
    name = _name_in(config, arguments)
    kind = name.lower().removesuffix("runner")
    if kind not in _LOCAL_NAMES and workers is not None:
        raise ConfigError(f"--workers is for DirectRunner. Use the options of {name} to size it.")
    if kind != "dataflow" and not wait:
        raise ConfigError(f"Only a Dataflow job goes on by itself, so {name} cannot take --no-wait.")
    # First, since a runner's options exist only once it is imported.
    engine = None if kind in _LOCAL_NAMES else _dask().DaskRunner() if kind == "dask" else _engine(name)
    arguments = _checked(config, arguments) if arguments or config.runner else []
    options = (_Options if engine is None else PipelineOptions)(arguments)
    options.view_as(TypeOptions).pipeline_type_check = False  # mypy has checked the steps.
    if kind != "dataflow" and options.view_as(TestOptions).dry_run:
        raise ConfigError("--dry_run validates a graph for Dataflow. Did you mean --dry-run?")
    if engine is None:
        return _local(options, arguments, workers)
    if kind == "dataflow":
        from shardmill.pipelines.dataflow import Dataflow

        return Dataflow("DataflowRunner", engine, options, config=config, wait=wait)
    return _dask().Dask("DaskRunner", engine, options) if kind == "dask" else Runner(name, engine, options)
