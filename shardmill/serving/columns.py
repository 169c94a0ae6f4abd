"""Turns the columns that were given into those that a build would have parsed from its source."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardmill import messages
from shardmill.bisection import bisect_failures
from shardmill.codec import arrow
from shardmill.serving.faults import RowFault
from shardmill.serving.rows import Given
from shardmill.sources.base import Wanted
from shardmill.sources.textual.decimals import standardize_columns
from shardmill.steps.usercode.calling import call_on_rows
from shardmill.validation import text
from shardmill.validation.lists import flatten_levels
from shardmill.versions.stored_config import TEXT

Transform = Callable[[pa.RecordBatch], Any]


def _is_string(array: pa.Array) -> bool:
    return array.type in (pa.string(), pa.large_string())


def with_plain_numbers(given: Given, wanted: Wanted, mark: str) -> Given:
    """Reads the numbers that come as text as a CSV file with that decimal mark would have them."""
    numbers = (name for name, feature in wanted.items() if feature and feature.number_type)
    texts = {name: item.cast(pa.binary()) for name in numbers for item in given.arrays[name] if _is_string(item)}
    arrays = dict(given.arrays)
    for name, cells, misread in standardize_columns(texts, wanted, mark):
        if misread.any():
            row = int(misread.argmax())
            raise RowFault(
                row,
                f"the column {messages.quote(name)} has {messages.quote(texts[name][row].as_py())}, but the dataset's "
                f"decimal mark is {mark!r}.\nWrite it with that mark, or give a number in place of text.",
            )
        arrays[name] = [text.as_string(cells) if _is_string(item) else item for item in arrays[name]]
    return given._replace(arrays=arrays)


def _cast(array: pa.Array, kind: str) -> pa.Array:
    """Casts the single values of scalars or lists. Raises ArrowException."""
    values, levels = flatten_levels(array)
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    target = pa.string() if kind == TEXT else pa.type_for_alias(kind)
    takes_empty_text = bool(levels) if kind == TEXT else text.is_text(target)
    if text.is_text(values.type) and not takes_empty_text:
        values = arrow.with_nulls(values, text.is_empty(values))
    values = values.cast(target, safe=not pa.types.is_floating(target))
    for splits in reversed(levels):
        values = arrow.list_array(values, splits)
    return arrow.with_nulls(values, arrow.flags(array.is_null()))


def _as_in_source(name: str, array: pa.Array, kind: str) -> pa.Array:
    parts = []
    for row, outcome in bisect_failures(
        lambda start, end: _cast(array[start:end], kind), len(array), pa.ArrowException
    ):
        if isinstance(outcome, Exception):
            shown = messages.quote(array[row].as_py())
            raise RowFault(row, f"the column {messages.quote(name)} must be {kind}, and has {shown}.")
        parts.append(outcome)
    return pa.concat_arrays(parts)


def _python_spelling(array: pa.Array) -> pa.Array | None:
    """Spells single floats or booleans as Python does, if that differs from Arrow's `17` and `true`."""
    if pa.types.is_boolean(array.type):
        return pc.ascii_capitalize(array.cast(pa.string()))
    if pa.types.is_floating(array.type) and pc.any(pc.equal(pc.floor(array), array)).as_py():
        return pc.replace_substring_regex(array.cast(pa.string()), r"\A(-?[0-9]+)\z", r"\1.0")
    return None


def in_other_spellings(given: Given, types: dict[str, str | None], spells_bools: bool) -> Given | None:
    """Respells the typed values that a `transform` gets as text. It is None if each has only one likely spelling."""
    arrays, has_others = dict(given.arrays), False
    for name in (name for name, kind in types.items() if kind == TEXT):
        for index, array in enumerate(given.arrays[name]):
            if (spells_bools or array.type != pa.bool_()) and (spelt := _python_spelling(array)) is not None:
                arrays[name], has_others = [*arrays[name][:index], spelt, *arrays[name][index + 1 :]], True
    return given._replace(arrays=arrays) if has_others else None


def source_batch(given: Given, types: dict[str, str | None]) -> pa.RecordBatch:
    """Makes what a `transform` got in the build: all of the source's columns, in its names and its types."""
    arrays = dict(given.arrays)
    for name, kind in types.items():
        if kind:
            arrays[name] = [_as_in_source(name, item, kind) for item in arrays[name] or [pa.nulls(given.size)]]
    return pa.record_batch({name: Given(given.size, arrays).column(name) for name in types})


def transformed(batch: pa.RecordBatch, transform: Transform) -> pa.RecordBatch:
    """Calls a `transform`. Raises RowFault for the first row that it fails on."""
    doer, place = "The transform", "this batch"
    called = call_on_rows(transform, batch, 0, doer, place)
    for row, error in called.failures.items():
        problem = f"it makes the transform fail with {type(error).__name__}: {messages.shorten(str(error), 500)}"
        raise RowFault(row, problem) from error
    return called.joined(doer, place)
