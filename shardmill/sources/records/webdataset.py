"""WebDataset: tars in which neighbouring members share a stem. Each such sample is one row."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from shardmill import messages
from shardmill.codec import arrow
from shardmill.errors import DataError
from shardmill.reasons import Reason
from shardmill.sources import nesting
from shardmill.sources.base import Chunk, ChunkSize, File, Format, Rows, Scanned, Unreadable, Wanted
from shardmill.sources.files import Extent, SourceStream
from shardmill.sources.textual.objects import Cell, Irregular, as_cell, is_string_at, to_column
from shardmill.spec.limits import Limits
from shardmill.spec.sources import WebdatasetSource
from shardmill.storage.archives import tar_members
from shardmill.storage.archives.base import Member
from shardmill.storage.globbing import is_hidden

KEY = "__key__"

_TEXT = {KEY, "txt", "text", "transcript", "caption", "json", "cls", "cls2", "class", "count", "index", "inx", "id"}
"""The extensions whose members hold text."""
_METADATA = re.compile(r"__[^/]*__(/|\Z)")
_CLUTTER = re.compile(r"(^|/)(__MACOSX|\.git|\.ipynb_checkpoints|@eaDir)(/|$)")
_NAME_SAMPLE = 200
_STEP = 1 << 20
_AS_WRITTEN = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)

Paths = dict[str, nesting.Path]
"""Columns by name. A path's first step is an extension, and any others lead into that member's JSON."""


@dataclass
class Sample:
    key: str
    members: dict[str, Member] = field(default_factory=dict)
    """By extension."""
    fault: Reason | None = None
    end: int = 0
    """Where in the tar its last member ends."""


def samples_of(members: Iterable[Member]) -> Iterator[Sample]:
    """Groups members as WebDataset does: an extension starts at the first dot of a file's name, and has no case."""
    sample = None
    for member in members:
        folder, slash, name = member.name.rpartition("/")
        stem, dot, extension = name.partition(".")
        if not dot or _METADATA.match(member.name) or is_hidden(name) or _CLUTTER.search(folder):
            continue
        if sample is None or sample.key != folder + slash + stem:
            if sample:
                yield sample
            sample = Sample(folder + slash + stem)
        extension = os.fsencode(extension.lower()).decode(errors="replace")
        if member.fault or extension in sample.members:
            problem = member.fault or "comes twice"
            sample.fault = Reason(f"has a member {messages.quote(extension)} that {problem}")
        sample.members[extension] = member
        sample.end = member.offset + tar_members.padded(member.size)
    if sample:
        yield sample


def _checked_whole(samples: Iterable[Sample], path: str) -> Iterator[Sample]:
    """Refuses a tar in which a key comes again with other extensions, since those members are of one sample."""
    extensions: dict[str, frozenset[str]] = {}
    shared = functools.cache(frozenset[str])
    for sample in samples:
        if extensions.setdefault(sample.key, shared(tuple(sample.members))).isdisjoint(sample.members):
            raise DataError(
                f"In {messages.path(path)}, the members of {messages.quote(sample.key)} are not next to each other.\n"
                "Make the tar again with its members in order, as `tar --sort=name` does."
            )
        yield sample


class TarStream:
    """Walks through a tar once, and keeps its bytes until they are taken."""

    def __init__(self, stream: SourceStream, limits: Limits, chunk_bytes: int = 0) -> None:
        self._stream, self._limits = stream, limits
        self._most_held = chunk_bytes + limits.row_bytes + _STEP
        self._held = bytearray()
        self.start = 0
        """The offset of the first byte that has not been taken."""

    def _too_large(self, path: str) -> DataError:
        return DataError(
            f"{messages.path(path)} has a sample that is {self._limits.exceeded('row_bytes')}.\n"
            "Raise that limit, or leave the sample out."
        )

    def _read(self, offset: int, size: int) -> bytes:
        offset -= self.start
        if offset + size > self._most_held:
            raise self._too_large(self._stream.path)
        while len(self._held) < offset + size and (data := self._stream.read(_STEP)):
            self._held += data
        return bytes(self._held[offset : offset + size])

    def members(self) -> Iterator[Member]:
        """Refuses a large member by its header, before any of it is read."""
        for member in tar_members.walk(self._stream.path, self._read):
            if member.size > self._limits.row_bytes:
                raise self._too_large(f"{self._stream.path}/{member.name}")
            yield member

    def take(self, end: int) -> bytes:
        taken = self._read(self.start, end - self.start)
        del self._held[: end - self.start]
        self.start = end
        return taken


def _samples_in(content: bytes, path: str) -> Iterator[Sample]:
    """Finds the samples in a part of a tar."""

    def read(offset: int, size: int) -> bytes:
        return tar_members.END if offset == len(content) else content[offset : offset + size]

    return samples_of(tar_members.walk(path, read))


def _is_text(extension: str) -> bool:
    return extension.rpartition(".")[2] in _TEXT


def _is_json(extension: str) -> bool:
    return extension.rpartition(".")[2] == "json"


