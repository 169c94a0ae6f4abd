"""What a version records of its sources."""

from __future__ import annotations

import functools
import io
from collections.abc import Iterator, Sequence

from shardmill import messages, storage
from shardmill.sources.files import changed_error
from shardmill.steps.encode.validator import BlockReport
from shardmill.steps.places import source_name
from shardmill.steps.read.scanning import ScanResult, in_source_order
from shardmill.storage.checksums import checksum_of
from shardmill.versions import inputs
from shardmill.versions.manifest import SourceEntry


def _added_up(entries: Sequence[SourceEntry], path: str) -> SourceEntry:
    sums = {key: sum(getattr(entry, key) for entry in entries) for key in ("files", "bytes", "rows")}
    checksum = sum(int(entry.xxh3_128, 16) for entry in entries) % 2**128
    return entries[0].model_copy(update={**sums, "path": path, "xxh3_128": f"{checksum:032x}"})


def source_entries(scans: Sequence[ScanResult], folder: str) -> list[SourceEntry]:
    """Makes the manifest's `sources`. The inputs of one folder of images make one entry."""
    parts: dict[tuple[int, str], list[SourceEntry]] = {}
    for scan in in_source_order(scans):
        parts.setdefault((scan.source, scan.path), []).append(scan.entry)
    return [_added_up(entries, source_name(path, folder)) for (_, path), entries in parts.items()]


def detected_in(scans: Sequence[ScanResult]) -> list[str]:
    """Says what was worked out about how the files were saved."""
    paths: dict[tuple[str, ...], list[str]] = {}
    for scan in in_source_order(scans):
        paths.setdefault(scan.detected, []).append(scan.path)
    return [f"{messages.paths(alike)}: {', '.join(found)}." for found, alike in paths.items() if found]


def warnings_of(scans: Sequence[ScanResult]) -> list[str]:
    warnings = [warning for scan in in_source_order(scans) for warning in scan.warnings]
    if empty := [scan.path for scan in in_source_order(scans) if not scan.entry.rows]:
        warnings.append(f"There are no rows in {messages.paths(empty)}.")
    return warnings


def _require_unchanged(file: inputs.InputFile, folder: str) -> inputs.InputFile:
    """Looks at a file on a disk again. Its stamp only says whether to read it again, so that is not kept."""
    path = storage.join(folder, file.path)
    if storage.is_url(path) or file.bytes is None or file.path == inputs.FROM_PYTHON:
        return file
    entry = storage.stat(path)
    if entry is None or (entry.stamp != file.stamp and f"{checksum_of(path):032x}" != file.xxh3_128):
        raise changed_error(path)
    return file.without_stamp()


class _Archives:
    """The archives that members were read from, each with the stamps that it had then."""

    def __init__(self) -> None:
        self._stamps: dict[str, set[str | None]] = {}
        self._archive_of = functools.cache(lambda start, folder: storage.archive_of(f"{storage.join(start, folder)}/"))

    def note(self, file: inputs.InputFile, folder: str) -> bool:
        """Checks whether a file is a member of an archive, and if so notes that archive."""
        archive = self._archive_of(folder, file.path.rpartition("/")[0])
        if archive:
            self._stamps.setdefault(archive, set()).add(file.stamp)
        return archive is not None

    def files(self, folder: str) -> Iterator[inputs.InputFile]:
        """Describes each archive as a whole. Raises DataError if one has changed since any member was read."""
        for path, stamps in sorted(self._stamps.items()):
            checksum = None if storage.is_url(path) else f"{checksum_of(path):032x}"
            entry = storage.entry_of(path)
            if stamps - {entry.stamp, None}:
                raise changed_error(path)
            stamp = None if checksum else entry.stamp
            yield inputs.InputFile(storage.relative(path, folder), None, entry.size, checksum, stamp)


def _input_lines(lines: bytes, start: str, folder: str, archives: _Archives) -> bytes:
    """Checks the files in some lines, whose paths are from `start`, and gives them with paths from `folder`."""
    files = [
        file.without_stamp() if archives.note(file, start) else _require_unchanged(file, start)
        for file in inputs.from_lines(io.BytesIO(lines))
    ]
    if start != folder:
        files = [file._replace(path=storage.relative(storage.join(start, file.path), folder)) for file in files]
    return inputs.to_lines(files)


def input_lines(scans: Sequence[ScanResult], reports: Sequence[BlockReport], folder: str) -> Iterator[bytes]:
    """Makes inputs.jsonl. Raises DataError if a file has changed since it was read."""
    archives = _Archives()
    for scan in in_source_order(scans):
        yield _input_lines(scan.files, scan.folder, folder, archives)
    for report in reports:
        if report.referred:
            yield _input_lines(storage.read(report.referred), folder, folder, archives)
    yield inputs.to_lines(archives.files(folder))
