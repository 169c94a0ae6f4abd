"""Bridges to TensorFlow, which is imported only when one of them is called."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from shardmill.codec.data import Array
from shardmill.errors import ConfigError
from shardmill.reader.elements import arrow_leaves, collate, structure
from shardmill.reader.elements.ragged import Ragged
from shardmill.reader.iterator import DatasetIterator, peek
from shardmill.reader.nodes import Node, known_length
from shardmill.reader.ops.batch import Batching
from shardmill.spec import features as spec
from shardmill.versions.locate import open_version


def _leaf_spec(tf: Any, leaf: Any, batched: bool, padded: bool) -> Any:
    leaf = arrow_leaves.to_numpy(leaf)
    if isinstance(leaf, Ragged):
        if leaf.axis:
            raise ConfigError("A tf.RaggedTensor varies in its first dimension alone. Use padded_batch.")
        inner = _leaf_spec(tf, leaf.values, True, False)
        return tf.RaggedTensorSpec([None, *inner.shape], inner.dtype, getattr(inner, "ragged_rank", 0) + 1)
    array = collate.to_array(leaf)
    free = {0} if batched else {getattr(leaf, "varying_axis", None)}
    if padded:  # All but the last axis of matrices and images.
        free = set(range(max(array.ndim - 1, 2)))
    shape = [None if axis in free else size for axis, size in enumerate(array.shape)]
    return tf.TensorSpec(shape, _dtype(tf, array))


def _to_tensor(tf: Any, leaf: Any) -> Any:
    if not isinstance(leaf, Ragged):
        return leaf
    if isinstance(leaf.values, Ragged):
        values = _to_tensor(tf, leaf.values)
    else:
        values = tf.constant(leaf.values, _dtype(tf, leaf.values))
    return tf.RaggedTensor.from_row_splits(values, leaf.row_splits, validate=False)


def _dtype(tf: Any, array: Array) -> Any:
    return tf.string if array.dtype.kind == "O" else array.dtype


def _check_shapes(element: Any, signature: Any) -> None:
    for (path, leaf), (_, wanted) in zip(structure.leaves(element), structure.leaves(signature), strict=False):
        if hasattr(leaf, "shape") and not wanted.shape.is_compatible_with(leaf.shape):
            raise ConfigError(
                f"The shape of {structure.name_of(path)} was {wanted.shape} at first, and is now {leaf.shape}. "
                "Pass to_tf_dataset an output_signature with None for the sizes that vary."
            )


def _infer_signature(tf: Any, node: Node) -> Any:
    first = peek(node)
    if not first:
        raise ConfigError("This dataset is empty, so it needs an output_signature.")
    batching = [step for step in node.walk() if isinstance(step, Batching)]
    padded = any(step.padding for step in batching)
    return structure.map_leaves(lambda leaf: _leaf_spec(tf, leaf, bool(batching), padded), first[0])


def to_tf_dataset(node: Node, signature: Any) -> Any:
    """Wraps a pipeline in a `tf.data.Dataset`. With no signature, it takes one from the first element."""
    import tensorflow as tf

    inferred = signature is None
    if inferred:
        signature = _infer_signature(tf, node)

    def elements() -> Iterator[Any]:
        for element in DatasetIterator(node):
            if inferred:
                _check_shapes(element, signature)
            yield structure.map_leaves(lambda leaf: _to_tensor(tf, arrow_leaves.to_numpy(leaf)), element)

    dataset = tf.data.Dataset.from_generator(elements, output_signature=signature)
    length = known_length(node)
    return dataset if length is None else dataset.apply(tf.data.experimental.assert_cardinality(length))


def tf_feature_spec(path: str | os.PathLike[str], *, version: str | None = None) -> dict[str, Any]:
    """Describes a dataset's features as a spec for `tf.io.parse_example`.

    Variable-length and optional features are ragged, with boxes in rows of four. Images and `raw` features
    are strings.
    """
    import tensorflow as tf

    dtypes = {"int64": tf.int64, "float32": tf.float32, "bytes": tf.string}
    stored: dict[str, Any] = {}
    for name, feature in open_version(os.path.expanduser(path), version).manifest.features.items():
        shapes = {name: (feature.stored_shape, feature.stored_kind)}
        if feature.stores_shape:
            shapes[spec.shape_name(name)] = ((len(feature.dimensions),), "int64")
        for key, (shape, kind) in shapes.items():
            if isinstance(feature, spec.Boxes):
                rows = [tf.io.RaggedFeature.UniformRowLength(feature.stride)]
                stored[key] = tf.io.RaggedFeature(dtypes[kind], partitions=rows, row_splits_dtype=tf.int64)
            elif feature.optional or None in shape:
                stored[key] = tf.io.RaggedFeature(dtypes[kind], row_splits_dtype=tf.int64)
            else:
                stored[key] = tf.io.FixedLenFeature(shape, dtypes[kind])
    return stored
