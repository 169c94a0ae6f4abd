"""Loads and calls the config's `transform`."""

from __future__ import annotations

import importlib
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from shardmill import messages
from shardmill.errors import ConfigError, DataError
from shardmill.steps.importing import import_from
from shardmill.steps.job import Reading
from shardmill.steps.recipe import installed_code

_importing = threading.Lock()

_installed: dict[str, dict[str, bytes]] = {}
"""The source that each installed module had when this process first used it."""


def _own_traceback(error: BaseException) -> str:
    ours = ("<frozen", os.path.dirname(__file__), os.path.dirname(importlib.__file__))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    return "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)]).rstrip()


def _import(name: str, job: Reading) -> Any:
    with _importing:
        if job.code:
            return import_from(name, job.config.folder, job.code)
        return importlib.import_module(name)


def require_fresh(job: Reading) -> None:
    """Python imports an installed module once, so after an edit this process would run its old code."""
    name, source = str(job.config.transform).partition(":")[0], {} if job.code else installed_code(job.config)
    if _installed.setdefault(name, source) != source and name in sys.modules and source:
        raise ConfigError(f"The module {name!r} has changed since this process imported it. Build in a new process.")


def load_transform(job: Reading) -> Callable[[pa.RecordBatch], Any]:
    """From a file beside the config, or else from an installed module."""
    name, _, function = str(job.config.transform).partition(":")
    try:
        module = _import(name, job)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(
            re.sub(r"^shardmill_\w+\.", "", f"{error.name}.")
        ):
            place = messages.path(job.config.locate(name.replace(".", "/") + ".py"))
            raise ConfigError(f"`transform` names the module {name!r}, but there is no {place}.") from None
        raise ConfigError(f"The module of `transform` cannot be imported:\n{_own_traceback(error)}") from error
    if not callable(getattr(module, function, None)):
        defined = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise ConfigError(f"The module {name!r} has no function {function!r}. {messages.suggest(function, defined)}")
    return getattr(module, function)


def call_transform(batch: pa.RecordBatch, place: str, job: Reading) -> Any:
    function = load_transform(job)
    try:
        return function(batch)
    except Exception as error:
        raise DataError(f"The transform {job.config.transform} failed on {place}:\n{_own_traceback(error)}") from error
