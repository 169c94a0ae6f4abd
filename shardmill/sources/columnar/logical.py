"""Arrow's extension types, views and run-end encoding, as the plain types that validation reads."""

from __future__ import annotations

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.spec.features import AnyFeature

_UUID_LENGTH = 36
_UUID_DIGITS = np.delete(np.arange(_UUID_LENGTH), [8, 13, 18, 23])
"""Where the digits are, among the hyphens."""


def is_list_view(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListViewType | pa.LargeListViewType)


def _is_plain(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType | pa.RunEndEncodedType) or is_list_view(kind):
        return False
    if pa.types.is_dictionary(kind):
        return _is_plain(kind.value_type)
    if kind in (pa.string_view(), pa.binary_view()):
        return False
    return all(_is_plain(kind.field(index).type) for index in range(kind.num_fields))


def _spell_uuids(uuids: pa.Array) -> pa.Array:
    """Writes 16 bytes each as lower-case digits with hyphens."""
    digits = arrow.content(uuids.fill_null(bytes(16)).cast(pa.large_binary())).tobytes().hex().encode()
    spelt = np.full((len(uuids), _UUID_LENGTH), ord("-"), np.uint8)
    spelt[:, _UUID_DIGITS] = np.frombuffer(digits, np.uint8).reshape(-1, len(_UUID_DIGITS))
    cells = arrow.binary_array(spelt.ravel(), np.arange(len(uuids) + 1) * _UUID_LENGTH)
    return arrow.with_nulls(cells.view(pa.large_string()), arrow.flags(uuids.is_null()))


def _nest_tensors(tensors: pa.FixedShapeTensorArray) -> pa.Array:
    """Turns tensors into nested lists, with their axes in logical order."""
    values, row_splits = arrow.unpack_lists(tensors.storage)
    shape, permutation = tensors.type.shape or [1], tensors.type.permutation
    if permutation and permutation != sorted(permutation):
        stored = np.arange(len(values)).reshape(-1, *shape)
        values = values.take(stored.transpose(0, *(axis + 1 for axis in permutation)).ravel())
        shape = [shape[axis] for axis in permutation]
    if not math.prod(shape):
        return tensors.storage
    for size in reversed(shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    return arrow.with_nulls(
        arrow.list_array(values, row_splits // math.prod(shape[1:])), arrow.flags(tensors.is_null())
    )


def _from_extension(array: pa.ExtensionArray) -> pa.Array:
    match array.type.extension_name:
        case "arrow.uuid":
            return _spell_uuids(array.storage)
        case "arrow.bool8":
            return array.storage.cast(pa.bool_())
        case "arrow.fixed_shape_tensor":
            return _nest_tensors(array)
    return array.storage


def plain_for(feature: AnyFeature | None, array: pa.Array) -> pa.Array:
    """Converts a column for the feature that reads it. One of type `bytes` takes UUIDs as they are stored."""
    keeps_bytes = feature is not None and feature.type == "bytes" and array.type == pa.uuid()
    return to_plain(array.storage if keeps_bytes else array)


def to_plain(array: pa.Array) -> pa.Array:
    """Converts a column to plain types, at every depth. One that is already plain is returned as it is."""
    kind = array.type
    if _is_plain(kind):
        return array
    if isinstance(kind, pa.BaseExtensionType):
        return to_plain(_from_extension(array))
    if pa.types.is_run_end_encoded(kind):
        return to_plain(pc.run_end_decode(array))
    if pa.types.is_dictionary(kind):
        return to_plain(array.dictionary).take(array.indices)
    if pa.types.is_struct(kind):
        fields = [to_plain(field) for field in array.flatten()]
        return pa.StructArray.from_arrays(fields, [field.name for field in kind], mask=array.is_null())
    if arrow.is_list(kind) or is_list_view(kind):
        values, row_splits = arrow.unpack_lists(array)
        return arrow.with_nulls(arrow.list_array(to_plain(values), row_splits), arrow.flags(array.is_null()))
    if kind == pa.string_view():
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary()) if kind == pa.binary_view() else array
