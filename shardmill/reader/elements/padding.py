"""Pads elements to one shape, and stacks them into a dense batch."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill import codec, messages
from shardmill.codec.data import Array, Spans
from shardmill.errors import ConfigError, DataError
from shardmill.reader.elements import arrow_leaves, collate, structure
from shardmill.reader.elements.ragged import Ragged, zero_of
from shardmill.reader.elements.structure import Path


def _spread(setting: Any, element: Any, argument: str, path: Path = ()) -> dict[Path, Any]:
    """Finds each leaf's setting. A dict may leave features out, and one padding value may serve them all."""
    if not isinstance(element, Mapping | tuple):
        if not isinstance(setting, Mapping):
            return {path: setting}
    elif setting is None or (argument == "padding_values" and not isinstance(setting, Mapping | tuple)):
        return {leaf: setting for leaf, _ in structure.leaves(element, path)}
    elif isinstance(element, Mapping) and isinstance(setting, Mapping):
        unknown = setting.keys() - element.keys()
        if unknown:
            key = unknown.pop()
            suggestion = messages.suggest(str(key), map(str, element))
            raise ConfigError(f"{argument} names {key!r}, which the elements do not have. {suggestion}")
        parts = (_spread(setting.get(key), item, argument, (*path, key)) for key, item in element.items())
        return {leaf: value for part in parts for leaf, value in part.items()}
    elif isinstance(element, tuple) and isinstance(setting, tuple | list) and len(setting) == len(element):
        parts = (_spread(setting[index], item, argument, (*path, index)) for index, item in enumerate(element))
        return {leaf: value for part in parts for leaf, value in part.items()}
    raise ConfigError(
        f"{argument} must follow the elements' structure. For {structure.name_of(path)}, which is "
        f"{structure.outline(element)}, it has {structure.outline(setting)}."
    )


def _longest(name: str, rows: Sequence[Array]) -> list[int]:
    for row in rows:
        if row.ndim != rows[0].ndim:
            raise collate.ShapeMismatch(name, rows[0].shape, row.shape, "Padding cannot change the rank.")
    return [max(sizes) for sizes in zip(*(row.shape for row in rows), strict=True)]


def _target_shape(name: str, longest: list[int], wanted: Any) -> list[int]:
    if wanted is None:
        return longest
    sizes = [wanted] if isinstance(wanted, int | np.integer) else list(wanted)
    if len(sizes) != len(longest):
        raise ConfigError(f"padded_shapes gives {name} the shape {sizes}, but it has rank {len(longest)}.")
    target = [most if size is None or size < 0 else int(size) for size, most in zip(sizes, longest, strict=True)]
    if any(most > size for size, most in zip(target, longest, strict=True)):
        raise DataError(f"Cannot pad {name} to {sizes}, since it reaches {longest}. Cut it first, or pad to None.")
    return target


def _fill_value(name: str, value: Any, dtype: np.dtype[Any]) -> Array:
    if value is None:
        return np.array(zero_of(dtype), dtype)
    if dtype.kind == "O":
        return np.array(value.encode() if isinstance(value, str) else value, object)
    if isinstance(value, bytes | str) or (dtype.kind != "f" and np.array(value).astype(dtype) != value):
        raise ConfigError(f"padding_values gives {name} the value {value!r}, which {dtype} cannot hold.")
    return np.array(value, dtype)


@dataclass(frozen=True)
class Padding:
    shapes: Any = None
    values: Any = None
    on_left: bool = False
    unmeasured: Collection[str] | None = None
    """Unless this is None, each feature that has an axis also gets `NAME_length`, except for those named here."""

    def _with_lengths(self, batch: Any, lengths_of: Callable[[str], Any]) -> Any:
        if self.unmeasured is None:
            return batch
        if not isinstance(batch, Mapping):
            raise ConfigError(
                f"lengths=True adds NAME_length to dicts, and the elements are {structure.outline(batch)}."
            )
        names = [name for name, leaf in batch.items() if getattr(leaf, "ndim", 0) > 1 and name not in self.unmeasured]
        if taken := [name for name in names if f"{name}_length" in batch]:
            raise ConfigError(
                f"lengths=True adds '{taken[0]}_length', but the elements have that feature. Rename it in a map."
            )
        return {**batch, **{f"{name}_length": np.asarray(lengths_of(name), np.int64) for name in names}}

    def __call__(self, elements: Sequence[Any], varying_size: int | None = None) -> Any:
        """Pads the elements into a batch. `varying_size` replaces each None in `shapes`."""
        shapes = _spread(self.shapes, elements[0], "padded_shapes")
        values = _spread(self.values, elements[0], "padding_values")

        batch = structure.combine(
            lambda path, leaves: pad_leaves(path, leaves, shapes[path], values[path], varying_size, self.on_left),
            elements,
        )
        return self._with_lengths(batch, lambda name: [_length_of(element[name]) for element in elements])

    def free_paths(self, elements: Sequence[Any], variable: Collection[Path]) -> Iterator[Path]:
        """Yields the leaves that it pads to their longest, if they are `variable` or differ in the elements."""
        shapes: dict[Path, set[tuple[int, ...]]] = {}
        for element in elements:
            for path, leaf in structure.leaves(element):
                shapes.setdefault(path, set()).add((len(leaf),) if isinstance(leaf, Ragged) else np.shape(leaf))
        for path, wanted in _spread(self.shapes, elements[0], "padded_shapes").items() if elements else ():
            is_free = wanted is None or any(size is None or size < 0 for size in np.atleast_1d(wanted).tolist())
            if is_free and (len(shapes[path]) > 1 or (path in variable and shapes[path] != {()})):
                yield path

    def pad_stacked(self, batch: Any) -> Any:
        """Pads elements that are already stacked. The result is the same, and no Python runs for each element."""
        shapes = _spread(self.shapes, batch, "padded_shapes")
        values = _spread(self.values, batch, "padding_values")
        padded = structure.combine(
            lambda path, leaves: _pad_column(path, leaves[0], shapes[path], values[path], self.on_left), [batch]
        )
        return self._with_lengths(padded, lambda name: _lengths_in(arrow_leaves.to_numpy(batch[name])))


