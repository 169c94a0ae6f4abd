"""Validates and encodes one block."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill import storage
from shardmill.codec import arrow
from shardmill.codec.data import Column, Integers
from shardmill.sources import SPLIT_FROM, split_column
from shardmill.sources.files import ReferredFiles
from shardmill.spec.features import Features
from shardmill.statistics import totals
from shardmill.steps import blocks, keys, placement
from shardmill.steps.elements import open_element
from shardmill.steps.job import Job
from shardmill.steps.rejects import ChunkRejects, Reject, cell_text, save_rejects
from shardmill.steps.reuse import ImageCache
from shardmill.steps.runs import Run, make_runs
from shardmill.validation.files import FileAccess
from shardmill.validation.findings import Notice
from shardmill.validation.table import Validated, validate, with_paths
from shardmill.versions.inputs import InputFile, to_lines


@dataclass(frozen=True)
class Report:
    """What became of a block's rows, apart from its runs and totals."""

    first_row: int
    rows: int
    rejects: ChunkRejects
    notices: Counter[Notice]
    referred: str | None
    """A scratch file, with the lines of inputs.jsonl for the files that its rows name."""
    reused: int
    cached: bytes


def _totals(part: Validated, columns: dict[str, Column], splits: dict[str, Integers]) -> totals.SplitTotals:
    found, size = {}, len(part.findings.accepted)
    for split, rows in splits.items():
        for name, feature in part.features.items():
            found[split, name] = totals.of_column(columns[name], size, rows, feature)
        for name, defaulted in part.findings.defaulted.items():
            count = np.count_nonzero(defaulted if len(rows) == size else defaulted[rows])
            found[split, name] = found[split, name]._replace(defaulted=int(count))
    return found


def _save_referred(files: ReferredFiles, job: Job) -> str | None:
    name = functools.partial(storage.relative, start=job.config.folder)
    records = [
        InputFile(name(path), None, entry.size, digest.hex(), entry.stamp) if entry else InputFile(name(path))
        for path, entry, digest in files.seen
    ]
    return job.draft.save_part(to_lines(records)) if records else None


def encode_block(element: Any, features: Features | None, job: Job) -> Iterator[Run | Report | totals.SplitTotals]:
    """`features` replaces the config's, where something about them had to be inferred."""
    config, features = job.config, features or job.config.features
    if isinstance(element, blocks.Block) and blocks.is_moot(element, job):
        return
    opened = open_element(element, features | split_column(config), job)
    rows, named_splits = opened.rows, opened.cells.pop(SPLIT_FROM, None)
    paths, files = with_paths(opened.cells, features), ReferredFiles(rows.known_files)
    cache = ImageCache(features, job)
    memo = cache if config.reuse else None
    access = FileAccess(files, rows.folder, config.folder, job.tuning.block_bytes, config.limits, memo)
    rejects = [Reject(row, None, reason, None) for row, reason in rows.unreadable]
    notices = +Counter({Notice("", text): count for text, count in rows.notices})
    measured = []
    for part in validate(paths, len(rows.positions), features, access):
        cache.flush()
        positions = rows.positions[part.start : part.start + len(part.findings.accepted)]
        if named_splits:
            splits = placement.rows_by_name(part, named_splits[0].slice(part.start, len(positions)))
        else:
            splits = placement.rows_by_split(part, opened.split, config)
        for index, name, reason in part.findings.rejects():
            columns = named_splits if named_splits and name == SPLIT_FROM else paths.get(name, ())
            value = cell_text(columns[0], part.start + index) if len(columns) == 1 else None
            rejects.append(Reject(int(positions[index]), name, reason, value))
        notices += part.findings.notices()

        row_numbers = opened.first_row + positions
        stored = {name: arrow.to_column(name, array) for name, array in part.stored.items()}
        measured.append(_totals(part, stored, splits))
        order = placement.shuffle_keys(part, row_numbers, config)
        yield from make_runs(list(stored.values()), order, splits, int(row_numbers[0]), job.stash)
        if config.key:
            yield from keys.key_runs(part, rows, positions, row_numbers, job)
        job.monitor.advance("Encoding", len(positions))
    job.monitor.advance("Encoding", len(rows.unreadable))
    job.monitor.count_rejects(opened.first_row, len(rejects))
    yield totals.add_up(measured)
    saved, referred = save_rejects(rejects, rows, job), _save_referred(files, job)
    yield Report(opened.first_row, len(rows.lines), saved, notices, referred, cache.hits, cache.places)
