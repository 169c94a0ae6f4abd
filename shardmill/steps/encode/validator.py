"""Parses and validates a block, and reports what became of its rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardmill import storage
from shardmill.codec.data import Integers
from shardmill.sources import SPLIT_FROM, split_column
from shardmill.sources.base import Rows
from shardmill.sources.files import ReferredFiles
from shardmill.spec.base import rejects_allowed
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.steps.choose.splits import Splits, split_by_hash, split_by_name
from shardmill.steps.counts import RowCounts
from shardmill.steps.encode.image_cache import ImageCache
from shardmill.steps.encode.rejects import Reject, SavedRejects, cell_text, save_rejects
from shardmill.steps.monitor import Monitor, Phase
from shardmill.steps.read.blocks import Block, ParsedRows, position_of
from shardmill.steps.read.elements import Element, RowParser
from shardmill.steps.usercode.watching import Digests
from shardmill.validation.files import FileAccess
from shardmill.validation.findings import Notice
from shardmill.validation.table import Cells, Validated, validate, with_paths
from shardmill.versions.draft import Draft
from shardmill.versions.inputs import InputFile, to_lines


@dataclass(frozen=True)
class ValidRows:
    """A validated part of a block. Only the rows in `splits` become records."""

    part: Validated
    splits: Splits
    source: Rows
    positions: Integers
    """Which of the source's rows each one is."""
    row_numbers: Integers


@dataclass(frozen=True)
class BlockReport:
    """What became of a block's rows."""

    first_row: int
    counts: RowCounts
    rejects: SavedRejects
    notices: Counter[Notice]
    referred: str | None
    """A scratch file, with the lines of inputs.jsonl for the files that its rows name."""
    reused: int
    """The number of images that came from the cache."""
    cached: bytes
    """Its part of the next cache's index."""
    imported: Digests
    """The modules that the `transform` has imported from elsewhere."""


def _rejects_in(part: Validated, cells: Cells, positions: Integers) -> Iterator[Reject]:
    for index, name, reason in part.findings.rejects():
        columns = cells.get(name, ())
        value = cell_text(columns[0], part.start + index) if len(columns) == 1 else None
        yield Reject(int(positions[index]), name, reason, value)


@dataclass(frozen=True)
class BlockValidator:
    config: Config
    parser: RowParser
    draft: Draft
    monitor: Monitor
    file_bytes: int
    earlier_cache: str | None

    def validate(self, element: Element, features: Features) -> Iterator[ValidRows | BlockReport]:
        """Yields a block's rows, in several parts if their files are large, and then its report."""
        if isinstance(element, Block) and self._is_sure_to_fail(element):
            return
        config = self.config
        parsed = self.parser.parse(element, features | split_column(config))
        rows, files = parsed.rows, ReferredFiles(parsed.rows.known_files)
        cells = with_paths(parsed.cells, features | split_column(config))
        cache = ImageCache(config, self.earlier_cache, self.draft)
        memo = cache if config.reuse else None
        access = FileAccess(files, rows.folder, config.folder, self.file_bytes, config.limits, memo)

        rejects = [
            Reject(row, None, reason, reason.detail.encode(errors="replace") or None) for row, reason in rows.unreadable
        ]
        notices = Counter({Notice("", text): count for text, count in rows.notices if count})
        for part in validate(cells, len(rows.positions), features, access):
            cache.flush()
            positions = rows.positions[part.start : part.start + part.size]
            splits = self._split(part, parsed)
            rejects += _rejects_in(part, cells, positions)
            notices += part.findings.notices()
            yield ValidRows(part, splits, rows, positions, parsed.first_row + positions)
            self.monitor.advance(Phase.ENCODE, part.size)
        self.monitor.advance(Phase.ENCODE, len(rows.unreadable))
        self.monitor.count_rejects(parsed.first_row, len(rejects))

        yield BlockReport(
            first_row=parsed.first_row,
            counts=RowCounts(read=len(rows.lines), rejected=len(rejects)),
            rejects=save_rejects(rejects, rows, self.draft, config.folder),
            notices=notices,
            referred=self._save_referred(files),
            reused=cache.hits,
            cached=cache.places,
            imported=self.parser.transform.imported_files() if self.parser.transform else {},
        )

    def _is_sure_to_fail(self, block: Block) -> bool:
        """Tells whether the rejects of earlier rows alone will fail the build, so that a block need not be read."""
        first_row, total_rows = position_of(block)
        return self.monitor.rejects_before(first_row) > rejects_allowed(self.config.max_rejects, total_rows)

    def _split(self, part: Validated, parsed: ParsedRows) -> Splits:
        if parsed.split:
            return {parsed.split: np.flatnonzero(part.findings.accepted)}
        if self.config.split_from:
            return split_by_name(part, parsed.cells[SPLIT_FROM][0].slice(part.start, part.size))
        return split_by_hash(part, self.config)

    def _save_referred(self, files: ReferredFiles) -> str | None:
        records = []
        for path, entry, digest in files.seen:
            name = storage.relative(path, self.config.folder)
            records.append(InputFile(name, None, entry.size, digest.hex(), entry.stamp) if entry else InputFile(name))
        return self.draft.save_part(to_lines(records)) if records else None
