"""Lists and scans the sources, cuts them into chunks, and numbers their rows."""

from __future__ import annotations

import dataclasses
import itertools
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shardmill import messages
from shardmill.errors import ConfigError, DataError
from shardmill.sources import format_of
from shardmill.sources.base import Chunk, ChunkSize, File, Rows, Scanned, Wanted
from shardmill.sources.listing import list_files
from shardmill.spec.features import Features
from shardmill.steps.custom import load_transform, parse_and_transform
from shardmill.steps.job import Job
from shardmill.steps.stash import Stashed
from shardmill.store.manifest import SourceEntry
from shardmill.validation.table import reads_files


@dataclass(frozen=True)
class Input:
    """Files that one worker scans: one table, or a group of images."""

    number: int
    """In source order."""
    source: int
    files: Sequence[File]
    warnings: Sequence[str] = ()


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

    def parse(self, job: Job, features: Features) -> tuple[Rows, dict[str, list[pa.Array]]]:
        """The rows, and the columns that each of the features reads."""
        format = format_of(job.config, self.source)
        chunk = dataclasses.replace(self.chunk, content=self.content.read() if self.content else None)
        if job.config.transform:
            return parse_and_transform(format, chunk, features, job.config)
        resolved = format.resolve(features, format.columns(self.chunk.detail), self.place)
        rows = format.parse(chunk, Wanted.of(resolved, features))
        return rows, {name: [rows.columns[column] for column in columns] for name, columns in resolved.items()}


@dataclass(frozen=True)
class Survey:
    """What the scan of one input found."""

    input: int
    source: int
    files: int
    bytes: int
    rows: int
    scanned: Scanned
    warnings: Sequence[str]


@dataclass(frozen=True)
class Plan:
    first_rows: list[int]
    """Of each input."""
    rows: int
    sources: list[SourceEntry]
    warnings: list[str]
    detected: list[str]
    finished: float

    def first_row(self, task: Task) -> int:
        return self.first_rows[task.input] + task.rows_before


def _chunk_size(job: Job) -> ChunkSize:
    has_images = any(map(reads_files, job.config.features.values()))
    return ChunkSize(job.tuning.chunk_bytes, job.tuning.image_chunk_rows if has_images else job.tuning.chunk_rows)


def _describe_paths(paths: Sequence[str]) -> str:
    others = f" and {messages.count(len(paths) - 1, 'other')}" if len(paths) > 1 else ""
    return messages.path(paths[0]) + others


def list_inputs(_: None, job: Job) -> Iterator[Input]:
    config = job.config
    if config.transform:
        load_transform(config)  # A wrong name is reported before any work.
    owners: dict[str, int] = {}
    numbers, total = itertools.count(), 0
    for index, source in enumerate(config.sources):
        format = format_of(config, index)
        listing = list_files(format, config.folder, config.output_folder)
        files, repeated = [], []
        for file in listing.files:
            identity = format.identify(file.path)
            is_new, owner = identity not in owners, owners.setdefault(identity, index)
            if config.sources[owner].split != source.split:
                raise ConfigError(
                    f"{messages.path(file.path)} is matched by sources[{owner}] and sources[{index}], for "
                    "different splits.\nNarrow their `paths`, so that each file is in one split."
                )
            if is_new:
                files.append(file)
            else:
                repeated.append(file.path)
        if not files:
            raise ConfigError(f"Every file of sources[{index}] is matched by an earlier source. Remove it.")
        warnings = [
            f"Skipped {_describe_paths(paths)}: {why}."
            for paths, why in (
                (listing.skipped, f"hidden, or not in the {source.format} format"),
                (repeated, "the same file is already read, by another path or source"),
            )
            if paths
        ]
        total += sum(file.size for file in files)
        job.monitor.expect("Scanning", total)
        for group in format.group(files, _chunk_size(job)):
            yield Input(next(numbers), index, group, warnings)
            warnings = []


def scan_input(input: Input, job: Job) -> Iterator[Task | Survey]:
    format = format_of(job.config, input.source)
    size = sum(file.size for file in input.files)
    place = format.describe(input.files)
    rows, unreported = 0, size
    for item in format.scan(input.files, _chunk_size(job)):
        if isinstance(item, Scanned):
            job.monitor.advance("Scanning", unreported)
            yield Survey(input.number, input.source, len(input.files), size, rows, item, input.warnings)
            continue
        if not rows:  # A wrong name is reported now, and not after the whole scan.
            format.resolve(format.features, format.columns(item.detail), place)
        content = None if item.content is None else job.stash.put(item.content)[0]
        yield Task(input.number, input.source, rows, dataclasses.replace(item, content=None), content, place)
        rows += item.rows
        step = min(unreported, item.bytes)
        job.monitor.advance("Scanning", step)
        unreported -= step


def _source_entry(surveys: list[Survey], job: Job) -> SourceEntry:
    return SourceEntry(
        path=job.source_name(surveys[0].scanned.path).replace(os.sep, "/"),
        format=job.config.sources[surveys[0].source].format,
        files=sum(survey.files for survey in surveys),
        bytes=sum(survey.bytes for survey in surveys),
        rows=sum(survey.rows for survey in surveys),
        xxh3_128=f"{sum(survey.scanned.checksum for survey in surveys) % 2**128:032x}",
    )


def _detected(surveys: Sequence[Survey]) -> list[str]:
    paths: dict[tuple[str, ...], list[str]] = {}
    for survey in surveys:
        paths.setdefault(survey.scanned.detected, []).append(survey.scanned.path)
    return [f"{_describe_paths(alike)}: {', '.join(found)}." for found, alike in paths.items() if found]


def make_plan(surveys: Sequence[Survey], job: Job) -> Plan:
    surveys = sorted(surveys, key=lambda survey: survey.input)
    warnings = [warning for survey in surveys for warning in survey.warnings]
    for _, group in itertools.groupby(surveys, lambda survey: survey.source):
        of_source = list(group)
        empty = [survey.scanned.path for survey in of_source if not survey.rows]
        if len(empty) == len(of_source):
            raise DataError(
                f"There are no rows in {_describe_paths(empty)}.\nExport the data again, or correct `paths`."
            )
        if empty:
            warnings.append(f"There are no rows in {_describe_paths(empty)}.")
    by_path: dict[tuple[int, str], list[Survey]] = {}
    for survey in surveys:
        by_path.setdefault((survey.source, survey.scanned.path), []).append(survey)
    *first_rows, rows = itertools.accumulate((survey.rows for survey in surveys), initial=0)
    job.monitor.expect("Finding classes", rows)
    job.monitor.expect("Encoding", rows)
    return Plan(
        first_rows,
        rows,
        [_source_entry(group, job) for group in by_path.values()],
        warnings,
        _detected(surveys),
        time.time(),
    )
