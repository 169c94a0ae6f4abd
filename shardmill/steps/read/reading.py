"""Notes how a block's columns were read, so that a version can read later rows in the same way."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from shardmill.sources.base import Format
from shardmill.spec.choosing.sections import written_columns
from shardmill.spec.columns import resolve_columns
from shardmill.spec.features import Features
from shardmill.validation.lists import flatten_levels
from shardmill.versions.stored_config import MOST_COLUMNS, TEXT, Reading


def with_named_ranges(features: Features) -> Features:
    """Picks out the features that have a range which only a header can expand."""
    ranged = {name: item for name, item in features.items() if ".." in " ".join(written_columns(name, item))}
    unaided = resolve_columns(ranged, [], "", any_absent=True)
    return {name: ranged[name] for name, columns in unaided.items() if ".." in " ".join(columns)}


def ranges_in(header: Sequence[str], features: Features) -> dict[str, list[str]]:
    """Lists the columns of each feature that has such a range."""
    ranged = with_named_ranges(features)
    return resolve_columns(ranged, header, "", any_absent=True) if ranged else {}


def _value_type(column: pa.Array) -> str | None:
    kind = flatten_levels(column.slice(0, 0))[0].type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    try:
        return None if pa.types.is_null(kind) else str(pa.type_for_alias(str(kind)))
    except ValueError:  # It has parameters, as a decimal has.
        return None


def value_types(columns: Mapping[str, pa.Array], format: Format[Any, Any]) -> dict[str, str | None]:
    """Names the type of the single values in each column."""
    texts = {
        name
        for name in columns
        if format.gives_text and columns[name].type != pa.binary() and not format.is_binary(name)
    }
    return {name: TEXT if name in texts else _value_type(column) for name, column in columns.items()}


def merge_readings(readings: Iterable[Reading]) -> Reading:
    """Joins those of all blocks, in source order. The first to know a thing decides, but decimal marks must agree."""
    merged, marks = Reading(), set()
    columns: set[str] = set()
    for reading in readings:
        merged.ranges = reading.ranges | merged.ranges
        for name, kind in reading.transform_columns.items():
            merged.transform_columns[name] = merged.transform_columns.get(name) or kind
        columns.update(reading.columns)
        if reading.decimal:
            marks.add(reading.decimal)
    merged.decimal = marks.pop() if len(marks) == 1 else None
    merged.columns = sorted(columns)[:MOST_COLUMNS]
    return merged
