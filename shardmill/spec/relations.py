"""The rules that span features."""

from __future__ import annotations

from shardmill import messages
from shardmill.spec.features import (
    AnyFeature,
    Features,
    Image,
    in_records,
    media_property,
    present_name,
    shape_name,
    tokenized,
)


def _check_partner(name: str, partner: str, features: Features) -> None:
    if partner not in features:
        raise ValueError(f"`same_length_as` of {name!r} is no feature. {messages.suggest(partner, features)}")
    pair = features[name], features[partner]
    if tokenized({name: pair[0], partner: pair[1]}):
        raise ValueError(f"`same_length_as` cannot pair {name!r} and {partner!r}, since tokens are read as text.")
    are_images = all(isinstance(item, Image) for item in pair)
    are_lists = all(item.dimensions and not item.is_media for item in pair)
    if not are_images and not are_lists:
        raise ValueError(f"`same_length_as` pairs two lists or two images, and {name!r} and {partner!r} are not.")


def _derived_names(name: str, feature: AnyFeature) -> list[str]:
    """Lists the names that records or batches have beside a feature's own."""
    masks = [other for other in in_records({name: feature}) if other != name]
    shapes = [shape_name(name)] if feature.stores_shape else []
    flags = map(present_name, [name, *masks]) if feature.optional else ()
    return [*masks, *shapes, *flags]


def check_together(features: Features) -> None:
    """Checks the features against each other, and links those that belong together. Raises ValueError."""
    for name, feature in features.items():
        if taken := [other for other in _derived_names(name, feature) if other in features]:
            raise ValueError(f"the name {taken[0]!r} is needed to describe {name!r}. Rename or remove that feature.")
        if found := media_property(feature, features):
            kind = features[found[0]].properties[found[1]]
            if feature.type != kind or feature.dimensions:
                raise ValueError(f"{name!r} is a dimension of {found[0]!r}, so make it a plain {kind}.")
        if feature.path_template and feature.column:
            raise ValueError(f"`path` and `column` each say where {name!r} comes from. Keep one.")
        feature.link(name, features)
        if feature.same_length_as:
            _check_partner(name, feature.same_length_as, features)
