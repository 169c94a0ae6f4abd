"""Parses and validates a block, and reports what became of its rows."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill import storage
from shardmill.codec.data import Integers
from shardmill.sources import SPLIT_FROM, split_column
from shardmill.sources.base import Rows
from shardmill.sources.files import ReferredFiles
from shardmill.spec.base import rejects_allowed
from shardmill.spec.choosing.dependencies import defers_splits
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.steps.counts import RowCounts
from shardmill.steps.monitor import Monitor, Phase
from shardmill.steps.places import source_name
from shardmill.steps.read.blocks import Block, position_of
from shardmill.steps.read.elements import Element, RowParser
from shardmill.steps.rejects import Reject, SavedRejects, rejects_in, save_rejects
from shardmill.steps.rows.splits import DEFERRED, TRAIN, Assignment, NamedSplits, assign_splits
from shardmill.steps.rows.valid import ValidRows
from shardmill.steps.rows.where import apply_where, dropped_before_files
from shardmill.steps.rules.exclusion import HELD_OUT
from shardmill.steps.usercode.watching import Digests
from shardmill.validation.alike import FEW_ROWS, AlikeFeatures
from shardmill.validation.files.fences import whole_path_fence
from shardmill.validation.files.loading import FileAccess, Memo
from shardmill.validation.files.names import notice_file_names
from shardmill.validation.findings import Notice
from shardmill.validation.frames import prepare_for_frames
from shardmill.validation.handlers import finish_features
from shardmill.validation.handlers.base import Resources
from shardmill.validation.table import Cells, validate, with_paths
from shardmill.validation.tokens.tokenizer import Tokenizers
from shardmill.versions.draft import Draft
from shardmill.versions.inputs import InputFile, to_lines
from shardmill.versions.stored_config import Reading


class ValidatedPart(NamedTuple):
    rows: ValidRows
    cells: Cells
    """The cells of the whole block."""


@dataclass(frozen=True)
class BlockReport:
    """What became of a block's rows."""

    first_row: int
    counts: RowCounts
    rejects: SavedRejects
    notices: Counter[Notice]
    """Those about its source. The notices about values are made when the rows that are kept are encoded."""
    referred: str | None
    """A scratch file, with the lines of inputs.jsonl for the files that its rows name."""
    imported: Digests
    """The modules that the `transform` has imported from elsewhere."""
    reading: Reading
    unseen: frozenset[tuple[str, str]]
    """Each feature with a column that none of its rows has, and that column."""
    matches: Counter[tuple[str, bool]]
    """The rows that `where` kept, by a look-up and whether they found a match in it."""
    unmet: Counter[str]
    """The rows that `where` dropped, by the name of their condition."""
    source_name: str | None
    afresh: str | None = None
    """Why no earlier build's work served for its rows, or None if it did."""
    reused: int = 0
    """The number of files whose conversions came from the cache."""
    cached: bytes = b""
    """Its part of the next cache's index."""


def _source_names(rows: Rows, positions: Integers, folder: str) -> pa.Array:
    """Names each row's file. A table's rows, which are many, mostly have the same one."""
    if rows.lines.all() and rows.path(0) == rows.path(len(rows.lines) - 1):
        return pa.DictionaryArray.from_arrays(np.zeros(len(positions), np.int8), [source_name(rows.path(0), folder)])
    name_of = functools.cache(lambda path: source_name(path, folder))
    return pa.array(map(name_of, map(rows.path, positions.tolist())), pa.string(), size=len(positions))


def _keeps_sources(config: Config) -> bool:
    """Tells whether a later step may have to say which file a row is from."""
    has_order = config.time or config.qualify or config.group or config.split_last
    return bool(config.key or config.lineage or has_order or (config.dedupe and config.dedupe.near))


