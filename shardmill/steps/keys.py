"""Checks that `key` is unique across all splits.

Each row's key and place make a small record of their own. Those go through the same shuffle as
the dataset's records, which brings equal keys together.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill import codec, messages
from shardmill.codec import arrow, reference
from shardmill.codec.data import Column, Flags, Hashes, Integers, Kind, Spans
from shardmill.errors import DataError
from shardmill.sources.base import Rows
from shardmill.steps import placement
from shardmill.steps.job import Job
from shardmill.steps.layout import KEYS, Layout
from shardmill.steps.rejects import describe_place
from shardmill.steps.runs import Run, make_runs
from shardmill.steps.shuffle import Group, read_ranges
from shardmill.validation.table import Validated


class Occurrence(NamedTuple):
    row: int
    source: str
    line: int
    values: list[list[object]]
    """Of each key feature."""


class Repeat(NamedTuple):
    second: Occurrence
    """It comes first here, so that the earliest repeat is the least."""
    first: Occurrence


def _equals_earlier(ordered: Hashes, distance: int) -> Flags:
    equal = np.zeros(len(ordered), np.bool_)
    equal[distance:] = ordered[distance:] == ordered[:-distance]
    return equal


def key_runs(part: Validated, rows: Rows, positions: Integers, row_numbers: Integers, job: Job) -> Iterator[Run]:
    hashes = placement.hash_features(part, job.config.key, 0)
    kept = np.flatnonzero(part.findings.accepted)
    kept = kept[np.argsort(hashes[kept], kind="stable")]
    kept = kept[~_equals_earlier(hashes[kept], 2)]  # Two of a kind prove it, and no range overfills.
    if rows.lines.any():
        sources = pa.repeat(job.source_name(rows.path(0)), len(positions))
    else:
        sources = pa.array([job.source_name(rows.path(row)) for row in positions])
    columns = [arrow.to_column(str(index), part.identity(name)) for index, name in enumerate(job.config.key)]
    columns += [
        Column(b"row", Kind.INT64, row_numbers),
        Column(b"line", Kind.INT64, rows.lines[positions]),
        arrow.to_column("source", sources),
    ]
    yield from make_runs(columns, hashes, {KEYS: kept}, int(row_numbers[0]), job.stash)


def _occurrence(record: Spans, index: int, key: Sequence[str]) -> Occurrence:
    entries = reference.entries(record.select(slice(index, index + 1)).tolist()[0])
    found = {name.decode(): reference.feature_values(value)[1] for name, value in entries.items()}
    values = [found[str(position)] for position in range(len(key))]
    return Occurrence(found["row"][0], found["source"][0].decode(), found["line"][0], values)


def _first_repeat(hashes: Hashes, frames: Spans, key: Sequence[str]) -> Repeat | None:
    if not _equals_earlier(np.sort(hashes), 1).any():
        return None
    records = frames.payloads()
    row_numbers = codec.parse(records, {"row": Kind.INT64})["row"].values
    order = np.lexsort([row_numbers, hashes])
    suspects = np.flatnonzero(_equals_earlier(hashes[order], 1))
    for suspect in suspects[np.argsort(row_numbers[order[suspects]])]:
        second = _occurrence(records, order[suspect], key)
        for index in order[np.searchsorted(hashes[order], hashes[order[suspect]]) : suspect]:
            first = _occurrence(records, index, key)
            if repr(first.values) == repr(second.values):  # Not a mere collision. By repr, NaN equals NaN.
                return Repeat(second, first)
    return None


def find_repeats(group: Group, layout: Layout, job: Job) -> Iterator[Repeat]:
    for hashes, frames in read_ranges(group, layout, job):
        job.monitor.advance("Checking keys", len(hashes))
        if repeat := _first_repeat(hashes, frames, job.config.key):
            yield repeat


def require_unique(repeats: Sequence[Repeat], job: Job) -> None:
    if not repeats:
        return
    second, first = min(repeats)
    described = ", ".join(
        f"{messages.printable(name)} = {messages.listing(values)}"
        if job.config.features[name].type not in ("image", "mask", "raw") and not job.config.features[name].template
        else f"the same {messages.printable(name)}"
        for name, values in zip(job.config.key, first.values, strict=True)
    )
    places = "\n".join(f"  {describe_place(item.source, item.line, job)}" for item in (first, second))
    raise DataError(
        f"`key` must be unique, but these rows both have {described}:\n{places}\n"
        "Remove one of them, or add a feature to `key` that tells them apart."
    )
