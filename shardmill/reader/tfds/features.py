"""Reads features.json: each TFDS feature becomes the stored features that hold it, and the type that it is read as."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from shardmill import storage
from shardmill.spec import features as spec
from shardmill.versions.tfds import LABELS

Shape = tuple[int | None, ...]

_PACKAGE = "tensorflow_datasets.core.features."
_TENSORS = ("Tensor", "Scalar", "Audio", "BBoxFeature")


class Leaf(NamedTuple):
    """A feature that holds no others."""

    path: tuple[str, ...]
    stored: spec.Features
    """Its values come first. After them is its shape, if it is packed, or else the row lengths of nested sequences."""
    dtype: np.dtype[Any] | None = None
    shape: Shape = ()
    packing: str = "none"
    """With "bytes" or "zlib", one bytes value holds the whole array."""
    problem: str = ""
    """What it is, if it cannot be decoded."""

    @property
    def name(self) -> str:
        return "/".join(self.path)

    @property
    def absent_mark(self) -> Any:
        """The number that TFDS gives in place of an absent one, if it has one for this feature."""
        values = next(iter(self.stored.values()))
        if values.class_names is not None:
            return -1
        if not values.optional or self.dtype is None or self.dtype.kind not in "iuf":
            return None
        return np.finfo(self.dtype).min if self.dtype.kind == "f" else np.iinfo(self.dtype).min


class _Shapeless:
    """TFDS stores no `NAME_shape` beside an array of varying size."""

    @property
    def stores_shape(self) -> bool:
        return False


class _Int64(_Shapeless, spec.Int64): ...


class _Float32(_Shapeless, spec.Float32): ...


class _Bool(_Shapeless, spec.Bool): ...


class _Bytes(_Shapeless, spec.Bytes): ...


class _String(_Shapeless, spec.String): ...


class _Label(_Shapeless, spec.Label): ...


_CLASSES: dict[str, Any] = {"int64": _Int64, "float32": _Float32, "bool": _Bool, "bytes": _Bytes, "string": _String}
_CLASSES |= {"label": _Label, "image": spec.Image, "mask": spec.Mask, "boxes": spec.Boxes}
_TYPE_OF_KIND = {"i": "int64", "u": "int64", "f": "float32", "b": "bool", "O": "bytes"}


def _stored(type_name: str, **options: Any) -> spec.AnyFeature:
    """Makes a feature without a config's checks, since TFDS allows more, such as two classes of one name."""
    return _CLASSES[type_name].model_construct(type=type_name, **options)


