"""Splits cells into single values: one each, several to a cell, or one from each of several columns."""

from __future__ import annotations

import ast
import contextlib
import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import codec
from shardmill.codec import arrow
from shardmill.codec.data import Flags, offsets_of
from shardmill.reasons import Reason
from shardmill.spec.features.base import ValueFeature
from shardmill.validation import text
from shardmill.validation.findings import Fault
from shardmill.validation.lists import Items, as_scalars, flatten_lists

_GAP = r"(?:\A|[,\[])\s*,|,\s*(?:\z|\])"
_BRACKETED = r"\A\[([^\[\]]*)\]\z"
_NUMBER = r"[+-]?[0-9.]+(?:[eE][+-]?[0-9]+)?"
_NUMBER_LIST = rf"\A\[\s*{_NUMBER}(?:(?:\s*,\s*|\s+){_NUMBER})*\s*\]\z"
_OTHER_LIST = r"""\A\[[^\[\]]*(?:,|['"]\s+['"])[^\[\]]*\]\z"""
_UNQUOTED = Reason(
    "looks like a list, but not as JSON or Python writes one",
    'If the brackets are part of the text, set `separator: ","`. Otherwise export it as JSON, or split it in `sql`.',
)
_QUOTED = r""" "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' """.replace(" ", "")
_QUOTED_LIST = rf"\A\[\s*(?:(?:{_QUOTED})\s*(?:,\s*(?:{_QUOTED})\s*)*)?\]\z"


def _items(lists: pa.Array, faults: list[Fault]) -> Items:
    return Items(text.as_binary(lists.values), arrow.offsets(lists).astype(np.int64, copy=False), faults)


def _split_words(cells: pa.Array) -> pa.Array:
    cells = text.trim(cells)
    return pc.ascii_split_whitespace(text.as_string(arrow.with_nulls(cells, text.is_empty(cells))))


def _without_punctuation(cells: pa.Array) -> pa.Array:
    translation = np.arange(256, dtype=np.uint8)
    translation[list(b"[],")] = ord(" ")
    bounds = arrow.offsets(cells).astype(np.int64)
    return arrow.binary_array(translation[arrow.content(cells)], bounds - bounds[0])


def _misshapen(cells: pa.Array, items: Items, feature: ValueFeature) -> Flags:
    """Finds cells like `[[1, 2, 3], [4]]`, whose nesting is not the feature's shape."""
    assert items.row_splits is not None
    nested = text.matches(cells, r"\[\s*\[")
    if not nested.any():
        return nested
    lengths, wrong = np.diff(items.row_splits), np.zeros(len(cells), np.bool_)
    size = np.ones(len(cells), np.int64)
    for depth in range(1, len(feature.shape)):
        size *= feature.shape[-depth] or lengths // feature.stride
        groups = _items(pc.split_pattern_regex(cells, r"\]\s*" * depth), [])
        assert groups.row_splits is not None
        found = np.diff(arrow.offsets(_split_words(_without_punctuation(groups.values))))
        wrong |= groups.any_in_row((found != 0) & (found != np.repeat(size, np.diff(groups.row_splits))))
    return wrong & nested


def _split_numbers(cells: pa.Array, feature: ValueFeature) -> Items:
    wants_integers = feature.number_type is not None and feature.number_type.kind != "f"
    if wants_integers and (plain := codec.read_integers(arrow.spans(cells))):
        return Items(arrow.number_array(plain[0]), plain[1], [])
    if not text.holds_any(cells, b"[],"):
        return _items(_split_words(cells), [])
    unpaired = pc.not_equal(pc.count_substring(cells, "["), pc.count_substring(cells, "]"))
    items = _items(_split_words(_without_punctuation(cells)), [])
    faults = [
        Fault(arrow.flags(unpaired), Reason("has a bracket with no partner")),
        Fault(text.matches(cells, _GAP), Reason("has a comma with no value beside it")),
    ]
    if len(feature.shape) > 1:
        faults.append(Fault(_misshapen(cells, items, feature), Reason(f"does not have the shape {feature.shape_text}")))
    return items._replace(faults=faults)


def _quoted_list(cell: bytes) -> list[bytes] | None:
    """Parses a list of strings as JSON or Python writes it."""
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError):
            return [item.encode() for item in parse(cell.decode())]
    return None


def _split_at(cells: pa.Array, separator: str) -> Items:
    if separator == " ":
        return _items(_split_words(cells), [])
    items = _items(pc.split_pattern(arrow.with_nulls(cells, text.is_empty(text.trim(cells))), separator), [])
    return items._replace(values=text.trim(items.values))


