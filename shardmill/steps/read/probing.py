"""Tries the `transform` on a few rows, to size its batches and to see that they do not matter to its results."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.codec import arrow
from shardmill.errors import ConfigError
from shardmill.sources import to_read
from shardmill.sources.base import ChunkSize
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.steps.monitor import Monitor
from shardmill.steps.read.blocks import Block, apply_transform, make_block
from shardmill.steps.read.columns import cells_in
from shardmill.steps.read.lookups import Lookups
from shardmill.steps.read.plan import Plan
from shardmill.steps.read.scanning import PlacedChunk, list_inputs, scan_inputs
from shardmill.steps.stash import Stash
from shardmill.steps.usercode.transform import UserTransform
from shardmill.validation.lists import flatten_levels

_ROWS = 32
_RESULT_CHUNKS = 4
"""How many times a chunk's bytes its result may take."""
_CHUNKS, _LEAST_ROWS = 32, 4096
"""It aims for so many chunks, to keep every worker busy, unless they would have fewer rows than this."""


_CHECK_ROWS, _CHECK_SECONDS = 2048, 0.02
"""The limits on the batch that is compared with its halves."""


class Probe(NamedTuple):
    size: ChunkSize
    seconds: float
    """About how long the `transform` will compute for in all."""


def _agree(one: pa.Array, other: pa.Array) -> bool:
    """Compares columns. Floats may differ a little, as a model's do with the size of its batch."""
    (values, levels), (others, other_levels) = flatten_levels(one), flatten_levels(other.cast(one.type))
    if not all(map(np.array_equal, levels, other_levels)):
        return False
    if not pa.types.is_floating(values.type):
        return bool(values.equals(others))
    first, second = (item.cast(pa.float64()).to_numpy(zero_copy_only=False) for item in (values, others))
    return np.allclose(first, second, rtol=1e-3, atol=1e-3, equal_nan=True)


def _varying_feature(
    function: Callable[[pa.RecordBatch], Any], batch: pa.RecordBatch, features: Features
) -> str | None:
    """Finds a feature whose cells differ between a batch and its second half, though the function is not random."""
    half = len(batch) // 2
    whole, again, alone = (
        cells_in(arrow.as_batch(function(rows)), features, "") for rows in (batch, batch, batch[half:])
    )
    for name, columns in whole.items():
        if all(map(_agree, columns, again[name])) and not all(
            map(_agree, (item[half:] for item in columns), alone[name])
        ):
            return name
    return None


class _Trial(NamedTuple):
    block: Block
    total_rows: int
    """About how many the sources have."""


def _first_rows(config: Config, size: ChunkSize) -> _Trial:
    monitor = Monitor("")
    groups = list(list_inputs((), {}, config, False, size, monitor))
    chunk = next(
        item for item in scan_inputs(groups[0], config, False, size, Stash(), monitor) if isinstance(item, PlacedChunk)
    )
    block = make_block(chunk, Plan([0] * (chunk.input + 1), size.rows, 0), config, has_user_step=False)
    total_bytes = sum(file.size for group in groups for item in group.inputs for file in item.files)
    return _Trial(block, len(block.batch) * total_bytes // chunk.chunk.bytes)


def probe_transform(config: Config, transform: UserTransform, lookups: Lookups, size: ChunkSize) -> Probe:
    """Limits a chunk's rows by the bytes that they become, since a short row may turn into megabytes.

    Raises ConfigError if a row's result depends on the others in its batch. Any other fault is left for the build.
    """
    probe, varying = Probe(size, 0), None
    with contextlib.suppress(Exception):
        block, total_rows = _first_rows(config, size._replace(rows=_ROWS))
        rows, timings = len(block.batch), []
        for _ in range(2):  # The first call may load what the later ones use.
            started = time.thread_time()
            result = apply_transform(block, transform, lookups, "100%").batch
            timings.append((time.thread_time() - started) / rows)
        most = min(size.rows_of(result.nbytes // rows // _RESULT_CHUNKS), max(total_rows // _CHUNKS, _LEAST_ROWS))
        probe = Probe(size._replace(rows=most), timings[1] * total_rows)
        if (more := min(int(_CHECK_SECONDS / max(timings[1], 1e-9)), most, _CHECK_ROWS)) > rows == _ROWS:
            block = _first_rows(config, size._replace(rows=more)).block
        varying = _varying_feature(
            transform.load(), lookups.joined_to(block.batch, ""), to_read(config.features, config)
        )
    if varying:
        raise ConfigError(
            f"The transform {transform.name} gives {messages.quote(varying)} other values when the same rows come in "
            "other batches, so the records would depend on how the sources are divided.\nHave it look at one row at a "
            "time. To use other rows, give a feature `past` or `future`, or use `group`, `min_rows` or `scale`."
        )
    return probe
