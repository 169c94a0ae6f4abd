"""Reads a Dataset into an Arrow table, with stored values turned back into what they stand for."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.codec.data import Spans
from shardmill.errors import ConfigError, DataError
from shardmill.reader.context import ReadContext
from shardmill.reader.elements import arrow_leaves, collate, structure
from shardmill.reader.elements.decoders import Meaning
from shardmill.reader.elements.ragged import Ragged
from shardmill.reader.frameworks.ids import with_values_for_ids
from shardmill.reader.iterator import DatasetIterator
from shardmill.reader.nodes import IndexedNode, Node
from shardmill.reader.ops.batch import Batch, Unbatch
from shardmill.reader.ops.interleave import Interleave
from shardmill.reader.ops.repeat import StreamRepeat
from shardmill.reader.ops.slicing import StreamTake
from shardmill.reader.sources.version import Load
from shardmill.spec.features import AnyFeature, present_name, shape_name

_ELEMENTS_AT_ONCE = 1024


# From arrays to columns


def _from_batch(leaf: Any) -> pa.Array:
    """Converts one feature of a batch. Each dimension after the first becomes a level of lists."""
    leaf = arrow_leaves.to_numpy(leaf)
    if isinstance(leaf, Ragged):
        if leaf.axis and len(leaf):
            return arrow.from_ndarrays(list(leaf))
        return arrow.list_array(_from_batch(leaf.values), np.asarray(leaf.row_splits))
    array = collate.to_array(leaf)
    if array.dtype.kind == "O" and (not array.size or isinstance(array.flat[0], bytes)):
        return arrow.from_ndarray(array, pa.large_binary())
    return arrow.from_ndarray(array)


def _from_elements(path: structure.Path, leaves: Sequence[Any]) -> pa.Array:
    """Converts one feature of some elements. Its shapes may differ, as those of photos do."""
    try:
        return _from_batch(collate.stack_leaves(path, leaves))
    except collate.ShapeMismatch:
        arrays = [collate.to_array(leaf) for leaf in leaves]
        if len({array.ndim for array in arrays}) > 1:
            raise
        return arrow.from_ndarrays(arrays)


def _column_name(path: structure.Path) -> str:
    return ".".join(map(str, path))


def _table(convert: Callable[[structure.Path, Sequence[Any]], pa.Array], elements: Sequence[Any]) -> pa.Table:
    """Makes a column of each leaf of some dicts. A nested one is named by its keys, with dots."""
    if not isinstance(elements[0], Mapping):
        raise ConfigError(
            f"A table is made of dicts, but an element is {structure.outline(elements[0])}. "
            'Name its parts first, as with map(lambda x: {"x": x}).'
        )

    def convert_named(path: structure.Path, leaves: Sequence[Any]) -> pa.Array:
        try:
            return convert(path, leaves)
        except pa.ArrowException as error:
            name = structure.name_of(path)
            raise DataError(f"A table cannot hold {name}: {error}. Convert or remove it in a map.") from None

    columns = structure.leaves(structure.combine(convert_named, elements))
    return pa.table({_column_name(path): column for path, column in columns})


def _table_of_batch(batch: Any) -> pa.Table:
    if isinstance(batch, Mapping):
        collate.count_elements(collate.as_batch(batch))  # It raises if the first dimensions differ.
    return _table(lambda _, leaves: _from_batch(leaves[0]), [batch])


# Reading


def _is_endless(node: Node) -> bool:
    if isinstance(node, IndexedNode):
        return node.size == math.inf
    if isinstance(node, StreamRepeat) and node.rounds == math.inf:
        return True
    return len(node.parents) == 1 and not isinstance(node, StreamTake) and _is_endless(node.parent)


def _batch_depth(node: Node) -> int:
    """Counts how many times the pipeline's records have been batched."""
    if not node.parents or isinstance(node, Interleave):
        return 0
    return max(0, _batch_depth(node.parent) + node.makes_batches - isinstance(node, Unbatch))


def _is_parsed_at_once(node: IndexedNode) -> bool:
    """Checks whether many elements can be made as one batch: they come from no user's code, and have one shape."""
    if isinstance(node, Load):
        return not node.decoder.decodes_images
    return node.is_columnar or (node.keeps_columnar and all(map(_is_parsed_at_once, node.parents)))


