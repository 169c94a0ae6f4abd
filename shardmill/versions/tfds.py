"""The small files that let `tfds.builder_from_directory` open a version."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from shardmill import messages
from shardmill.spec import features as spec
from shardmill.versions.manifest import Manifest

INFO = "dataset_info.json"
FEATURES = "features.json"
LABELS = ".labels.txt"


def obstacles(manifest: Manifest) -> list[str]:
    """Lists the reasons why TensorFlow Datasets cannot read a version. There are none if it can."""
    features, found = manifest.features, []
    if manifest.compression != "none":
        found.append("it reads only uncompressed shards")
    if optional := [name for name, feature in features.items() if feature.optional]:
        found.append(f"it refuses records that lack a feature, so give a `default` to {messages.listing(optional, 3)}")
    if late := [name for name, feature in features.items() if None in feature.stored_shape[1:]]:
        found.append(f"only a first dimension may vary, unlike in {messages.listing(late, 3)}")
    if any(name.lower() == "all" for name in manifest.splits):
        found.append("it reserves the split name 'all'")
    return found


def _connector(module: str, name: str, **content: Any) -> dict[str, Any]:
    return {"pythonClassName": f"tensorflow_datasets.core.features.{module}.{name}", **content}


def _shape(dimensions: Sequence[int | None]) -> dict[str, Any]:
    return {"dimensions": [str(size or -1) for size in dimensions]}


def _tensor(dtype: str, shape: Sequence[int | None] = (), encoding: str = "none") -> dict[str, Any]:
    return _connector("tensor_feature", "Tensor", tensor={"dtype": dtype, "shape": _shape(shape), "encoding": encoding})


def _has_class_file(name: str, feature: spec.AnyFeature) -> bool:
    """Checks whether a feature's classes can go in a file of TFDS's.

    TFDS numbers classes from 0, trims each line of the file, and names it after the feature.
    """
    return (
        feature.class_names is not None
        and feature.first_class_id == 0
        and len(feature.dimensions) < 2
        and re.fullmatch(r"\w[\w -]{0,99}(/[\w -]{1,99})?", name, re.ASCII) is not None
        and ".tfrecord" not in name.replace("/", ".")
        and all(item.strip().splitlines() == [item] for item in feature.class_names)
    )


def _describe(name: str, feature: spec.AnyFeature) -> dict[str, Any]:
    """Describes a feature in TFDS's terms. What TFDS cannot decode as it is stored, it gets as bytes."""
    if feature.packed_type:
        decodes = not feature.is_variable and feature.packed_type.name not in ("uint32", "uint64")
        return _tensor(feature.packed_type.name, feature.dimensions, "bytes") if decodes else _tensor("string")
    if isinstance(feature, spec.Image):
        if feature.holds_class_ids:  # It would scale ids to one bit depth.
            return _tensor("string")
        return _connector("image_feature", "Image", image={"dtype": "uint8", "shape": _shape(feature.dimensions)})
    if isinstance(feature, spec.Audio):
        return _tensor("string")
    if _has_class_file(name, feature):
        classes = len(feature.class_names or ())
        label = _connector("class_label_feature", "ClassLabel", classLabel={"numClasses": classes})
        if not feature.shape:
            return label
        return _connector("sequence_feature", "Sequence", sequence={"feature": label, "length": feature.shape[0] or -1})
    return _tensor("string" if feature.value_type == "bytes" else feature.value_type, feature.shape)


def metadata(manifest: Manifest) -> dict[str, bytes]:
    """Makes the files that TFDS needs, by name. There are none where there are obstacles."""
    if obstacles(manifest):
        return {}
    files, features = {}, {}
    for name, feature in manifest.features.items():
        features[name] = _describe(name, feature)
        if feature.stores_shape:
            features[spec.shape_name(name)] = _tensor("int64", [len(feature.dimensions)])
        if _has_class_file(name, feature):
            lines = "".join(f"{item}\n" for item in feature.class_names or ())
            files[name.replace("/", ".") + LABELS] = lines.encode()
    splits = [
        {
            "name": name,
            "numBytes": str(sum(shard.bytes for shard in split.shards)),
            "shardLengths": [str(shard.records) for shard in split.shards],
            "filepathTemplate": "{SPLIT}-{SHARD_X_OF_Y}.{FILEFORMAT}",
        }
        for name, split in manifest.splits.items()
        if split.records
    ]
    name = re.sub(r"^(?=[^a-z])", "dataset_", re.sub(r"[^a-z0-9]+", "_", manifest.name.lower()))
    documents = {
        INFO: {"name": name, "version": "1.0.0", "fileFormat": "tfrecord", "splits": splits},
        FEATURES: _connector("features_dict", "FeaturesDict", featuresDict={"features": features}),
    }
    return files | {file: json.dumps(content, indent=1).encode() + b"\n" for file, content in documents.items()}