class _Values:
    """The values of one sample. Each JSON member is parsed when a field of it is first asked for."""

    def __init__(self, sample: Sample, content: bytes) -> None:
        self._stored = {name: content[item.offset : item.offset + item.size] for name, item in sample.members.items()}
        self._stored[KEY] = os.fsencode(sample.key)
        self._parsed: dict[str, Any] = {}

    def _json(self, extension: str) -> Any:
        if extension not in self._parsed:
            stored = self._stored.get(extension, b"null")
            self._parsed[extension] = _AS_WRITTEN.decode(stored.decode("utf-8-sig", "surrogateescape"))
        return self._parsed[extension]

    def paths(self) -> Iterator[nesting.Path]:
        """Yields the path of each column. An object has its fields in place of itself."""
        for extension in self._stored:
            found: list[nesting.Path] = [(extension,)]
            with contextlib.suppress(ValueError, RecursionError):
                if _is_json(extension) and isinstance(value := self._json(extension), dict):
                    found = list(nesting.json_paths(value, (extension,)))
            yield from found

    def cell(self, path: nesting.Path) -> Cell:
        """Raises ValueError or RecursionError for bad JSON, and Irregular."""
        extension = str(path[0])
        if len(path) == 1:
            return self._stored.get(extension), 0
        return as_cell(nesting.select_json(self._json(extension), path[1:]))

    def text(self) -> bytes:
        """Joins the members that hold text, for a message."""
        return b" ".join(data for name, data in self._stored.items() if _is_text(name))


class Part(NamedTuple):
    """Whole samples of one tar."""

    extent: Extent
    paths: Paths
    """The columns of the tar's first samples."""


def _paths_in(content: bytes, samples: Iterable[Sample]) -> Paths:
    paths = dict.fromkeys(path for sample in samples for path in _Values(sample, content).paths())
    return {KEY: (KEY,)} | {nesting.name_of(path): path for path in paths}


def _path_of(name: str, known: Paths) -> nesting.Path:
    """Turns a column's name into its path. An extension may hold dots, as `left.png` and `meta.json` do."""
    if name in known:
        return nesting.find_path(name, known)
    if match := re.fullmatch(r"((?:[^\[]*?\.)??json)([.\[].+)", name):
        return match[1], *nesting.find_path(match[2], {})
    return (name,)


def _cells(values: _Values, paths: Paths, wanted: Wanted) -> dict[str, Cell] | Reason:
    cells: dict[str, Cell] = {}
    for name, path in paths.items():
        try:
            cells[name] = values.cell(path)
        except (ValueError, RecursionError):
            return Reason(f"has a member {messages.quote(str(path[0]))} that is not JSON")
        except Irregular:
            if wanted[name]:
                return Reason(f"has objects or unevenly nested lists in {name!r}")
            cells[name] = None, 0
    return cells


class WebdatasetFormat(Format[WebdatasetSource, Part]):
    extensions = (".tar", ".tgz")
    gives_text = True
    samples_columns = True

    def reads_whole(self, archive: str) -> bool:
        return not archive.lower().endswith(".zip")

    def pick(self, named: list[str], in_folders: list[str]) -> list[str]:
        """Passes over the indexes and statistics that lie beside the tars, even where a glob matches them."""
        return list(filter(self.has_extension, named + in_folders)) or named + in_folders

    def is_binary(self, name: str) -> bool:
        return len(_path_of(name, {})) == 1 and not _is_text(name)

    def _parts(self, stream: SourceStream, size: ChunkSize) -> Iterator[tuple[int, int, bytes]]:
        """Divides a tar between its samples. Yields each part's offset, number of samples, and bytes."""
        tar, rows, end = TarStream(stream, self.limits, size.bytes), 0, 0
        for sample in _checked_whole(samples_of(tar.members()), stream.path):
            rows, end = rows + 1, sample.end
            if rows >= size.rows or end - tar.start >= size.bytes:
                yield tar.start, rows, tar.take(end)
                rows = 0
        if rows:
            yield tar.start, rows, tar.take(end)

    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[Part] | Scanned]:
        path = files[0].path
        paths: Paths = {}
        with SourceStream(path) as stream:
            for offset, rows, content in self._parts(stream, size):
                if not paths:
                    paths = _paths_in(content, list(_samples_in(content, path))[:_NAME_SAMPLE])
                    self.check_width(path, len(paths))
                part = Part(Extent.of(path, offset, content), paths)
                yield Chunk(rows, len(content), part, None if stream.is_verbatim else content)
            yield Scanned(path, stream.checksum)

    def columns(self, detail: Part) -> Sequence[str]:
        whole = (str(path[0]) for path in detail.paths.values())
        return list(dict.fromkeys([*detail.paths, *whole]))

    @staticmethod
    def _content(chunk: Chunk[Part]) -> bytes:
        return chunk.detail.extent.read() if chunk.content is None else bytes(chunk.content)

    def discover(self, chunk: Chunk[Part]) -> Sequence[str]:
        content = self._content(chunk)
        return list(_paths_in(content, _samples_in(content, chunk.detail.extent.path)))

    def is_string(self, name: str, rows: Rows) -> bool:
        """Checks whether a column is the key, or a field whose first value is written in quotes."""
        path = _path_of(name, {})
        if len(path) == 1:
            return name == KEY
        filled = rows.positions[arrow.flags(rows.columns[name].is_valid())]
        return len(filled) > 0 and is_string_at(rows.text(filled[0]), path[1:])

    def parse(self, chunk: Chunk[Part], wanted: Wanted) -> Rows:
        content, path = self._content(chunk), chunk.detail.extent.path
        samples = list(_samples_in(content, path))
        paths = {name: _path_of(name, chunk.detail.paths) for name in wanted}
        rows, unreadable = {}, []
        for row, sample in enumerate(samples):
            cells = sample.fault or _cells(_Values(sample, content), paths, wanted)
            if isinstance(cells, Reason):
                unreadable.append(Unreadable(row, cells))
            else:
                rows[row] = cells
        return Rows(
            columns={name: to_column([cells[name] for cells in rows.values()]) for name in paths},
            positions=np.array(list(rows), np.int64),
            path=lambda row: f"{path}/{samples[row].key}",
            lines=np.zeros(len(samples), np.int64),
            text=lambda row: _Values(samples[row], content).text(),
            folder=os.path.dirname(path),
            unreadable=unreadable,
        )
