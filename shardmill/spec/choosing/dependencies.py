"""What the features, and the rules that choose rows, depend on."""

from __future__ import annotations

import graphlib
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING

from shardmill.spec.choosing.sections import lookup_in, written_columns
from shardmill.spec.features import AnyFeature, Boxes, Features, image_dimension
from shardmill.sql.expression import Expression

if TYPE_CHECKING:
    from shardmill.spec.config import Config

DATE, DRAW, SPLIT = "_date", "_draw", "_split"
BUILT_INS = {DATE: "DATE", DRAW: "DOUBLE", SPLIT: "VARCHAR"}
"""The names that an expression may see beside the features, with their SQL types."""
SPLITS = "splits"
"""With DRAW, a key of `Config.hashed`."""


def inputs_of(expression: Expression, features: Features) -> list[str]:
    """Lists the features and the built-in names that an expression uses."""
    return expression.inputs(features.keys() | BUILT_INS.keys())


def _direct_inputs(name: str, features: Features) -> list[str]:
    feature = features[name]
    inputs = inputs_of(feature.expression, features) if feature.expression else []
    if dimension := image_dimension(feature, features):
        inputs = [*inputs, dimension[0]]
    if isinstance(feature, Boxes) and feature.image:
        inputs = [*inputs, feature.image]
    return inputs


def with_inputs(names: Iterable[str], features: Features) -> set[str]:
    """Adds to some names all that they are computed from."""
    found, waiting = set(), list(names)
    while waiting:
        name = waiting.pop()
        if name not in found and name in features:
            waiting += _direct_inputs(name, features)
        found.add(name)
    return found


def computed_in_order(features: Features) -> list[str]:
    """Lists the `sql` features, each after those that it uses. Raises graphlib.CycleError."""
    graph = {name: _direct_inputs(name, features) for name, feature in features.items() if feature.expression}
    return [name for name in graphlib.TopologicalSorter(graph).static_order() if name in graph]


def lookup_of(name: str, feature: AnyFeature, config: Config) -> str | None:
    """Names the look-up that a feature reads its columns from."""
    if not config.lookups or image_dimension(feature, config.features):
        return None
    columns = written_columns(name, feature)
    return lookup_in(columns[0], config.lookups) if columns else None


def _without_geometry(names: Iterable[str], features: Features) -> list[str]:
    """Leaves out boxes and images' dimensions, so that a `resize` changes no hash."""
    return [
        name
        for name in names
        if not isinstance(features[name], Boxes) and not image_dimension(features[name], features)
    ]


def split_features(config: Config) -> Collection[str]:
    """Lists the features whose hash decides a row's split."""
    stored = (name for name, feature in config.features.items() if feature.store)
    return config.split_by or config.key or config.hashed.get(SPLITS) or _without_geometry(stored, config.features)


def draw_features(config: Config) -> Collection[str]:
    """Lists the features whose hash is `_draw`."""
    features = config.features.items()
    own = (name for name, feature in features if not feature.expression and not lookup_of(name, feature, config))
    return config.key or config.hashed.get(DRAW) or _without_geometry(own, config.features)


def expressions_of(config: Config) -> Iterator[Expression]:
    yield from (feature.expression for feature in config.features.values() if feature.expression)
    yield from config.split_where.values()
    if config.where:
        yield config.where


def where_features(config: Config) -> set[str]:
    """Lists every feature that is needed to tell whether `where` keeps a row."""
    assert config.where
    names = inputs_of(config.where, config.features)
    if SPLIT in names:
        names += [name for rule in config.split_where.values() for name in inputs_of(rule, config.features)]
        if config.hashes_splits:
            names += split_features(config)
    if DRAW in names:
        names += draw_features(config)
    found = with_inputs(names, config.features) & config.features.keys()
    while partners := {config.features[name].same_length_as for name in found} - found - {None}:
        found |= with_inputs(filter(None, partners), config.features) & config.features.keys()
    return found
