"""The rules that span features."""

from __future__ import annotations

from shardmill import messages
from shardmill.spec.features import (
    Features,
    Image,
    Int64,
    Mask,
    ValueFeature,
    image_dimension,
    present_name,
    shape_name,
)


def _pair_mask(name: str, mask: Mask, features: Features) -> None:
    """A mask belongs to the only image, unless it names one, and is resized as that is."""
    images = {other: item for other, item in features.items() if type(item) is Image}
    if mask.same_length_as is None and len(images) > 1:
        raise ValueError(f"say which image the mask {name!r} belongs to, with `same_length_as`.")
    mask.same_length_as = mask.same_length_as or next(iter(images), None)
    if image := images.get(mask.same_length_as or ""):
        mask.resize = mask.resize or image.resize


def _check_partner(name: str, partner: str, features: Features) -> None:
    if partner not in features:
        raise ValueError(f"`same_length_as` of {name!r} is no feature. {messages.suggest(partner, features)}")
    pair = features[name], features[partner]
    if not all(isinstance(item, Image) for item in pair) and not all(
        isinstance(item, ValueFeature) and item.shape for item in pair
    ):
        raise ValueError(f"`same_length_as` pairs two lists or two images, and {name!r} and {partner!r} are not.")


def check_together(features: Features) -> None:
    """Raises ValueError."""
    for name, feature in features.items():
        derived = [shape_name(name)] * feature.stores_shape + [present_name(name)] * feature.optional
        if taken := [other for other in derived if other in features]:
            raise ValueError(f"the name {taken[0]!r} is needed to describe {name!r}. Rename or remove that feature.")
        if image_dimension(feature, features) and (not isinstance(feature, Int64) or feature.shape):
            raise ValueError(f"{name!r} is an image's dimension, so make it a plain int64.")
        if feature.template and feature.column:
            raise ValueError(f"`path` and `column` each say where {name!r} comes from. Keep one.")
        if isinstance(feature, Mask):
            _pair_mask(name, feature, features)
        if feature.same_length_as:
            _check_partner(name, feature.same_length_as, features)
