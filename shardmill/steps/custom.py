"""Loads and calls the config's `transform`."""

from __future__ import annotations

import atexit
import functools
import importlib
import importlib.util
import os
import shutil
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from shardmill import messages
from shardmill.errors import ConfigError, DataError
from shardmill.steps.job import Reading

_importing = threading.Lock()

Code = tuple[tuple[str, bytes], ...]


def _own_traceback(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    frames = [frame for frame in frames if not frame.filename.startswith("<frozen")]
    return "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)]).rstrip()


def _unpack(code: Code) -> str:
    """For a worker that cannot see the config's folder."""
    folder = tempfile.mkdtemp(prefix="shardmill-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for file, source in code:
        os.makedirs(os.path.dirname(os.path.join(folder, file)), exist_ok=True)
        with open(os.path.join(folder, file), "wb") as copy:
            copy.write(source)
    return folder


@functools.lru_cache(1)
def _run_file(first: str, folder: str, code: Code) -> Any:
    """Not by its name, which another config's module may share. Its neighbours are imported afresh."""
    folder = folder if os.path.isfile(os.path.join(folder, first)) else _unpack(code)
    if folder not in sys.path:
        sys.path.append(folder)
    for file, _ in code:
        name = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        if str(getattr(sys.modules.get(name), "__file__", "")).endswith(f"/{file}") and name != "__main__":
            del sys.modules[name]
    importlib.invalidate_caches()
    path = os.path.join(folder, first)
    spec = importlib.util.spec_from_file_location(f"shardmill_transform_{abs(hash((path, code)))}", path)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(dict(code)[first], path, "exec"), module.__dict__)
    return module


def load_transform(job: Reading) -> Callable[[pa.RecordBatch], Any]:
    """From a file beside the config, or else from an installed module."""
    name, _, function = str(job.config.transform).partition(":")
    file = name.replace(".", "/") + ".py"
    try:
        with _importing:
            is_local = file in job.code
            module = (
                _run_file(file, job.config.folder, tuple(job.code.items()))
                if is_local
                else importlib.import_module(name)
            )
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and name.startswith(str(error.name)):
            place = messages.path(job.config.locate(file))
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
