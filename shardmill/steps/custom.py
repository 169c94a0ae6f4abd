"""Runs the user's `transform` on a chunk."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import importlib.util
import os
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.codec import arrow
from shardmill.errors import ConfigError, DataError
from shardmill.sources import nesting
from shardmill.sources.base import Chunk, Format, Rows, Unreadable, Wanted
from shardmill.spec.columns import resolve_columns
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.validation import text
from shardmill.validation.lists import Items, flatten_levels

_importing = threading.Lock()


def _own_traceback(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    frames = [frame for frame in frames if not frame.filename.startswith("<frozen")]
    return "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)]).rstrip()


@functools.lru_cache(8)
def _run_file(path: str, source: bytes) -> Any:
    """Not by its name, which another config's module may share. Its neighbours can be imported."""
    spec = importlib.util.spec_from_file_location(f"shardmill_transform_{abs(hash((path, source)))}", path)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if os.path.dirname(path) not in sys.path:
        sys.path.append(os.path.dirname(path))
    exec(compile(source, path, "exec"), module.__dict__)
    return module


def load_transform(config: Config) -> Callable[[pa.RecordBatch], Any]:
    """From a file beside the config, or else from an installed module."""
    name, _, function = str(config.transform).partition(":")
    path = config.locate(name.replace(".", os.sep) + ".py")
    try:
        with _importing:
            if os.path.isfile(path):
                with open(path, "rb") as file:
                    module = _run_file(path, file.read())
            else:
                module = importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and name.startswith(str(error.name)):
            raise ConfigError(
                f"`transform` names the module {name!r}, but there is no {messages.path(path)}."
            ) from None
        raise ConfigError(f"The module of `transform` cannot be imported:\n{_own_traceback(error)}") from error
    if not callable(getattr(module, function, None)):
        defined = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise ConfigError(f"The module {name!r} has no function {function!r}. {messages.suggest(function, defined)}")
    return getattr(module, function)


def _as_strings(column: pa.Array) -> tuple[pa.Array, Any]:
    """Text as strings, with null for an empty cell, and which rows are not UTF-8."""
    values, levels = flatten_levels(column)
    if not text.is_text(values.type):
        return column, False
    bad, strings = text.is_not_utf8(values), text.as_string(values)
    if not levels:
        return arrow.with_nulls(strings, text.is_empty(values)), bad
    for splits in reversed(levels):
        strings, bad = arrow.list_array(strings, splits), Items(values, splits, []).any_in_row(bad)
    return arrow.with_nulls(strings, arrow.flags(column.is_null())), bad


def _read_everything(format: Format[Any, Any], chunk: Chunk[Any], features: Features) -> Rows:
    names = list(dict.fromkeys([*format.columns(chunk.detail), *format.discover(chunk)]))
    direct: dict[str, list[str]] = {}
    for name, feature in features.items():
        with contextlib.suppress(ConfigError):  # The function may be what adds its column.
            direct |= resolve_columns({name: feature}, names, "")
    wanted = Wanted.of(direct, features)
    wanted.update({name: None for name in names if name not in wanted})
    wanted.as_written = True
    rows = format.parse(chunk, wanted)
    rows.columns = {name: rows.columns[name] for name in (*names, *wanted)}
    if not format.gives_text:
        return rows
    bad, columns = np.zeros(len(rows.positions), np.bool_), {}
    for name, column in rows.columns.items():
        columns[name], invalid = _as_strings(column)
        bad |= invalid
    unreadable = rows.unreadable + [Unreadable(row, "is not valid UTF-8") for row in rows.positions[bad].tolist()]
    columns = {name: column.filter(~bad) for name, column in columns.items()} if bad.any() else columns
    return dataclasses.replace(rows, columns=columns, positions=rows.positions[~bad], unreadable=unreadable)


def parse_and_transform(
    format: Format[Any, Any], chunk: Chunk[Any], features: Features, config: Config
) -> tuple[Rows, dict[str, list[pa.Array]]]:
    rows = _read_everything(format, chunk, config.features)
    if not len(rows.positions):
        return rows, {}
    first, last = rows.positions[[0, -1]].tolist()
    place = messages.path(rows.path(first))
    place += (
        f", lines {rows.lines[first]} to {rows.lines[last]}"
        if rows.lines[first]
        else f" to {messages.path(rows.path(last))}"
    )
    function = load_transform(config)
    try:
        result = function(pa.record_batch(rows.columns))
    except Exception as error:
        raise DataError(f"The transform {config.transform} failed on {place}:\n{_own_traceback(error)}") from error
    if not isinstance(result, pa.RecordBatch | pa.Table):
        raise DataError(
            f"The transform {config.transform} returned {type(result).__name__}. Return an Arrow RecordBatch."
        )
    if result.num_rows != len(rows.positions):
        raise DataError(
            f"The transform {config.transform} made {result.num_rows:,} rows of {len(rows.positions):,} in {place}.\n"
            "It must return the same rows, in the same order."
        )
    table = pa.table(result)
    known = {nesting.name_of(path): path for path in nesting.leaf_paths(table.schema)}
    resolved = resolve_columns(features, list(known), f"The result of {config.transform}")

    def column(name: str) -> pa.Array:
        field, *steps = nesting.find_path(name, known)
        return nesting.select(
            table.column(table.schema.get_all_field_indices(field)[-1]).combine_chunks(), tuple(steps)
        )

    return rows, {name: list(map(column, columns)) for name, columns in resolved.items()}
