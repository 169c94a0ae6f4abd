"""Reads each input once, for its checksum and for the boundaries of its chunks."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import xxhash

from shardmill import storage
from shardmill.sources import format_of, to_read
from shardmill.sources.base import Chunk, ChunkSize, File, Scanned
from shardmill.sources.files import changed_error
from shardmill.spec.config import Config
from shardmill.spec.features import as_read
from shardmill.steps.monitor import Monitor, Phase
from shardmill.steps.places import source_name
from shardmill.steps.read.headers import Header, Shared, check_columns, find_shared, header_of
from shardmill.steps.read.joining import ChunkJoiner, ScannedChunk
from shardmill.steps.read.listing import Sizes, list_sources, require_listed
from shardmill.steps.stash import Stash, Stashed
from shardmill.storage.globbing import Listings
from shardmill.versions.inputs import InputFile, to_lines
from shardmill.versions.manifest import SourceEntry

_MOST_GROUPED = 256
"""The most files that one worker scans in turn, since each may be a round trip to a bucket."""


@dataclass(frozen=True)
class Input:
    """Files that one worker scans: one table, or a group of images."""

    number: int
    """Its place in source order."""
    source: int
    files: Sequence[File]
    warnings: Sequence[str] = ()
    empty_days: Collection[str] = ()
    """Like the warnings, they are the source's, and its first input carries them."""
    shared: Shared = Shared([])  # noqa: RUF009
    """Its `features` are those of every source."""


@dataclass(frozen=True)
class InputGroup:
    """Consecutive inputs of one source, which one worker scans: one, or several small files."""

    inputs: Sequence[Input]


@dataclass(frozen=True)
class PlacedChunk:
    """A chunk, and its place among the others. A joined one has the place of its first file."""

    input: int
    source: int
    rows_before: int
    """The rows of its input that come before it."""
    chunk: Chunk[Any]
    content: Stashed | None
    """The chunk's `content`, while it waits for a worker."""
    place: str
    """Its input, as a message names it."""

    def load(self) -> Chunk[Any]:
        return dataclasses.replace(self.chunk, content=self.content.read() if self.content else None)


@dataclass(frozen=True)
class ScanResult:
    """What the scan of one input found."""

    input: int
    source: int
    path: str
    entry: SourceEntry
    detected: tuple[str, ...]
    guesses: dict[str, str]
    header: Header
    warnings: Sequence[str]
    files: bytes
    """Its lines of inputs.jsonl."""
    folder: str
    """The folder of the config that read it, which the paths in `files` start from."""
    days: set[str]
    """The patterns of a window that matched it."""
    empty_days: Collection[str]


def in_source_order(scans: Sequence[ScanResult]) -> list[ScanResult]:
    return sorted(scans, key=lambda scan: scan.input)


def _ends_group(file: File, most_bytes: int, config: Config) -> bool:
    """Ends a group after a file whose name has a small hash, as content-defined chunking does.

    So groups stay the same when earlier files come or go, and their work can be reused.
    """
    if not (config.key and config.reuse):
        return False
    draw = xxhash.xxh3_64_intdigest(source_name(file.path, config.folder).encode()) / 2**64
    return draw < 4 * max(file.size / most_bytes, 1 / _MOST_GROUPED)


def _grouped(inputs: Iterable[Input], most_bytes: int, config: Config) -> Iterator[InputGroup]:
    held: list[Input] = []
    held_bytes = 0
    for input in inputs:
        size = sum(file.size for file in input.files)
        is_full = held_bytes + size > most_bytes or len(held) == _MOST_GROUPED
        if held and (is_full or _ends_group(held[-1].files[-1], most_bytes, config)):
            yield InputGroup(held)
            held, held_bytes = [], 0
        held.append(input)
        held_bytes += size
    if held:
        yield InputGroup(held)


def list_inputs(
    listings: Sequence[Listings],
    launcher_files: Mapping[int, Sizes],
    config: Config,
    has_user_step: bool,
    size: ChunkSize,
    monitor: Monitor,
) -> Iterator[InputGroup]:
    """Divides the files of every source into inputs, numbers them, and groups the small ones."""
    numbers, total, sources = itertools.count(), 0, list(list_sources(config, listings))
    formats, features = (
        [format_of(config, n, has_user_step) for n in range(len(sources))],
        to_read(config.features, config),
    )
    for index, listed in enumerate(sources):
        require_listed(index, listed.files, launcher_files.get(index, {}))
    found = [
        find_shared(format, item.files, features, len(sources) > 1)
        for format, item in zip(formats, sources, strict=True)
    ]
    in_any = list(dict.fromkeys(name for shared in found for name in shared.features))
    for index, (files, warnings, empty_days) in enumerate(sources):
        total += sum(file.size for file in files)
        monitor.expect(Phase.SCAN, total)
        format, shared = formats[index], found[index]._replace(features=in_any)
        inputs = []
        for group in format.group(files, size):
            inputs.append(Input(next(numbers), index, group, warnings, empty_days, shared))
            warnings, empty_days = [], set()
        yield from (
            _grouped(inputs, size.bytes, config) if format.joins_files else (InputGroup([item]) for item in inputs)
        )


