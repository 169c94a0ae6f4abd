"""The spool: a scratch file that holds the rows which `shardmill.write` was given, and is its one source.

It is a series of parts, each an Arrow stream of its own. Python's values need not share a type, so a part may hold
several arrays under one name: one for each type, and null in the rows of the others.
"""

from __future__ import annotations

import contextlib
import enum
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from shardmill import storage
from shardmill.codec import arrow
from shardmill.reasons import Reason
from shardmill.sources import nesting
from shardmill.sources.base import Chunk, ChunkSize, File, Format, Rows, Scanned, Unreadable, Wanted, describe_row
from shardmill.spec.columns import without_indices
from shardmill.spec.sources import BaseSource
from shardmill.versions.inputs import FROM_PYTHON

WHOLE_ROW = "<row>"
"""The name of the column that describes the items which are no rows at all."""


class Role(enum.StrEnum):
    """What a column's values are, where their Arrow type does not say."""

    PLAIN = "plain"
    UNFIT = "unfit"
    """Descriptions of values that no feature can hold, such as "a set"."""
    LABEL = "label"
    """Categories that have no order of their own."""
    GREY_IMAGE = "grey image"
    RGB_IMAGE = "RGB image"
    RGBA_IMAGE = "RGBA image"


class Column(NamedTuple):
    """Single values or nested lists of them, all of one type."""

    name: str
    values: pa.Array
    role: Role = Role.PLAIN


class Part(NamedTuple):
    """Consecutive rows."""

    rows: int
    columns: list[Column]


class Extent(NamedTuple):
    """Where some rows are in the spool."""

    offset: int
    size: int
    rows: int
    rows_before: int
    skip: int = 0
    """The rows of the part that come before them."""


class ColumnTypes(NamedTuple):
    usual: pa.DataType
    """The type in which a `transform` gets the column."""
    alike: frozenset[pa.DataType]
    """The types of the same kind, such as integers among floats."""


@dataclass(frozen=True)
class Spool:
    path: str
    parts: tuple[Extent, ...]
    columns: dict[str, ColumnTypes]
    has_header: bool
    """Whether the data declares its columns. A dict does not, so a key that it lacks is a missing value."""
    size: int
    checksum: int
    """Like the size, it is that of the values, and not of the file."""


class SpooledSource(BaseSource):
    """The source that `write` gives its config. No config file can name it."""

    format: Literal["python"] = "python"
    paths: tuple[str, ...] = (FROM_PYTHON,)
    rejects_other_kinds: bool = False
    """Whether a value that is unlike its column's others rejects its row. If not, its feature may convert it."""
    _spool: Spool = pydantic.PrivateAttr()

    @classmethod
    def of(cls, spool: Spool, rejects_other_kinds: bool) -> SpooledSource:
        """Makes the source. The spool is none of its keys, so that a recipe does not depend on where it was."""
        source = cls(rejects_other_kinds=rejects_other_kinds)
        source._spool = spool
        return source


def write_part(part: Part, rows_before: int, file: BinaryIO) -> Extent:
    """Appends a part to a spool's file."""
    schema = pa.schema(pa.field(name, values.type, metadata={"role": role}) for name, values, role in part.columns)
    offset = file.tell()
    with pa.ipc.new_stream(file, schema) as writer:
        writer.write(pa.record_batch([column.values for column in part.columns], schema=schema))
    return Extent(offset, file.tell() - offset, part.rows, rows_before)


def _read_columns(path: str, extent: Extent) -> Iterator[Column]:
    batch = pa.ipc.open_stream(storage.read(path, extent.offset, extent.size)).read_next_batch()
    for field, values in zip(batch.schema, batch.slice(extent.skip, extent.rows).columns, strict=True):
        yield Column(field.name, values, Role(field.metadata[b"role"].decode()))


def _rows_in(values: pa.Array) -> list[int]:
    return np.flatnonzero(arrow.flags(values.is_valid())).tolist()


def _describe(columns: Sequence[Column], row: int) -> bytes:
    return describe_row({name: values for name, values, _ in columns if values[row].is_valid}, row)


def _unfit_rows(column: Column) -> Iterator[Unreadable]:
    wording = "is {}, and not a dict" if column.name == WHOLE_ROW else "has {} in {!r}"
    for row in _rows_in(column.values):
        yield Unreadable(row, Reason(wording.format(column.values[row].as_py(), column.name)))


