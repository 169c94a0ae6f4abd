"""Tries the `transform` on a few rows, to size its batches. It may turn a short row into megabytes, as of audio."""

from __future__ import annotations

import contextlib
import time
from typing import NamedTuple

from shardmill.sources.base import ChunkSize
from shardmill.spec.config import Config
from shardmill.steps.monitor import Monitor
from shardmill.steps.read.blocks import apply_transform, make_block
from shardmill.steps.read.lookups import Lookups
from shardmill.steps.read.plan import Plan
from shardmill.steps.read.scanning import PlacedChunk, list_inputs, scan_inputs
from shardmill.steps.stash import Stash
from shardmill.steps.usercode.transform import UserTransform

_ROWS = 32
_RESULT_CHUNKS = 4
"""How many times a chunk's bytes its result may take."""
_CHUNKS, _LEAST_ROWS = 32, 4096
"""It aims for so many chunks, to keep every worker busy, unless they would have fewer rows than this."""


class Probe(NamedTuple):
    size: ChunkSize
    seconds: float
    """About how long the `transform` will compute for in all."""


def probe_transform(config: Config, transform: UserTransform, lookups: Lookups, size: ChunkSize) -> Probe:
    """Limits a chunk's rows by the bytes that they become. Any fault is left for the build to report."""
    with contextlib.suppress(Exception):
        few, monitor = size._replace(rows=_ROWS), Monitor("")
        groups = list(list_inputs((), {}, config, False, few, monitor))
        scanned = scan_inputs(groups[0], config, False, few, Stash(), monitor)
        chunk = next(item for item in scanned if isinstance(item, PlacedChunk))
        block = make_block(chunk, Plan([0] * (chunk.input + 1), _ROWS, 0), config, has_user_step=False)
        rows, timings = len(block.batch), []
        for _ in range(2):  # The first call may load what the later ones use.
            started = time.thread_time()
            result = apply_transform(block, transform, lookups, "100%").batch
            timings.append((time.thread_time() - started) / rows)
        total_bytes = sum(file.size for group in groups for item in group.inputs for file in item.files)
        total_rows = rows * total_bytes // chunk.chunk.bytes
        most = min(size.rows_of(result.nbytes // rows // _RESULT_CHUNKS), max(total_rows // _CHUNKS, _LEAST_ROWS))
        return Probe(size._replace(rows=most), timings[1] * total_rows)
    return Probe(size, 0)
