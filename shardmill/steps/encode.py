"""Parses, validates and encodes one chunk."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardmill.codec import arrow
from shardmill.codec.data import Column, Integers
from shardmill.sources import SPLIT_FROM, split_column
from shardmill.spec.base import rejects_allowed
from shardmill.spec.features import Features
from shardmill.statistics import totals
from shardmill.steps import keys, placement
from shardmill.steps.job import Job
from shardmill.steps.plan import Plan, Task
from shardmill.steps.rejects import ChunkRejects, Reject, cell_text, save_rejects
from shardmill.steps.runs import Run, make_runs
from shardmill.validation.findings import Notice
from shardmill.validation.table import FileAccess, Validated, validate, with_paths


@dataclass(frozen=True)
class Report:
    """What became of a chunk's rows, apart from its runs."""

    first_row: int
    rows: int
    rejects: ChunkRejects
    notices: Counter[Notice]
    totals: totals.SplitTotals


def _totals(part: Validated, columns: dict[str, Column], splits: dict[str, Integers]) -> totals.SplitTotals:
    found, size = {}, len(part.findings.accepted)
    for split, rows in splits.items():
        for name, feature in part.features.items():
            found[split, name] = totals.of_column(columns[name], size, rows, feature)
        for name, defaulted in part.findings.defaulted.items():
            count = np.count_nonzero(defaulted if len(rows) == size else defaulted[rows])
            found[split, name] = found[split, name]._replace(defaulted=int(count))
    return found


def encode_chunk(task: Task, plan: Plan, features: Features, job: Job) -> Iterator[Run | Report]:
    config, first_row = job.config, plan.first_row(task)
    if job.monitor.rejects_before(first_row) > rejects_allowed(config.max_rejects, plan.rows):
        return  # The build will fail on the earlier rows alone.
    rows, cells = task.parse(job, features | split_column(config, task.source))
    named_splits = cells.pop(SPLIT_FROM, None)
    paths = with_paths(cells, features)
    access = FileAccess(rows.folder, config.folder, job.tuning.block_bytes, config.limits)
    rejects = [Reject(row, None, reason, None) for row, reason in rows.unreadable]
    notices = +Counter({Notice("", text): count for text, count in rows.notices.items()})
    measured = []
    for part in validate(paths, len(rows.positions), features, access):
        positions = rows.positions[part.start : part.start + len(part.findings.accepted)]
        if named_splits:
            splits = placement.rows_by_name(part, named_splits[0].slice(part.start, len(positions)))
        else:
            splits = placement.rows_by_split(part, config.sources[task.source].split, config)
        for index, name, reason in part.findings.rejects():
            columns = named_splits if named_splits and name == SPLIT_FROM else paths.get(name, ())
            value = cell_text(columns[0], part.start + index) if len(columns) == 1 else None
            rejects.append(Reject(int(positions[index]), name, reason, value))
        notices += part.findings.notices()

        row_numbers = first_row + positions
        stored = {name: arrow.to_column(name, array) for name, array in part.stored.items()}
        measured.append(_totals(part, stored, splits))
        yield from make_runs(
            list(stored.values()),
            placement.shuffle_keys(part, row_numbers, config),
            splits,
            int(row_numbers[0]),
            job.stash,
        )
        if config.key:
            yield from keys.key_runs(part, rows, positions, row_numbers, job)
        job.monitor.advance("Encoding", len(positions))
    job.monitor.advance("Encoding", len(rows.unreadable))
    job.monitor.count_rejects(first_row, len(rejects))
    yield Report(
        first_row, task.chunk.rows, save_rejects(rejects, rows, first_row, job), notices, totals.add_up(measured)
    )
