"""Arrow arrays as a spool's columns, which hold single values or lists of them, and never structs."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.objects import as_cells
from shardmill.sources.columnar.logical import is_list_view, to_plain
from shardmill.sources.python.needed import NeededColumns
from shardmill.sources.python.parts import PartColumn, Role


def unfit_column(name: str, description: str, rows: int) -> PartColumn:
    """Makes a column that no feature can hold. That is an error only if one is to read it."""
    return PartColumn(name, pa.repeat(description, rows), Role.UNFIT)


def _is_foreign(kind: pa.DataType) -> bool:
    """Checks for a type whose values mean nothing as numbers or text, such as pandas' periods and intervals."""
    if isinstance(kind, pa.BaseExtensionType):
        return kind.extension_name.startswith("pandas.")
    return pa.types.is_union(kind) or pa.types.is_interval(kind)


def _in_lists(name: str, lists: pa.Array) -> Iterator[PartColumn]:
    items, row_splits = arrow.unpack_lists(lists)
    for column in columns_of(pa.field(f"{name}[]", items.type), items):
        inner_name = column.name.removesuffix("[]")
        if column.role is Role.UNFIT:
            yield unfit_column(inner_name, f"a list of {items.type}", len(lists))
        else:
            values = arrow.with_nulls(arrow.list_array(column.values, row_splits), arrow.flags(lists.is_null()))
            yield PartColumn(inner_name, values, column.role)


def columns_of(field: pa.Field, array: pa.Array, needed: NeededColumns | None = None) -> Iterator[PartColumn]:
    """Makes the columns of an array: one, or one for each field inside it, named as `a.b` or `a[].b`."""
    name, kind = field.name, array.type
    if _is_foreign(kind):
        yield unfit_column(name, f"a value of type {kind}", len(array))
    elif isinstance(kind, pa.BaseExtensionType | pa.RunEndEncodedType):
        yield from columns_of(field, to_plain(array), needed)
    elif needed and needed.take_whole(name):
        yield PartColumn(name, as_cells(to_plain(array)))
    elif pa.types.is_struct(kind) and kind.num_fields:
        for inner, values in zip(kind, array.flatten(), strict=True):
            yield from columns_of(inner.with_name(f"{name}.{inner.name}"), values, needed)
    elif pa.types.is_struct(kind):
        yield PartColumn(name, pa.nulls(len(array)))
    elif arrow.is_list(kind) or is_list_view(kind):
        yield from _in_lists(name, array)
    elif pa.types.is_dictionary(kind):
        # Polars lists a Categorical's values as it meets them. Only its Enum has an order.
        is_a_set = any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ())
        values = pa.DictionaryArray.from_arrays(array.indices, to_plain(array.dictionary), ordered=kind.ordered)
        yield PartColumn(name, values, Role.LABEL if is_a_set else Role.PLAIN)
    else:
        yield PartColumn(name, to_plain(array))


def columns_of_batch(batch: pa.RecordBatch, needed: NeededColumns | None = None) -> list[PartColumn]:
    return [
        item
        for field, array in zip(batch.schema, batch.columns, strict=True)
        for item in columns_of(field, array, needed)
    ]
