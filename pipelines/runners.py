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

from shardmill import messages
from shardmill.errors import ConfigError
from shardmill.machine import cores
from shardmill.pipelines.base import Runner
from shardmill.spec.config import Config
from shardmill.transforms import internals

_LOCAL_NAMES = ("direct", "fnapi")
_OWN_FLAGS = ("--output", "--workers", "--json", "--force", "--refit", "--dry-run", "--date", "--set", "--no-wait")


def _opposite(switch: argparse.Action, flags: dict[str, argparse.Action]) -> list[str]:
    """Finds the flag that turns a switch off, such as --no_use_public_ips. A switch with none is off by default."""
    alike = (flag for flag, other in flags.items() if other.dest == switch.dest and other.nargs == 0)
    return [flag for flag in alike if flags[flag].const != switch.const][:1]


def _from_config(config: Config, flags: dict[str, argparse.Action]) -> Iterator[str]:
    """Spells the config's `runner` as arguments. A list repeats its option, and a switch is true or false."""
    for key, given in config.runner.items():
        flag = f"--{key}"
        is_switch = flag in flags and flags[flag].nargs == 0
        for value in given if isinstance(given, list) else [given]:
            if not is_switch:
                if value is not None:
                    yield f"{flag}={value}"
            elif str(value).lower() not in ("true", "false"):
                raise ConfigError(f"`runner.{key}` is true or false, and not {messages.quote(value)}.")
            elif str(value).lower() == "true":
                yield flag
            else:
                yield from _opposite(flags[flag], flags)


def _checked(config: Config, arguments: Sequence[str]) -> list[str]:
    """Checks all options. Beam itself only logs one that it does not know, and ends the process over a bad value."""
    parser = internals.option_parser()
    flags = internals.flags_of(parser)
    every = [*_from_config(config, flags), *arguments]
    try:
        _, unknown = parser.parse_known_args(every)
    except argparse.ArgumentError as error:
        hint = " Did you mean --dry-run?" if error.argument_name == "--dry_run" else ""
        raise ConfigError(f"A Beam option is wrong: {error}.{hint}") from None
    if unknown:
        name = unknown[0].partition("=")[0]
        suggestion = messages.suggest(name, [*_OWN_FLAGS, *sorted(flags.keys() - {"--dry_run"})])
        raise ConfigError(f"{messages.quote(name)} is no option of `shardmill build` or of Beam. {suggestion}")
    return every


def _name_in(config: Config, arguments: Sequence[str]) -> str:
    parser = argparse.ArgumentParser(allow_abbrev=False, exit_on_error=False, add_help=False)
    parser.add_argument("--runner", nargs="?", default=config.runner.get("runner"))
    return str(parser.parse_known_args(arguments)[0].runner or "DirectRunner")


def _local(options: PipelineOptions, arguments: Sequence[str], workers: int | None) -> Runner:
    """Sets up the in-process runner, with a thread for each worker."""
    direct = options.view_as(DirectOptions)
    if direct.direct_running_mode != "in_memory":
        raise ConfigError(
            f"--direct_running_mode={direct.direct_running_mode} opens unauthenticated ports, and is no faster "
            "here.\nLeave it out, and use --workers."
        )
    given = any(argument.startswith("--direct_num_workers") for argument in arguments)
    direct.direct_num_workers = workers or (direct.direct_num_workers if given else 0) or cores()
    engine = internals.LocalEngine(bundle_repeat=direct.direct_runner_bundle_repeat)
    return Runner("DirectRunner", engine, options, is_local=True)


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
    """Picks the runner and checks its options, without touching any store. The default is DirectRunner."""
    name = _name_in(config, arguments)
    kind = name.lower().removesuffix("runner")
    if kind not in _LOCAL_NAMES and workers is not None:
        raise ConfigError(f"--workers is for DirectRunner. Use the options of {name} to size it.")
    if kind != "dataflow" and not wait:
        raise ConfigError(f"Only a Dataflow job goes on by itself, so {name} cannot take --no-wait.")
    # First, since a runner's options exist only once it is imported.
    engine = None
    if kind == "dask":
        engine = _dask().DaskRunner()
    elif kind not in _LOCAL_NAMES:
        engine = _engine(name)
    arguments = _checked(config, arguments) if arguments or config.runner else []
    options = internals.CachingOptions(arguments) if engine is None else PipelineOptions(arguments)
    options.view_as(TypeOptions).pipeline_type_check = False  # mypy has checked the steps.
    if kind != "dataflow" and options.view_as(TestOptions).dry_run:
        raise ConfigError("--dry_run validates a graph for Dataflow. Did you mean --dry-run?")
    if engine is None:
        return _local(options, arguments, workers)
    if kind == "dataflow":
        from shardmill.pipelines.dataflow import Dataflow

        return Dataflow("DataflowRunner", engine, options, config=config, wait=wait)
    return _dask().Dask("DaskRunner", engine, options) if kind == "dask" else Runner(name, engine, options)