def _without_brackets(cells: pa.Array, feature: ValueFeature) -> pa.Array:
    """Unwraps the lists that have no quotes. Among strings those are lists of numbers, since `[UNK]` may be text."""
    inside = text.trim(pc.replace_substring_regex(cells, _BRACKETED, r"\1"))
    if feature.is_legacy:
        return inside if feature.list_syntax == "names" else cells
    numbers = pc.replace_substring_regex(inside, r"\s*,\s*|\s+", ",")
    return pc.if_else(text.matches(cells, _NUMBER_LIST), numbers, inside if feature.list_syntax == "names" else cells)


def _split_strings(cells: pa.Array, feature: ValueFeature) -> Items:
    cells = text.trim(cells)
    if not text.holds_any(cells, b"["):
        return _split_at(cells, ",")
    listed = text.matches(cells, _QUOTED_LIST)
    unlisted = _without_brackets(arrow.with_nulls(cells, listed), feature)
    faults = [] if feature.is_legacy else [Fault(text.matches(unlisted, _OTHER_LIST), _UNQUOTED)]
    items = _split_at(unlisted, ",")._replace(faults=faults)
    if not listed.any():
        return items
    spellings = cells.filter(listed).dictionary_encode()
    parsed = pa.array(map(_quoted_list, spellings.dictionary.to_pylist()), pa.large_list(items.values.type))
    rows = np.arange(len(cells))
    rows[listed] = len(cells) + arrow.numbers(spellings.indices)
    assert items.row_splits is not None
    lists = pa.concat_arrays([arrow.list_array(items.values, items.row_splits), parsed]).take(rows)
    return _items(lists, [*faults, Fault(arrow.flags(lists.is_null()), Reason("is not a valid list"))])


def _stack(columns: Sequence[Items]) -> Items:
    values = [column.values for column in columns]
    if len({item.type for item in values}) > 1:
        values = [text.from_any(item).cast(pa.large_binary()) for item in values]
    rows, width = len(values[0]), len(values)
    by_row = np.arange(rows * width).reshape(width, rows).T.ravel()
    faults = [fault for column in columns for fault in column.faults]
    return Items(pa.concat_arrays(values).take(by_row), offsets_of(np.full(rows, width)), faults)


def _unite(column: pa.UnionArray, feature: ValueFeature) -> Items:
    """Splits each row of a union as it would be split among rows of its own type.

    The values become text, which every type can parse. Numbers and times keep their types, since text would
    round the former, and a `format` is only for text.
    """
    which, members = arrow.union_members(column)
    parts = [_items_in(member, feature) for member in members]
    arrays, counts = [part.values for part in parts], [len(part.values) for part in parts]
    starts = offsets_of(np.array(counts))
    if feature.time_unit or feature.number_type:
        padded = [
            [pa.nulls(starts[n], a.type), a, pa.nulls(starts[-1] - starts[n + 1], a.type)] for n, a in enumerate(arrays)
        ]
        codes = pa.array(np.repeat(np.arange(len(parts), dtype=np.int8), counts))
        values = pa.UnionArray.from_sparse(codes, list(map(pa.concat_arrays, padded)))
    else:
        values = pa.concat_arrays([text.from_any(array).cast(pa.large_binary()) for array in arrays])
    lists = [arrow.list_array(values, part.splits + start) for part, start in zip(parts, starts, strict=False)]
    chosen = pa.concat_arrays(lists).take(which * len(column) + np.arange(len(column)))
    faults = [Fault(f.where & (which == index), f.reason) for index, part in enumerate(parts) for f in part.faults]
    null_rows = np.choose(which, [arrow.flags(member.is_null()) for member in members])
    return Items(*arrow.unpack_lists(chosen), faults, null_rows)


def _items_in(column: pa.Array, feature: ValueFeature) -> Items:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_union(column.type):
        return _unite(column, feature)
    if arrow.is_list(column.type):
        return flatten_lists(column, feature)
    if not feature.shape:
        return Items(column, None, [])
    null_rows = arrow.flags(column.is_null())
    if not text.is_text(column.type):
        return Items(column.drop_null(), offsets_of(~null_rows), [], null_rows)
    if feature.separator:
        return _split_at(text.as_binary(column), feature.separator)._replace(null_rows=null_rows)
    split = _split_numbers if feature.list_syntax == "numbers" else _split_strings
    return split(text.as_binary(column), feature)._replace(null_rows=null_rows)


def _scalars_in(column: pa.Array, feature: ValueFeature) -> Items:
    items = _items_in(column, feature)
    return items if items.row_splits is None else as_scalars(items)


def items_of(columns: Sequence[pa.Array], feature: ValueFeature) -> Items:
    """Splits a feature's columns into the single values of each row."""
    if len(columns) > 1:
        scalar = feature.model_copy(update={"shape": ()})
        return _stack([_scalars_in(column, scalar) for column in columns])
    return _items_in(columns[0], feature) if feature.shape else _scalars_in(columns[0], feature)