def _unlike_rows(column: Column, usual: pa.DataType) -> Iterator[Unreadable]:
    found, expected = (str(kind).replace("large_", "").replace("item: ", "") for kind in (column.values.type, usual))
    reason = Reason(f"has a value of type {found} in {column.name!r}, which holds {expected}")
    return (Unreadable(row, reason) for row in _rows_in(column.values))


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return values.cast(kind, safe=not pa.types.is_floating(kind))
    return None


def merge_types(arrays: Sequence[pa.Array]) -> pa.Array:
    """Joins arrays that have their values in different rows. Validation reads each row of a union by its own type."""
    if len({array.type for array in arrays}) == 1:
        return pc.coalesce(*arrays) if len(arrays) > 1 else arrays[0]
    which = np.argmax([arrow.flags(array.is_valid()) for array in arrays], axis=0)
    return pa.UnionArray.from_sparse(pa.array(which, pa.int8()), list(arrays))


def _with_empty_lists(values: pa.Array, parents: Sequence[Column]) -> pa.Array:
    """Gives `a[].b` an empty list wherever `a` is one. From an empty list alone, its fields could not be known."""
    for parent in parents:
        if arrow.is_list(values.type) and parent.values.type == pa.large_list(pa.null()):
            values = pc.coalesce(values, parent.values.cast(values.type))
    return values


class SpoolFormat(Format[SpooledSource, Extent]):
    extensions = ()

    @property
    def _spool(self) -> Spool:
        return self.source._spool

    @property
    def _name(self) -> str:
        """The path by which messages and the manifest know the data. No file is there."""
        return storage.join(self.folder, FROM_PYTHON)

    def own_files(self) -> list[File]:
        return [File(self._name, self.folder, self._spool.size, f"{self._spool.checksum:032x}")]

    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[Extent] | Scanned]:
        self.check_width(self._name, len(self._spool.columns))
        for part in self._spool.parts:
            step = size.rows_of(part.size // part.rows // 2)  # A part is about a chunk, and is not cut for a little.
            for skip in range(0, part.rows, step):
                rows = min(step, part.rows - skip)
                extent = part._replace(rows=rows, rows_before=part.rows_before + skip, skip=skip)
                yield Chunk(rows, part.size * rows // part.rows, extent)
        yield Scanned(self._name, self._spool.checksum)

    def columns(self, detail: Extent) -> Sequence[str]:
        return list(self._spool.columns)

    def _column(
        self, name: str, stored: dict[str, list[Column]], rows: int, as_written: bool
    ) -> tuple[pa.Array, list[Unreadable]]:
        """Makes one array of a column, and lists the rows that it has no place for."""
        types = self._spool.columns.get(name, ColumnTypes(pa.null(), frozenset()))
        arrays: list[pa.Array] = []
        unreadable: list[Unreadable] = []
        for column in stored.get(name, ()):
            is_unlike = column.values.type not in types.alike and (as_written or self.source.rejects_other_kinds)
            values = _cast(column.values, types.usual) if as_written else column.values
            if column.role is Role.UNFIT:
                unreadable += _unfit_rows(column)
            elif is_unlike or values is None:
                unreadable += _unlike_rows(column, types.usual)
            else:
                arrays.append(values)
        merged = merge_types(arrays) if arrays else pa.nulls(rows, types.usual)
        if "[]" in name:
            merged = _with_empty_lists(merged, stored.get(name.partition("[]")[0], ()))
        return merged, unreadable

    def parse(self, chunk: Chunk[Extent], wanted: Wanted) -> Rows:
        every = list(_read_columns(self._spool.path, chunk.detail))
        stored: dict[str, list[Column]] = {}
        for column in every:
            stored.setdefault(column.name, []).append(column)

        columns = {}
        faults = [fault for column in stored.get(WHOLE_ROW, ()) for fault in _unfit_rows(column)]
        for name in wanted:
            whole = name if name in self._spool.columns else without_indices(name)
            values, unreadable = self._column(whole, stored, chunk.rows, wanted.as_written)
            indices = () if whole == name else nesting.find_path(name, {})
            columns[name] = nesting.select(values, tuple(step for step in indices if not isinstance(step, str)))
            faults += unreadable

        first_faults = {fault.row: fault for fault in reversed(faults)}
        positions = np.delete(np.arange(chunk.rows), list(first_faults))
        if first_faults:
            columns = {name: values.take(positions) for name, values in columns.items()}
        lines = chunk.detail.rows_before + 1 + np.arange(chunk.rows)
        text = functools.partial(_describe, every)
        return Rows(columns, positions, lambda _: self._name, lines, text, self.folder, sorted(first_faults.values()))
