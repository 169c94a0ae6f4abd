"""Checks of the arguments that users pass to the reader and the queues."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shardmill import machine
from shardmill.errors import ConfigError
from shardmill.reader.threads import AUTOTUNE
from shardmill.shards.finding import find_files

Paths = str | bytes | os.PathLike[str] | Iterable[str | bytes | os.PathLike[str]]

_DEFAULT_DEPTH = 4


def whole_number(name: str, value: Any, least: int) -> int:
    """Checks that the argument `name` is an integer of at least `least`, and returns it as an int."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ConfigError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def are_shares(weights: Any) -> bool:
    """Tells whether `weights` is a mapping to finite numbers of 0 or more, not all 0."""
    return (
        isinstance(weights, Mapping)
        and all(isinstance(share, numbers.Real) and 0 <= float(share) < math.inf for share in weights.values())
        and any(weights.values())
    )


def thread_count(num_parallel_calls: int | None) -> int:
    """Resolves None to one thread, and AUTOTUNE to one for each core."""
    if num_parallel_calls is None:
        return 1
    if num_parallel_calls == AUTOTUNE:
        return machine.cores()
    return whole_number("num_parallel_calls", num_parallel_calls, 1)


def prefetch_depth(buffer_size: int) -> int:
    """Resolves AUTOTUNE to a few elements."""
    return _DEFAULT_DEPTH if buffer_size == AUTOTUNE else whole_number("buffer_size", buffer_size, 1)


def match_files(patterns: Paths, *, tfrecords: bool = False) -> list[str]:
    """Lists the files that some paths, globs or folders name."""
    listed = [patterns] if isinstance(patterns, str | bytes | os.PathLike) else list(patterns)
    if not listed:
        raise ConfigError("The list of files is empty. Check whatever made it.")
    return find_files(map(os.fsdecode, listed), tfrecords=tfrecords)


def dtype_name(dtype: Any) -> str:
    """Names a type that is given as a string, or as Python's, NumPy's or TensorFlow's."""
    if isinstance(dtype, str):
        return dtype
    return getattr(dtype, "name", None) or getattr(dtype, "__name__", str(dtype))