def _unwrap(described: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Gives a feature's class and its options, from the present form of the file or the older one."""
    if "type" in described:
        name, content = described["type"], described["content"]
    else:
        name = described["pythonClassName"]
        content = next(value for value in described.values() if isinstance(value, dict))
        content = content.get("json", content)
    content = json.loads(content) if isinstance(content, str) else content
    return name.rpartition(".")[2] if name.startswith(_PACKAGE) else name, content


def _size(value: Any) -> int | None:
    return None if value is None or int(value) < 0 else int(value)


def _shape(options: dict[str, Any]) -> Shape:
    shape = options.get("shape", ())
    return tuple(map(_size, shape.get("dimensions", ()) if isinstance(shape, dict) else shape))


def _class_names(folder: str, path: tuple[str, ...]) -> tuple[str, ...]:
    content = storage.read_if_there(os.path.join(folder, "-".join(key.replace("/", ".") for key in path) + LABELS))
    return tuple(filter(None, map(str.strip, (content or b"").decode().split("\n"))))


def _values(path: tuple[str, ...], type_name: str, dtype: Any, lengths: Shape, shape: Shape, **options: Any) -> Leaf:
    """Describes values of some `shape`, inside sequences of those `lengths`."""
    name, whole = "/".join(path), (*lengths, *shape)
    if len(lengths) < 2 and whole.count(None) < 2:
        return Leaf(path, {name: _stored(type_name, shape=whole, **options)}, dtype, whole)
    if None in shape or whole.count(None) < 2:
        return Leaf(path, {}, problem="a sequence whose items have a shape that TFDS's own parser refuses")
    stored = {f"{name}/ragged_flat_values": _stored(type_name, shape=(None, *shape), **options)}
    stored |= {f"{name}/ragged_row_lengths_{k}": _stored("int64", shape=(None,)) for k in range(len(lengths) - 1)}
    return Leaf(path, stored, dtype, whole)


def _tensor(path: tuple[str, ...], options: dict[str, Any], lengths: Shape) -> Leaf:
    name, shape, packing = "/".join(path), _shape(options), options.get("encoding", "none").lower()
    type_name = {"string": "object"}.get(options["dtype"], options["dtype"])
    if type_name not in np.sctypeDict or np.dtype(type_name).kind not in _TYPE_OF_KIND:
        return Leaf(path, {}, problem=f"a tensor of {type_name}")
    dtype, optional = np.dtype(type_name), options.get("optional", False)
    if packing == "none":
        return _values(path, _TYPE_OF_KIND[dtype.kind], dtype, lengths, shape, optional=optional)
    if lengths or optional:
        return Leaf(path, {}, problem=f"a tensor encoded as {packing}, in a sequence or optional")
    stored = {name: _stored("bytes")}
    if shape.count(None) > 1:
        stored = {f"{name}/value": _stored("bytes"), f"{name}/shape": _stored("int64", shape=(len(shape),))}
    return Leaf(path, stored, dtype, shape, packing)


def _image(path: tuple[str, ...], is_mask: bool, options: dict[str, Any], lengths: Shape) -> Leaf:
    shape = _shape(options)
    if lengths:
        return Leaf(path, {}, problem="a sequence of images")
    if len(shape) != 3 or shape[2] not in (1, 3, 4) or options["dtype"] != "uint8":
        return Leaf(path, {}, problem=f"an image of {options['dtype']} and the shape {list(shape)}")
    stored = _stored("mask" if is_mask else "image", channels=shape[2], resize=None if None in shape else shape[:2])
    return Leaf(path, {"/".join(path): stored}, shape=shape)


def _leaves(described: dict[str, Any], folder: str, path: tuple[str, ...], lengths: Shape) -> Iterator[Leaf]:
    kind, options = _unwrap(described)
    if kind == "FeaturesDict":
        is_bare = "type" in described and "proto_cls" not in described
        for key, child in sorted((options if is_bare else options.get("features", {})).items()):
            yield from _leaves(child, folder, (*path, key), lengths)
    elif kind == "Sequence":
        yield from _leaves(options["feature"], folder, path, (*lengths, _size(options.get("length"))))
    elif kind == "Translation":
        yield from (_values((*path, key), "string", None, lengths, ()) for key in options["languages"])
    elif kind == "TranslationVariableLanguages":
        yield from (_values((*path, key), "string", None, (*lengths, None), ()) for key in ("language", "translation"))
    elif kind == "Text" and not options.get("use_encoder"):
        yield _values(path, "string", None, lengths, ())
    elif kind == "ClassLabel":
        names = _class_names(folder, path)
        yield _values(path, "label" if names else "int64", None, lengths, (), **({"classes": names} if names else {}))
    elif kind in ("Image", "LabeledImage"):
        yield _image(path, kind == "LabeledImage", options, lengths)
    elif kind == "BBoxFeature" and lengths == (None,):
        layout = options.get("bboxFormat", "REL_YXYX").lower()
        boxes = _stored("boxes", box_format=layout.removeprefix("rel_"), normalized=layout.startswith("rel_"))
        yield Leaf(path, {"/".join(path): boxes})
    elif kind in _TENSORS and not options.get("lazyDecode"):
        yield _tensor(path, options, lengths)
    else:
        yield Leaf(path, {}, problem=f"of the class {kind}")


def _link_boxes(leaves: list[Leaf]) -> Iterator[Leaf]:
    """Pairs boxes with the only image and with the lists beside them, so that `crop` and `image_size` move them."""
    stored = {name: item for leaf in leaves for name, item in leaf.stored.items()}
    images = [name for name, item in stored.items() if item.type == "image"]
    for leaf in leaves:
        boxes = leaf.stored.get(leaf.name)
        if boxes is None or not isinstance(boxes, spec.Boxes):
            yield leaf
        elif len(images) != 1:
            yield _values(leaf.path, "float32", None, (None,), (4,))
        else:
            beside = [other for other in leaves if other is not leaf and leaf.path[:-1] == other.path[:-1] != ()]
            lists = tuple(other.name for other in beside if other.name in stored and other.shape[:1] == (None,))
            yield leaf._replace(stored={leaf.name: boxes.model_copy(update={"image": images[0], "per_box": lists})})


def read_leaves(described: dict[str, Any], folder: str) -> list[Leaf]:
    """Lists the features that features.json describes. Class names are in files in the folder."""
    return list(_link_boxes(list(_leaves(described, folder, (), ()))))
