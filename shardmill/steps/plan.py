"""Scans the sources, cuts them into chunks, and numbers their rows."""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shardmill import storage
from shardmill.errors import DataError
from shardmill.sources import format_of
from shardmill.sources.base import Chunk, ChunkSize, File, Scanned
from shardmill.sources.files import changed_error
from shardmill.sources.listing import check_days
from shardmill.steps import listing
from shardmill.steps.custom import load_transform, require_fresh
from shardmill.steps.job import Reading
from shardmill.steps.stash import Stashed
from shardmill.storage.globbing import Listings
from shardmill.versions.inputs import InputFile, to_lines
from shardmill.versions.manifest import SourceEntry


@dataclass(frozen=True)
class Input:
    """Files that one worker scans: one table, or a group of images."""

    number: int
    """In source order."""
    source: int
    files: Sequence[File]
    warnings: Sequence[str] = ()
    empty_days: Collection[str] = ()
    """Like the warnings, they are the source's, and its first input carries them."""


@dataclass(frozen=True)
class Task:
    """A chunk, and its place among the others."""

    input: int
    source: int
    rows_before: int
    """In its input."""
    chunk: Chunk[Any]
    content: Stashed | None
    place: str

    def load(self) -> Chunk[Any]:
        return dataclasses.replace(self.chunk, content=self.content.read() if self.content else None)


@dataclass(frozen=True)
class Survey:
    """What the scan of one input found."""

    input: int
    source: int
    path: str
    entry: SourceEntry
    detected: tuple[str, ...]
    warnings: Sequence[str]
    files: bytes
    """Its lines of inputs.jsonl."""
    days: set[str]
    """The patterns of a window that matched it."""
    empty_days: Collection[str]


@dataclass(frozen=True)
class Plan:
    first_rows: list[int]
    """Of each input."""
    rows: int
    finished: float


def _chunk_size(job: Reading) -> ChunkSize:
    has_images = any(feature.reads_files for feature in job.config.features.values())
    return ChunkSize(job.tuning.chunk_bytes, job.tuning.image_chunk_rows if has_images else job.tuning.chunk_rows)


def find_branches(_: None, job: Reading) -> Iterator[tuple[int, listing.Branch]]:
    yield from enumerate(listing.find_branches(job.config))


def list_branch(numbered: tuple[int, listing.Branch], job: Reading) -> Listings:
    return listing.list_branch(numbered[1], job.config)


def list_inputs(listings: Sequence[Listings] | None, job: Reading) -> Iterator[Input]:
    if job.config.transform:
        require_fresh(job)
        load_transform(job)  # A wrong name is reported before any work.
    numbers, total = itertools.count(), 0
    for index, (files, warnings, empty_days) in enumerate(listing.list_sources(job.config, listings or ())):
        total += sum(file.size for file in files)
        job.monitor.expect("Scanning", total)
        for group in format_of(job.config, index).group(files, _chunk_size(job)):
            yield Input(next(numbers), index, group, warnings, empty_days)
            warnings, empty_days = [], set()


def _survey(input: Input, scanned: Scanned, rows: int, job: Reading) -> Survey:
    digests, first = scanned.digests or {scanned.path: scanned.checksum}, input.files[0]
    # A bucket's file is read in parts, and may be replaced between them. Those on a disk are looked at later.
    if first.path == scanned.path and storage.is_url(first.path) and storage.entry_of(first.path).stamp != first.stamp:
        raise changed_error(first.path)
    own = {file.path: file for file in input.files}
    records = []
    for path, digest in digests.items():
        file, source = own.get(path) or storage.entry_of(path), input.source if path in own else None
        name = storage.relative(path, job.config.folder)
        records.append(InputFile(name, source, file.size, f"{digest:032x}", file.stamp))
    entry = SourceEntry(
        path=job.source_name(scanned.path),
        format=job.config.sources[input.source].format,
        files=len(input.files),
        bytes=sum(file.size for file in input.files),
        rows=rows,
        xxh3_128=f"{scanned.checksum % 2**128:032x}",
    )
    return Survey(
        input=input.number,
        source=input.source,
        path=scanned.path,
        entry=entry,
        detected=scanned.detected,
        warnings=input.warnings,
        files=to_lines(records),
        days={day for file in input.files for day in file.days},
        empty_days=input.empty_days,
    )


def scan_input(input: Input, job: Reading) -> Iterator[Task | Survey]:
    format = format_of(job.config, input.source, job.has_user_step)
    place = format.describe(input.files)
    rows, unreported = 0, sum(file.size for file in input.files)
    for item in format.scan(input.files, _chunk_size(job)):
        if isinstance(item, Scanned):
            job.monitor.advance("Scanning", unreported)
            yield _survey(input, item, rows, job)
            continue
        if not rows:  # A wrong name is reported now, and not after the whole scan.
            format.resolve(format.features, format.columns(item.detail), place)
        content = None if item.content is None else job.stash.put(item.content)[0]
        yield Task(input.number, input.source, rows, dataclasses.replace(item, content=None), content, place)
        rows += item.rows
        step = min(unreported, item.bytes)
        job.monitor.advance("Scanning", step)
        unreported -= step


def in_order(surveys: Sequence[Survey]) -> list[Survey]:
    return sorted(surveys, key=lambda survey: survey.input)


def source_entries(surveys: Sequence[Survey]) -> list[SourceEntry]:
    """The inputs of one folder of images make one entry."""
    parts: dict[tuple[int, str], list[SourceEntry]] = {}
    for survey in in_order(surveys):
        parts.setdefault((survey.source, survey.path), []).append(survey.entry)
    return [
        entries[0].model_copy(
            update={key: sum(getattr(entry, key) for entry in entries) for key in ("files", "bytes", "rows")}
            | {"xxh3_128": f"{sum(int(entry.xxh3_128, 16) for entry in entries) % 2**128:032x}"}
        )
        for entries in parts.values()
    ]


def detected_in(surveys: Sequence[Survey]) -> list[str]:
    paths: dict[tuple[str, ...], list[str]] = {}
    for survey in in_order(surveys):
        paths.setdefault(survey.detected, []).append(survey.path)
    return [f"{listing.describe_paths(alike)}: {', '.join(found)}." for found, alike in paths.items() if found]


def warnings_of(surveys: Sequence[Survey]) -> list[str]:
    warnings = [warning for survey in in_order(surveys) for warning in survey.warnings]
    empty = [survey.path for survey in in_order(surveys) if not survey.entry.rows]
    return warnings + [f"There are no rows in {listing.describe_paths(empty)}." for _ in empty[:1]]


def make_plan(surveys: Sequence[Survey], job: Reading) -> Plan:
    surveys = in_order(surveys)
    for index, group in itertools.groupby(surveys, lambda survey: survey.source):
        of_source = list(group)
        has_rows = {day for survey in of_source if survey.entry.rows for day in survey.days}
        empty_days = {day for survey in of_source for day in (*survey.days, *survey.empty_days)} - has_rows
        check_days(job.config.sources[index], empty_days, job.config.date)
        if not any(survey.entry.rows for survey in of_source):
            empty = listing.describe_paths([survey.path for survey in of_source])
            raise DataError(f"There are no rows in {empty}.\nExport the data again, or correct `paths`.")
    *first_rows, rows = itertools.accumulate((survey.entry.rows for survey in surveys), initial=0)
    job.monitor.expect("Finding classes", rows)
    job.monitor.expect("Encoding", rows)
    return Plan(first_rows, rows, time.time())
