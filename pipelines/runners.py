"""Which runner a build uses, from Beam's command-line options."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any, NamedTuple

from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, StandardOptions, TypeOptions
from apache_beam.runners import create_runner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from shardmill import messages
from shardmill.errors import ConfigError
from shardmill.machine import cores

_LOCAL_NAMES = ("direct", "directrunner", "fnapi", "fnapirunner")
_OWN_FLAGS = ("--output", "--workers", "--json")


class Runner(NamedTuple):
    name: str
    engine: Any
    options: PipelineOptions

    @property
    def is_local(self) -> bool:
        return isinstance(self.engine, FnApiRunner)


def _check_known(arguments: Sequence[str]) -> None:
    """Beam itself only logs an option that it does not know, and ends the process over a bad value."""
    parser = argparse.ArgumentParser(allow_abbrev=False, exit_on_error=False, conflict_handler="resolve")
    parser.add_value_provider_argument = parser.add_argument  # type: ignore[attr-defined]
    for group in PipelineOptions.__subclasses__():
        group._add_argparse_args(parser)
    try:
        _, unknown = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise ConfigError(f"A Beam option is wrong: {error}.") from None
    if unknown:
        name = unknown[0].partition("=")[0]
        suggestion = messages.suggest(name, [*_OWN_FLAGS, *parser._option_string_actions])
        raise ConfigError(f"{messages.quote(name)} is no option of `shardmill build` or of Beam. {suggestion}")


def choose_runner(arguments: Sequence[str], workers: int | None) -> Runner:
    """DirectRunner, the default, means its in-process engine with a thread for each worker.

    Asking Beam for DirectRunner would try to download Prism first, and then ignore the number of workers.
    """
    if arguments:
        _check_known(arguments)
    options = PipelineOptions(list(arguments))
    options.view_as(TypeOptions).pipeline_type_check = False  # mypy has checked the steps.
    name = options.view_as(StandardOptions).runner or "DirectRunner"
    if name.lower() not in _LOCAL_NAMES:
        if workers is not None:
            raise ConfigError(f"--workers is for DirectRunner. Use the options of {name} to size it.")
        try:
            return Runner(name, create_runner(name), options)
        except (ValueError, ImportError) as error:
            raise ConfigError(f"Cannot use the runner {messages.quote(name)}: {error}") from None
    direct = options.view_as(DirectOptions)
    if direct.direct_running_mode != "in_memory":
        raise ConfigError(
            f"--direct_running_mode={direct.direct_running_mode} opens unauthenticated ports, and is no faster "
            "here.\nLeave it out, and use --workers."
        )
    given = any(argument.startswith("--direct_num_workers") for argument in arguments)
    direct.direct_num_workers = workers or (direct.direct_num_workers if given else 0) or cores()
    return Runner("DirectRunner", FnApiRunner(bundle_repeat=direct.direct_runner_bundle_repeat), options)