def _length_of(leaf: Any) -> int:
    axis = getattr(leaf, "varying_axis", None)
    return leaf.shape[axis] if axis else len(leaf)


def _lengths_in(column: Any) -> Any:
    return column.row_lengths() if isinstance(column, Ragged) else [column.shape[1]] * len(column)


def _corner(inner: Sequence[int], outer: Sequence[int], on_left: bool) -> tuple[slice, ...]:
    """Finds where an array of one shape goes in a padded one of another."""
    return tuple(
        slice(whole - size, whole) if on_left else slice(size) for size, whole in zip(inner, outer, strict=True)
    )


def _pad_column(path: Path, column: Any, wanted: Any, value: Any, on_left: bool) -> Any:
    """Pads one leaf of a batch."""
    column = arrow_leaves.to_numpy(column)
    name = structure.name_of(path)
    if isinstance(column, Ragged):
        if isinstance(column.values, np.ndarray):
            return _pad_ragged(name, column, wanted, value, on_left)
        return pad_leaves(path, list(column), wanted, value, on_left=on_left)
    row_shape = list(getattr(column, "shape", ())[1:])
    shape = _target_shape(name, row_shape, wanted)
    if not shape:
        return column
    batch = np.full((len(column), *shape), _fill_value(name, value, column.dtype))
    batch[_corner(column.shape, batch.shape, on_left)] = column
    return batch


def _pad_ragged(name: str, column: Ragged, wanted: Any, value: Any, on_left: bool) -> Array:
    lengths, axis, step_shape = column.row_lengths(), column.axis, column.values.shape[1:]
    longest = int(lengths.max())
    shape = _target_shape(name, [*step_shape[:axis], longest, *step_shape[axis:]], wanted)
    fill = _fill_value(name, value, column.values.dtype)
    if (
        not axis
        and not on_left
        and tuple(shape[1:]) == step_shape
        and column.values.dtype.kind in "biuf"
        and column.values.size
    ):
        return _pad_ends(column, np.full(shape, fill))
    batch = np.full((len(column), *shape), fill)
    rows = np.moveaxis(batch, axis + 1, 1) if axis else batch
    narrow = np.min_scalar_type(longest)  # Narrow numbers are compared several times as fast.
    filled = np.arange(longest, dtype=narrow) < lengths.astype(narrow)[:, None]
    rows[_corner((len(column), longest, *step_shape), rows.shape, on_left)][filled[:, ::-1] if on_left else filled] = (
        column.values
    )
    return batch


def _pad_ends(column: Ragged, blank: Array) -> Array:
    """Pads numbers whose rows are each the start of a padded one, so that the codec can copy them as bytes."""
    values = np.ascontiguousarray(column.values)
    offsets = column.row_splits.astype(np.int64) * (values.nbytes // len(values))
    padded = codec.pad(Spans.between(values.reshape(-1).view(np.uint8), offsets), blank.tobytes())
    return padded.view(values.dtype).reshape(len(column), *blank.shape)


def pad_leaves(
    path: Path,
    leaves: Sequence[Any],
    wanted: Any = None,
    value: Any = None,
    varying_size: int | None = None,
    on_left: bool = False,
) -> Array:
    """Pads one leaf of each element with `value`, to the shape `wanted` or else the longest, and stacks them."""
    name = structure.name_of(path)
    rows = [leaf.to_dense(value) if isinstance(leaf, Ragged) else collate.to_array(leaf) for leaf in leaves]
    if varying_size is not None:
        wanted = _with_varying_size(wanted, rows[0], varying_size)
    shape = _target_shape(name, _longest(name, rows), wanted)
    if not shape:
        return collate.stack_leaves(path, leaves)
    dtype = np.result_type(*({row.dtype for row in rows if row.size} or [rows[0].dtype]))
    batch = np.full((len(rows), *shape), _fill_value(name, value, dtype))
    for index, row in enumerate(rows):
        batch[index][_corner(row.shape, shape, on_left)] = row
    return batch


def _with_varying_size(wanted: Any, row: Array, size: int) -> list[int]:
    """Puts `size` in place of each free size in `wanted`.

    With no shape given, the axis that varies is a variable-length feature's own, or else the first.
    """
    if wanted is not None:
        return [size if item is None or item < 0 else item for item in np.atleast_1d(wanted).tolist()]
    axis = getattr(row, "varying_axis", None) or 0
    return [size if index == axis else -1 for index in range(row.ndim)]