@dataclass(frozen=True)
class BlockValidator:
    config: Config
    parser: RowParser
    tokenizers: Tokenizers
    draft: Draft
    monitor: Monitor
    file_bytes: int

    def validate(
        self, element: Element, features: Features, memo: Memo | None
    ) -> Iterator[ValidatedPart | BlockReport]:
        """Yields a block's rows, in several parts if their files are large, and then its report."""
        if isinstance(element, Block) and self._is_sure_to_fail(element):
            return
        config = self.config
        parsed = self.parser.parse(element, features | split_column(config))
        rows, files = parsed.rows, ReferredFiles(parsed.rows.known_files, self.config.limits)
        files.seen += rows.seen_files
        cells = with_paths(parsed.cells, features | split_column(config))
        fence = whole_path_fence(config, rows.folder if parsed.is_from_file else None)
        access = FileAccess(files, rows.folder, config.folder, self.file_bytes, config.limits, memo, fence)

        rejects = [
            Reject(row, None, reason, reason.detail.encode(errors="replace") or None) for row, reason in rows.unreadable
        ]
        notices = Counter({Notice("", text): count for text, count in rows.notices if count})
        dropped, unmet, matches = Counter[str](), Counter[str](), Counter[tuple[str, bool]]()
        named = NamedSplits(parsed.split, cells[SPLIT_FROM][0] if SPLIT_FROM in cells else None)
        unneeded = dropped_before_files(cells, len(rows.positions), features, named, config)
        alike = AlikeFeatures(features) if len(rows.positions) <= FEW_ROWS else None
        for part in validate(cells, len(rows.positions), features, access, config.date, unneeded, alike):
            if parsed.is_from_file:
                notice_file_names(part, rows.folder, fence)
            if config.time:
                prepare_for_frames(part, config.time, features, config.date)
            is_deferred = defers_splits(config) and not named.of_source
            assignment = Assignment.to(DEFERRED, part.size) if is_deferred else assign_splits(part, named, config)
            unmet += apply_where(part, assignment, config)
            if config.exclude and parsed.split not in (None, TRAIN, config.fit_on):
                part.converted[HELD_OUT] = pa.repeat(True, part.size)
            unwanted = int(np.count_nonzero(part.findings.dropped))
            for name, flags in parsed.matched.items():
                own = flags[part.start : part.start + part.size][~part.findings.dropped]
                matches.update({(name, True): int(own.sum()), (name, False): int((~own).sum())})
            finish_features(part, Resources(self.tokenizers, config.date))
            dropped += Counter(where=unwanted, too_long=int(np.count_nonzero(part.findings.dropped)) - unwanted)
            positions = rows.positions[part.start : part.start + part.size]
            rejects += rejects_in(part, cells, positions)
            numbers = parsed.first_row + positions
            sources = _source_names(rows, positions, config.folder) if _keeps_sources(config) else None
            splits = assignment.splits(part.findings.accepted)
            yield ValidatedPart(
                ValidRows(part, splits, int(numbers[0]), numbers, rows.lines[positions], sources), cells
            )
            self.monitor.advance(Phase.ENCODE, part.size)
        self.monitor.advance(Phase.ENCODE, len(rows.unreadable))
        self.monitor.count_rejects(parsed.first_row, len(rejects))

        name_of = functools.cache(lambda path: source_name(path, config.folder))
        yield BlockReport(
            first_row=parsed.first_row,
            counts=RowCounts(len(rows.lines), len(rejects), dropped),
            rejects=save_rejects(
                rejects, lambda row: (name_of(rows.path(row)), rows.lines[row], rows.text(row)), self.draft
            ),
            notices=notices,
            referred=self._save_referred(files),
            imported=self.parser.transform.imported_files() if self.parser.transform else {},
            reading=parsed.reading,
            unseen=parsed.unseen,
            matches=matches,
            unmet=unmet,
            source_name=parsed.source_name,
        )

    def _is_sure_to_fail(self, block: Block) -> bool:
        """Tells whether the rejects of earlier rows alone will fail the build, so that a block need not be read."""
        first_row, total_rows = position_of(block)
        return self.monitor.rejects_before(first_row) > rejects_allowed(self.config.max_rejects, total_rows)

    def _save_referred(self, files: ReferredFiles) -> str | None:
        records = []
        for path, entry, digest in files.seen:
            name = storage.relative(path, self.config.folder)
            records.append(InputFile(name, None, entry.size, digest.hex(), entry.stamp) if entry else InputFile(name))
        return self.draft.save_part(to_lines(records)) if records else None