def _read(node: Node) -> Iterator[pa.Table]:
    while _batch_depth(node) > 1:
        node = Unbatch(node)
    is_batched = _batch_depth(node) == 1
    if not is_batched and isinstance(node, IndexedNode) and _is_parsed_at_once(node):
        node, is_batched = Batch(node, node.fetch_size, drop_remainder=False, padding=None), True
    with contextlib.closing(DatasetIterator(node)) as elements:
        if is_batched:
            yield from map(_table_of_batch, elements)
        else:
            while some := list(itertools.islice(elements, _ELEMENTS_AT_ONCE)):
                yield _table(_from_elements, some)


def _no_rows(node: Node) -> pa.Table:
    """Makes an empty table, with the columns of the `load` that the pipeline starts from, if it has one."""
    source = next(node.walk())
    if not isinstance(source, Load):
        return pa.table({})
    with ReadContext(0) as context:
        batch = source.decode(Spans.of([]), np.empty(0, np.int64), False, context.pool)
    return pa.table({_column_name(path): _from_batch(leaf)[:0] for path, leaf in structure.leaves(batch)})


def _joined(tables: list[pa.Table]) -> pa.Table:
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(f"The elements do not fit one table: {error}. Give each feature one type in a map.") from None


# From stored values to their meanings


def _kind(feature: AnyFeature) -> object:
    return feature.type, feature.class_names, feature.first_class_id, feature.time_unit


def meanings_of(node: Node) -> dict[str, Meaning]:
    """Collects the features of every `load` in the pipeline, by the names of their columns."""
    meanings: dict[str, Meaning] = {}
    for source in node.walk():
        for path, meaning in source.decoder.meanings().items() if isinstance(source, Load) else ():
            name = _column_name(path)
            if _kind(meanings.setdefault(name, meaning).feature) != _kind(meaning.feature):
                raise ConfigError(
                    f"Feature {name!r} differs in its type, classes or unit among the datasets that were loaded. "
                    "Make a table of each, and join those."
                )
    return meanings


def _as_classes(ids: pa.Array, feature: AnyFeature) -> pa.Array:
    names = pa.array(feature.class_names, pa.string())
    indices = pc.subtract(ids, feature.first_class_id).cast(pa.int32())
    return pa.DictionaryArray.from_arrays(indices, names, ordered=feature.has_ordered_classes)


def _restored(values: pa.Array, meaning: Meaning) -> pa.Array:
    """Turns a feature's values into text, classes or times. Those that a map gave another type stay as they are."""
    if arrow.is_list(values.type):
        items, row_splits = arrow.unpack_lists(values)
        lists = arrow.list_array(_restored(items, meaning), row_splits)
        return arrow.with_nulls(lists, arrow.flags(values.is_null()))
    feature, absent_mark = meaning
    if absent_mark is not None and (pa.types.is_signed_integer(values.type) or pa.types.is_floating(values.type)):
        values = arrow.with_nulls(values, values.to_numpy(zero_copy_only=False) == absent_mark)
    if values.type == pa.large_binary() and feature.type == "string":
        return values.cast(pa.large_string())
    if values.type == pa.int64() and feature.class_names is not None:
        return _as_classes(values, feature)
    if values.type == pa.int64() and feature.time_unit:
        return values.cast(pa.timestamp(feature.time_unit, feature.time_zone))
    return values


def _fold(table: pa.Table, name: str, meaning: Meaning) -> pa.Table:
    """Restores one feature's column, and removes the columns that only describe it."""
    column, feature = arrow.whole(table[name]), meaning.feature
    if feature.optional and present_name(name) in table.column_names:
        column = arrow.with_nulls(column, ~arrow.flags(arrow.whole(table[present_name(name)])))
        table = table.drop_columns(present_name(name))
    if feature.stores_shape and arrow.is_list(column.type) and shape_name(name) in table.column_names:
        table = table.drop_columns(shape_name(name))
    try:
        column = _restored(column, meaning)
    except pa.ArrowException as error:
        raise DataError(
            f"Feature {name!r} no longer holds the values of a {feature.type}: {error}. "
            "Give it another name in the step that changes it."
        ) from None
    return table.set_column(table.column_names.index(name), name, column)


def to_arrow(node: Node, decode: bool = False) -> pa.Table:
    """Reads one epoch into a table."""
    if _is_endless(node):
        raise ConfigError("This dataset repeats for ever, so no table can hold it. Call take(count) first.")
    meanings, tables = meanings_of(node), list(_read(node))
    table = _joined(tables) if tables else _no_rows(node)
    tables.clear()  # So that each column's parts are freed as it is joined.
    for name, meaning in meanings.items():
        if name in table.column_names:
            table = _fold(table, name, meaning)
    return with_values_for_ids(table, node) if decode else table
