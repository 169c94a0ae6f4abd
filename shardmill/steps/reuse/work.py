"""The work on one Block, in a form that is still right on a later night, when other rows may come before it.

Its pack holds the bytes that the step stashed, then the Work as JSON, and then the size of that JSON.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from shardmill import storage
from shardmill.codec.data import Buffer
from shardmill.spec.config import Config
from shardmill.statistics.totals import SplitTotals
from shardmill.steps.cache import Pack
from shardmill.steps.counts import RowReport
from shardmill.steps.encode.encoder import EncoderOutput
from shardmill.steps.encode.validator import BlockReport
from shardmill.steps.reuse.plain import restorer, to_data
from shardmill.steps.rows.held import HeldRows
from shardmill.steps.shuffle.runs import Run
from shardmill.steps.stash import InFile, Stash, Stashed
from shardmill.versions.draft import Draft

Item = EncoderOutput | BlockReport
_SIZE_BYTES = 16


@dataclass(frozen=True)
class PackStash(Stash):
    """Stashes bytes in a pack. They can be read once it is closed."""

    pack: Pack = field(kw_only=True)

    def put(self, *buffers: Buffer) -> list[Stashed]:
        return [self.pack.append(buffer) for buffer in buffers]

    def put_file(self, parts: Sequence[Buffer]) -> Stashed:
        return self.pack.append(b"".join(parts))


def _restashed(file: Stashed, stash: Stash, stays: bool = False) -> Stashed:
    """Takes bytes out of a pack, on a cluster, where other workers cannot read it."""
    if stash.folder:
        return file
    return stash.put_file([file.view()]) if stays else stash.put(file.view())[0]


def _moved_run(run: Run, distance: int, config: Config, stash: Stash) -> Run:
    entries = _restashed(run.entries, stash)
    if distance and not config.shuffle:  # Its shuffle keys are row numbers.
        moved = run.read_entries().copy()
        moved["key"] = moved["key"].astype(np.int64) + distance
        [entries] = stash.put(moved.view(np.uint8))
    rows = _restashed(run.rows, stash)
    return dataclasses.replace(run, first_row=run.first_row + distance, entries=entries, rows=rows)


@dataclass(frozen=True)
class Work:
    settings: str
    """A digest of all that it depends on, apart from the Block."""
    runs: list[Run]
    held: list[HeldRows]
    totals: list[SplitTotals]
    row_reports: list[RowReport]
    report: BlockReport
    rejects: bytes
    """Its lines of rejects.jsonl. They and `referred` are here since scratch files end with their build."""
    referred: bytes

    @classmethod
    def of(cls, items: list[Item], report: BlockReport, settings: str) -> Work:
        """Sorts out what a step has yielded."""
        runs, held, totals, reports = (
            [i for i in items if isinstance(i, kind)] for kind in (Run, HeldRows, dict, RowReport)
        )
        rejects, referred = (storage.read(path) if path else b"" for path in (report.rejects.path, report.referred))
        return cls(settings, runs, held, totals, reports, report, rejects, referred)  # type: ignore[arg-type]

    def write(self, pack: Pack) -> None:
        size = pack.append(json.dumps(to_data(self)).encode()).size
        pack.append(size.to_bytes(_SIZE_BYTES, "little"))

    @classmethod
    def read(cls, whole: InFile) -> Work:
        """Reads a pack that `write` has ended."""
        end = whole.size - _SIZE_BYTES
        size = int.from_bytes(whole.part(end, whole.size).read(), "little")
        start = end - size - -size % _SIZE_BYTES
        work: Work = restorer(cast(Hashable, cls))(json.loads(whole.part(start, start + size).read()), whole)
        return work

    def outputs(self, first_row: int, config: Config, stash: Stash) -> Iterator[EncoderOutput]:
        """Yields the outputs as they are for a Block that now starts at this row."""
        distance = first_row - self.report.first_row
        yield from (_moved_run(run, distance, config, stash) for run in self.runs)
        for held in self.held:
            files = tuple(_restashed(file, stash, stays=True) for file in held.files)
            yield dataclasses.replace(held, first_row=held.first_row + distance, files=files)
        yield from self.totals
        yield from self.row_reports

    def reused_report(self, first_row: int, draft: Draft) -> BlockReport:
        rejects, referred = (draft.save_part(lines) if lines else None for lines in (self.rejects, self.referred))
        saved = self.report.rejects._replace(path=rejects)
        return dataclasses.replace(self.report, first_row=first_row, rejects=saved, referred=referred, afresh=None)
