"""Whatever a user's PCollection holds, as rows to write: Blocks, Arrow batches or dicts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.reasons import Reason
from shardmill.sources import split_column
from shardmill.sources.base import Rows, Unreadable, describe_row
from shardmill.spec.features import Features
from shardmill.steps.blocks import Block, Opened, cells_in, open_block
from shardmill.steps.dicts import Alike, Sorter, columns_of
from shardmill.steps.job import Job


class Batcher:
    """Collects dicts, and passes anything else on."""

    def __init__(self, job: Job) -> None:
        has_images = any(feature.reads_files for feature in job.config.features.values())
        self._most_rows = job.tuning.image_chunk_rows if has_images else min(job.tuning.chunk_rows, 1 << 14)
        self._job = job
        self._sorter: Sorter | None = None

    def add(self, element: Any) -> Iterator[Any]:
        if isinstance(element, Mapping):
            self._sorter = self._sorter or Sorter(self._job.config.features | split_column(self._job.config))
            self._sorter.add(element)
            if self._sorter.rows >= self._most_rows or self._sorter.bytes >= self._job.tuning.chunk_bytes:
                yield from self.flush()
        elif isinstance(element, pa.Table):
            yield from element.to_batches()
        elif isinstance(element, Block | pa.RecordBatch):
            yield element
        else:
            raise DataError(f"WriteDataset takes dicts, Arrow batches or Blocks, and not {type(element).__name__}.")

    def flush(self) -> Iterator[Any]:
        sorter, self._sorter = self._sorter, None
        yield from sorter.groups if sorter else ()


def _placeless(columns: dict[str, pa.Array], count: int, unfit: list[tuple[str, str]], job: Job) -> Rows:
    def text(row: int) -> bytes:
        return describe_row(columns, row) if row < count else unfit[row - count][1].encode(errors="replace")

    unreadable = [Unreadable(row, Reason(reason)) for row, (reason, _) in enumerate(unfit, count)]
    lines = np.zeros(count + len(unfit), np.int64)
    return Rows(columns, np.arange(count), lambda _: "", lines, text, job.config.folder, unreadable)


def open_element(element: Block | Alike | pa.RecordBatch, features: Features, job: Job) -> Opened:
    if isinstance(element, Block):
        return open_block(element, features, job)
    if isinstance(element, Alike):
        resolved = columns_of(features)
        columns = element.columns([name for names in resolved.values() for name in names])
        cells = {name: [columns[item] for item in names] for name, names in resolved.items()}
        return Opened(_placeless(columns, len(element.rows), element.unfit, job), cells, 0, None)
    rows = _placeless(dict(zip(element.schema.names, element.columns, strict=True)), len(element), [], job)
    return Opened(rows, cells_in(element, features, "The PCollection") if len(element) else {}, 0, None)
