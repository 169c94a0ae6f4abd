"""JSON Lines.

The kernel parses a chunk of plain integers, and Arrow one whose rows all have the types of the first
few. Otherwise Python parses each row, keeping numbers as they were written. A row means the same either way.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from shardmill import codec, messages
from shardmill.codec import arrow
from shardmill.codec.data import Spans
from shardmill.errors import DataError
from shardmill.reasons import Reason
from shardmill.sources import nesting
from shardmill.sources.base import Chunk, ChunkSize, File, Rows, Scanned, SourceT, Unreadable, Wanted
from shardmill.sources.nesting import Path
from shardmill.sources.textual import surveying
from shardmill.sources.textual.chunking import ChunkText, Head, LineFormat, Lines
from shardmill.sources.textual.encodings import TextStream
from shardmill.sources.textual.lines import Syntax, find_rows
from shardmill.sources.textual.objects import STRING, Cell, Irregular, as_cell, is_string_at, to_column, whole_cell
from shardmill.spec.features import AnyFeature
from shardmill.spec.sources import JsonlSource

NAME_SAMPLE, _TYPE_SAMPLE = 200, 8
_KERNEL_MEMBERS = 8
AS_WRITTEN = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


def _too_deep(rows: Spans, limit: int) -> list[int]:
    """Finds the rows whose objects and lists are nested beyond the limit."""
    openings = sum(np.searchsorted(codec.find(rows.data, code), rows.ends) for code in b"{[")
    deep = []
    for row in np.flatnonzero(np.diff(openings, prepend=0) > limit).tolist():
        bare = np.frombuffer(STRING.sub(b"", rows.data[rows.starts[row] : rows.ends[row]]), np.uint8) | 0x20
        if np.cumsum((bare == ord("{")).astype(np.int32) - (bare == ord("}"))).max(initial=0) > limit:
            deep.append(row)
    return deep


def _objects(rows: Spans, skipped: Sequence[int], decoder: json.JSONDecoder) -> Iterator[dict[str, Any] | None]:
    """Parses each row in Python. Yields None for a row that is skipped, or is no JSON object."""
    left_out = set(skipped)
    for index, row in enumerate(rows.tolist()):
        value = None
        if index not in left_out:
            with contextlib.suppress(ValueError):
                value = decoder.decode(row.decode(errors="surrogateescape"))
        yield value if isinstance(value, dict) else None


def _predict(values: list[Any], paths: list[tuple[Path, AnyFeature | None]]) -> pa.DataType:
    """Predicts the type to parse a column as, from its first values, with only the fields that the paths lead to."""
    values = [value for value in values if value is not None]
    steps = {path[0] for path, _ in paths if path}
    if steps and all(isinstance(step, str) for step in steps) and all(path for path, _ in paths):
        fields = {
            step: _predict(
                [value.get(step) for value in values if isinstance(value, dict)],
                [(path[1:], feature) for path, feature in paths if path[0] == step],
            )
            for step in steps
        }
        return pa.struct(fields)
    if any(isinstance(step, str) for step in steps) or any(isinstance(v, dict) for v in values if not steps):
        raise Irregular
    if steps or any(isinstance(value, list) for value in values):
        items = [item for value in values if isinstance(value, list) for item in value]
        return pa.list_(_predict(items, [(path[1:], feature) for path, feature in paths]))
    numeric = [feature.number_type.kind if feature and feature.number_type else None for _, feature in paths]
    kinds = set(map(type, values)) or {str if None in numeric else int}
    if kinds <= {int, float} and set(numeric) == {"f"}:  # For any other feature, a double could lose digits.
        return pa.float64()
    return {bool: pa.bool_(), int: pa.int64()}.get(kinds.pop(), pa.string())


def _parse_by_kernel(rows: Spans, paths: dict[str, Path]) -> dict[str, pa.Array]:
    """Parses a few integers and lists of integers at the top level. Returns no columns for anything else."""
    names = [
        path[0].encode(errors="surrogatepass") for path in paths.values() if len(path) == 1 and isinstance(path[0], str)
    ]
    if len(names) != len(paths) or len(names) > _KERNEL_MEMBERS:
        return {}
    members = codec.read_json(rows, names)
    if members is None:
        return {}
    columns = {}
    for name, (values, splits) in zip(paths, members, strict=True):
        numbers = arrow.number_array(values)
        columns[name] = numbers if splits is None else arrow.list_array(numbers, splits)
    return columns


def _parse_by_arrow(rows: Spans, paths: dict[str, Path], wanted: Wanted) -> dict[str, pa.Array]:
    """Parses rows that all have the types of the first few. Raises Irregular or ArrowInvalid if they have not."""
    if not paths:
        raise Irregular
    first = list(_objects(rows.select(slice(_TYPE_SAMPLE)), [], json.JSONDecoder()))
    schema = pa.schema(list(_predict(first, [(path, wanted[name]) for name, path in paths.items()])))
    table = surveying.read_table(rows, schema, "ignore")
    return {name: nesting.select(arrow.whole(table[path[0]]), path[1:]) for name, path in paths.items()}


def _parse_by_python(
    rows: Spans, paths: dict[str, Path], wanted: Wanted, too_deep: dict[int, Reason]
) -> tuple[dict[str, pa.Array], dict[int, Reason]]:
    """Parses rows of any types, one by one. Returns the columns of the readable ones, and the faults of the others."""
    faults = dict(too_deep)
    cells: dict[str, list[Cell]] = {name: [] for name in paths}
    whole = {name for name in paths if (feature := wanted[name]) and feature.takes_objects}
    typed, written = (
        _objects(rows, list(too_deep), decoder) if is_needed else itertools.repeat({}, rows.size)
        for decoder, is_needed in ((json.JSONDecoder(), whole), (AS_WRITTEN, not whole or paths.keys() - whole))
    )
    for row, (exact, value) in enumerate(zip(typed, written, strict=True)):
        if value is None or exact is None:
            faults.setdefault(row, Reason("is not a JSON object"))
            continue
        found = {}
        for name, path in paths.items():
            try:
                found[name] = (
                    whole_cell(nesting.select_json(exact, path))
                    if name in whole
                    else as_cell(nesting.select_json(value, path))
                )
            except Irregular:
                found[name] = (None, 0)
                if wanted[name]:
                    faults[row] = Reason(f"has objects or unevenly nested lists in {name!r}")
        if row not in faults:
            for name, cell in found.items():
                cells[name].append(cell)
    return {name: to_column(column) for name, column in cells.items()}, faults


class ObjectsFormat(LineFormat[SourceT]):
    """A format whose chunks have a JSON object on each line. A subclass defines `scan`."""

    samples_columns = True

    def paths_in(self, rows: Spans) -> dict[str, Path]:
        """Finds the columns that any of some rows has, by name."""
        objects = _objects(rows, _too_deep(rows, self.limits.nesting), AS_WRITTEN)
        paths = dict.fromkeys(path for row in objects if row for path in nesting.json_paths(row))
        return {nesting.name_of(path): path for path in paths}

    def discover(self, chunk: Chunk[Lines]) -> Sequence[str]:
        return list(self.paths_in(ChunkText(chunk).rows) | chunk.detail.partitions)

    def survey(self, chunk: Chunk[Lines]) -> Rows | None:
        text = ChunkText(chunk)
        columns = None if _too_deep(text.rows, self.limits.nesting) else surveying.survey(text.rows)
        return text.parsed(columns, np.arange(chunk.rows), []) if columns else None

    def is_string(self, name: str, rows: Rows) -> bool:
        """Checks whether the column's first value is written in quotes."""
        filled = rows.positions[arrow.flags(rows.columns[name].is_valid())]
        paths = [(name,), nesting.find_path(name, {})]
        return len(filled) > 0 and any(is_string_at(rows.text(filled[0]), path) for path in paths)

    def parse(self, chunk: Chunk[Lines], wanted: Wanted) -> Rows:
        text, known = ChunkText(chunk), chunk.detail.paths
        literal = {name: (name,) for name in wanted if name not in known and f'"{name}"'.encode() in text.rows.data}
        paths = {
            name: nesting.find_path(name, known | literal) for name in wanted if name not in chunk.detail.partitions
        }
        if not wanted.as_written and self.limits.nesting > 1:
            columns = _parse_by_kernel(text.rows, paths)
            if columns:
                return text.parsed(columns, np.arange(chunk.rows), [])
        deep = _too_deep(text.rows, self.limits.nesting)
        if not deep and not wanted.as_written and not any(item and item.takes_objects for item in wanted.values()):
            with contextlib.suppress(Irregular, pa.ArrowInvalid):
                return text.parsed(_parse_by_arrow(text.rows, paths, wanted), np.arange(chunk.rows), [])

        too_deep = dict.fromkeys(deep, Reason(f"is nested too deep: {self.limits.exceeded('nesting')}"))
        columns, faults = _parse_by_python(text.rows, paths, wanted, too_deep)
        positions = np.delete(np.arange(chunk.rows), list(faults))
        return text.parsed(columns, positions, [Unreadable(row, reason) for row, reason in faults.items()])


class JsonlFormat(ObjectsFormat[JsonlSource]):
    extensions = (".jsonl", ".ndjson", ".json")

    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[Lines] | Scanned]:
        with TextStream(files[0].path, self.source.encoding) as stream:
            head = Head.read(stream)
            if re.match(rb"\s*(\[|\{\s*[\r\n])", head.data):
                raise DataError(
                    f"{messages.path(stream.path)} is a JSON array or an indented object, not one object a line.\n"
                    "Use `format: json`."
                )
            first = find_rows(head.whole_lines(stream, self.limits), Syntax(), final=True).rows
            paths = self.paths_in(first.select(slice(NAME_SAMPLE)))
            self.check_width(stream.path, len(paths))
            yield from self.split_into_chunks(stream, head, Syntax(), tuple(paths), size, paths=paths)
            yield Scanned(stream.path, stream.checksum)
