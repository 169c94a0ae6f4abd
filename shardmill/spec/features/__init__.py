"""The feature types: what each accepts, and how it is stored. `base.py` lists the facts that a type states."""

from __future__ import annotations

from typing import Annotated, Any

import pydantic

from shardmill.spec.features.audio import Audio
from shardmill.spec.features.boxes import Boxes
from shardmill.spec.features.images import Image, Mask
from shardmill.spec.features.labels import Label
from shardmill.spec.features.numbers import Bool, Float32, Int64, Raw
from shardmill.spec.features.strings import Bytes, String
from shardmill.spec.features.timestamps import Timestamp
from shardmill.spec.features.tokens import Tokens, loss_mask_name

__all__ = [
    "Audio",
    "Bool",
    "Boxes",
    "Bytes",
    "Float32",
    "Image",
    "Int64",
    "Label",
    "Mask",
    "Raw",
    "String",
    "Timestamp",
    "Tokens",
]

AnyFeature = Int64 | Float32 | Bool | String | Bytes | Label | Timestamp | Raw | Image | Mask | Boxes | Tokens | Audio


def _expand(value: Any) -> Any:
    """Expands the short form `age: int64` to `age: {type: int64}`."""
    value = {"type": value} if isinstance(value, str) else value
    if isinstance(value, dict) and isinstance(value.get("type"), str):
        return value | {"type": value["type"].lower()}
    return value


Feature = Annotated[AnyFeature, pydantic.Field(discriminator="type"), pydantic.BeforeValidator(_expand)]
Features = dict[str, AnyFeature]


def stored_only(features: Features) -> Features:
    """Leaves out the features that have `store: false`."""
    return {name: feature for name, feature in features.items() if feature.store}


def tokenized(features: Features) -> dict[str, Tokens]:
    """Picks out the features whose text is stored as tokens."""
    return {name: feature for name, feature in features.items() if isinstance(feature, Tokens) and feature.store}


def boxes_in(features: Features) -> dict[str, Boxes]:
    """Picks out the features that hold bounding boxes."""
    return {name: feature for name, feature in features.items() if isinstance(feature, Boxes)}


def in_records(features: Features) -> Features:
    """Lists what a manifest lists: the stored features, each followed by its loss mask if it has one."""
    listed: Features = {}
    for name, feature in stored_only(features).items():
        listed[name] = feature
        if isinstance(feature, Tokens) and (mask := feature.loss_mask):
            listed[loss_mask_name(name)] = mask
    return listed


def record_keys(features: Features) -> list[str]:
    """Lists every name that a record may have."""
    listed = in_records(features)
    return [*listed, *(shape_name(name) for name, feature in listed.items() if feature.stores_shape)]


def as_read(features: Features) -> Features:
    """Gives the features by which the columns of some features are found and parsed."""
    return {name: read for name, feature in features.items() if (read := feature.as_read(name))}


def needs_fitting(feature: AnyFeature) -> bool:
    """Tells whether a feature has an option that is fitted on data. Buckets whose boundaries are listed are not."""
    is_listed = isinstance(getattr(feature, "buckets", None), tuple)
    return any(option != "buckets" or not is_listed for option in feature.fit_options)


def shape_name(name: str) -> str:
    return f"{name}_shape"


def present_name(name: str) -> str:
    return f"{name}_present"


def media_property(feature: AnyFeature, features: Features) -> tuple[str, str] | None:
    """Finds the feature and the property that a column such as `NAME.height` or `NAME.seconds` refers to."""
    if isinstance(feature.column, str):
        name, _, wanted = feature.column.rpartition(".")
        if name in features and wanted in features[name].properties:
            return name, wanted
    return None
