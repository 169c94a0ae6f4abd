"""Avro. fastavro decodes each record, and Arrow gathers them into columns."""

from __future__ import annotations

import decimal
import json
import uuid
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from shardmill.sources.base import ChunkSize, File
from shardmill.sources.columnar.tables import OpenTable, TableFormat
from shardmill.spec.sources import AvroSource

_PRIMITIVES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "string": pa.string(),
    "enum": pa.string(),
}
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
_TIMES = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    **{("long", f"timestamp-{name}"): pa.timestamp(unit, "UTC") for name, unit in _UNITS.items()},
    **{("long", f"local-timestamp-{name}"): pa.timestamp(unit) for name, unit in _UNITS.items()},
}
_MOST_DIGITS = 76
_ROWS_AT_ONCE = 4096
"""Python's objects are then freed while they are still in the processor's cache."""


class Shape(NamedTuple):
    """How the values of one Avro type become an Arrow array."""

    type: pa.DataType
    prepare: Callable[[Any], Any] | None = None
    """Converts a value that is not None, if Arrow would not take it as fastavro gives it."""

    def prepared(self, value: Any) -> Any:
        return self.prepare(value) if self.prepare and value is not None else value


def _as_text(value: Any) -> str | bytes:
    if isinstance(value, decimal.Decimal):
        return f"{value:f}"
    if isinstance(value, str | bytes):
        return value
    return str(value) if isinstance(value, uuid.UUID) else json.dumps(value, ensure_ascii=False, default=str)


_TEXT = Shape(pa.string(), _as_text)
"""For the values that no one Arrow type holds. Those that are not strings are written as JSON."""


def _record(fields: dict[str, Shape]) -> Shape:
    special = {name: shape for name, shape in fields.items() if shape.prepare}

    def prepare(record: dict[str, Any]) -> dict[str, Any]:
        return record | {name: shape.prepared(record[name]) for name, shape in special.items()}

    return Shape(pa.struct({name: shape.type for name, shape in fields.items()}), prepare if special else None)


class _Shapes:
    """Finds the shapes of a file's types.

    It removes the logical types of times from the schema, so that fastavro leaves those as the integers that Arrow
    stores. Python's own are slow to make, and end at the year 9999.
    """

    def __init__(self) -> None:
        self._named: dict[str, Shape] = {}

    def _union(self, branches: list[Any]) -> Shape:
        if len(others := [item for item in branches if item != "null"]) == 1:
            return self.of(others[0])
        shapes = [self.of(item, keeps_times=True) for item in others]
        types = {shape.type for shape in shapes}
        if types <= {pa.int32(), pa.int64()}:
            return Shape(pa.int64())
        return Shape(pa.float64()) if types <= {pa.int32(), pa.float32(), pa.float64()} else _TEXT

    def _of_complex(self, schema: dict[str, Any], keeps_times: bool) -> Shape:
        kind, logical = schema["type"], schema.get("logicalType", "")
        if kind in ("record", "error"):
            return _record(self.fields_of(schema))
        if kind == "array":
            item = self.of(schema["items"])
            return Shape(pa.list_(item.type), item.prepare and (lambda items: list(map(item.prepared, items))))
        if kind == "map":
            item = self.of(schema["values"])
            return Shape(
                pa.map_(pa.string(), item.type), lambda pairs: [(k, item.prepared(v)) for k, v in pairs.items()]
            )
        if logical == "decimal" and kind in ("bytes", "fixed"):
            digits, scale = schema["precision"], schema.get("scale", 0)
            return Shape(pa.decimal256(digits, scale)) if digits <= _MOST_DIGITS else _TEXT
        if logical == "uuid":
            return Shape(pa.string(), lambda value: str(uuid.UUID(bytes=value) if isinstance(value, bytes) else value))
        if (kind, logical) in _TIMES:
            if not keeps_times:
                del schema["logicalType"]
            return Shape(_TIMES[kind, logical])
        return Shape(pa.binary()) if kind == "fixed" else self.of(kind)

    def of(self, schema: Any, keeps_times: bool = False) -> Shape:
        if isinstance(schema, list):
            return self._union(schema)
        if isinstance(schema, str):  # A name that is not yet known is that of a record which holds itself.
            return Shape(_PRIMITIVES[schema]) if schema in _PRIMITIVES else self._named.get(schema, _TEXT)
        shape = self._of_complex(schema, keeps_times)
        if "name" in schema:
            self._named[schema["name"]] = shape
        return shape

    def fields_of(self, record: dict[str, Any]) -> dict[str, Shape]:
        return {field["name"]: self.of(field["type"]) for field in record["fields"]}


def _groups(blocks: Iterator[Any], size: ChunkSize) -> Iterator[list[Any]]:
    """Decodes blocks, and gathers their records until there are enough, or they take many bytes."""
    records: list[Any] = []
    held = 0
    for block in blocks:
        records += block
        held += block.size
        if len(records) >= min(size.rows, _ROWS_AT_ONCE) or 8 * held >= size.bytes:
            yield records
            records, held = [], 0
    yield records


class AvroFormat(TableFormat[AvroSource]):
    extensions = (".avro",)
    title = "Avro"
    failures = (Exception,)  # fastavro raises whatever a damaged file leads it to.

    def open(self, stored: BinaryIO, file: File) -> OpenTable:
        import fastavro

        blocks = fastavro.block_reader(stored)
        schema = blocks.writer_schema
        if not isinstance(schema, dict) or schema["type"] != "record":
            raise ValueError("its items are not records, so they have no columns.")
        fields = _Shapes().fields_of(schema)

        def read(names: list[str], size: ChunkSize) -> Iterator[pa.RecordBatch]:
            shape = _record({name: fields[name] for name in names})
            for records in _groups(iter(blocks), size):
                rows = list(map(shape.prepare, records)) if shape.prepare else records
                yield from pa.Table.from_struct_array(pa.array(rows, shape.type)).to_batches()

        return OpenTable(pa.schema(list(_record(fields).type)), read)