def _input_files(input: Input, scanned: Scanned, folder: str) -> Iterator[InputFile]:
    """Describes each file that the scan read. One that the source did not list, such as its labels, has no source."""
    listed, relative = {file.path: file for file in input.files}, storage.relative_to(folder)
    for path, digest in (scanned.digests or {scanned.path: scanned.checksum}).items():
        file = listed.get(path) or storage.entry_of(path)
        source = input.source if path in listed else None
        if digest is None:
            yield InputFile(relative(path), source)
        else:
            view = listed[path].view_digest if path in listed else None
            yield InputFile(relative(path), source, file.size, f"{digest:032x}", file.stamp, view)


def _scan_result(input: Input, scanned: Scanned, rows: int, header: Header, config: Config) -> ScanResult:
    first = input.files[0]
    # A bucket's file is read in parts, and may be replaced between them. Those on a disk are looked at later.
    if first.path == scanned.path and storage.is_url(first.path) and not storage.has_stamp(first.path, first.stamp):
        raise changed_error(first.path)
    entry = SourceEntry(
        path=source_name(scanned.path, config.folder),
        format=config.sources[input.source].format,
        files=len(input.files),
        bytes=sum(file.size for file in input.files),
        rows=rows,
        xxh3_128=f"{scanned.checksum % 2**128:032x}",
    )
    return ScanResult(
        input=input.number,
        source=input.source,
        path=scanned.path,
        entry=entry,
        detected=scanned.detected,
        guesses=scanned.guesses,
        header=header,
        warnings=input.warnings,
        files=to_lines(_input_files(input, scanned, config.folder)),
        folder=config.folder,
        days={day for file in input.files for day in file.days},
        empty_days=input.empty_days,
    )


class _Scanner:
    """Scans inputs of one source. What it works out from one's columns serves the next that has the same."""

    def __init__(self, first: Input, config: Config, has_user_step: bool, size: ChunkSize, monitor: Monitor) -> None:
        self._config, self._size, self._monitor = config, size, monitor
        self._format = format_of(config, first.source, has_user_step)
        self._shared = as_read({name: config.features[name] for name in first.shared.features})
        self._usual, self._read = first.shared.columns, to_read(config.features, config)
        self._checked: dict[tuple[str, ...], tuple[tuple[str, ...], Header]] = {}
        # A user's code may depend on which rows it is given together, so it gets one file's at a time.
        self._joins = self._format.joins_files and not has_user_step and not config.transform
        self._has_paths = any(feature.reads_files for feature in config.features.values())

    def _check_columns(self, chunk: Chunk[Any], place: str) -> tuple[tuple[str, ...], Header]:
        """Gives the shared columns that an input lacks, and its header."""
        format = self._format
        columns = tuple(format.columns(chunk.detail))
        if columns not in self._checked:
            lacks, header = check_columns(format, columns, self._shared, place), Header()
            if self._shared or format.samples_columns:
                header = header_of(format, format.renaming.new_names(columns), self._read, self._usual, place)
            self._checked[columns] = lacks, header
        lacks, header = self._checked[columns]
        return lacks, header._replace(place=place)

    def join_key(self, chunk: Chunk[Any], input: Input) -> Hashable:
        """Adds to the format's key the folder, if that is where the paths in cells start."""
        key = self._format.join_key(chunk.detail) if self._joins else None
        return key and (key, self._has_paths and os.path.dirname(input.files[0].path))

    def scan(self, input: Input) -> Iterator[ScannedChunk | ScanResult]:
        """Yields an input's chunks, and then what was found."""
        place = self._format.describe(input.files)
        lacks: tuple[str, ...] = ()
        header, rows, unreported = Header(), 0, sum(file.size for file in input.files)
        for item in self._format.scan(input.files, self._size):
            if isinstance(item, Scanned):
                self._monitor.advance(Phase.SCAN, unreported)
                yield _scan_result(input, item, rows, header, self._config)
                continue
            if not rows:  # A wrong name is reported now, and not after the whole scan.
                lacks, header = self._check_columns(item, place)
            yield ScannedChunk(input.number, rows, place, dataclasses.replace(item, lacks=lacks))
            rows += item.rows
            done = min(unreported, item.bytes)
            self._monitor.advance(Phase.SCAN, done)
            unreported -= done


def scan_inputs(
    group: InputGroup, config: Config, has_user_step: bool, size: ChunkSize, stash: Stash, monitor: Monitor
) -> Iterator[PlacedChunk | ScanResult]:
    """Scans some inputs. It yields their chunks, of which it joins the small ones, and what was found of each input."""
    first = group.inputs[0]
    scanner, joiner = _Scanner(first, config, has_user_step, size, monitor), ChunkJoiner(size)

    def placed(found: ScannedChunk) -> PlacedChunk:
        content = None if found.chunk.content is None else stash.put(found.chunk.content)[0]
        chunk = dataclasses.replace(found.chunk, content=None)
        return PlacedChunk(found.input, first.source, found.rows_before, chunk, content, found.place)

    for input in group.inputs:
        for item in scanner.scan(input):
            if isinstance(item, ScanResult):
                yield item
            else:
                key = scanner.join_key(item.chunk, input) if len(group.inputs) > 1 else None
                yield from map(placed, joiner.add(item, key))
    yield from map(placed, joiner.flush())
