"""Reads a few stored features of a pipeline's records, whichever features it was loaded with."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardmill import machine, messages
from shardmill.codec.data import Array, Flags, Integers
from shardmill.errors import ConfigError
from shardmill.reader.context import ReadContext
from shardmill.reader.elements import collate
from shardmill.reader.elements.decoders import Decoder
from shardmill.reader.elements.ragged import Ragged
from shardmill.reader.nodes import IndexedNode, Node, require_indexed
from shardmill.reader.ops.cache import Cache
from shardmill.reader.ops.combine import Zip
from shardmill.reader.ops.prefetch import Prefetch
from shardmill.reader.sources.version import Load
from shardmill.reader.threads import map_in_order
from shardmill.spec.features import AnyFeature, Features, present_name

_FETCHES_IN_A_BLOCK = 16
_MOST_THREADS = 4


class Values(NamedTuple):
    """One feature of some records, as it is stored."""

    flat: Array
    row_splits: Integers | None
    """Where each record's values start and end. None means one value a record."""
    present: Flags | None
    """Which records have the feature, if it is optional."""


class Block(NamedTuple):
    """Some features of consecutive records."""

    positions: Integers
    features: dict[str, Values]


def _keeps_records(step: Node) -> bool:
    if isinstance(step, Zip) or (isinstance(step, Prefetch) and step.device):
        return False
    return isinstance(step, Load) or step.keeps_batches


def gives_records(node: Node) -> bool:
    """Tells whether the elements are loaded records, which steps have only chosen and reordered."""
    return all(map(_keeps_records, node.walk()))


def loads_of(node: Node) -> list[Load]:
    return [step for step in node.walk() if isinstance(step, Load)]


def is_parsed_at_once(node: Node) -> bool:
    """Tells whether the elements are loaded records that always stack, as images of different sizes do not."""
    return gives_records(node) and not any(load.decoder.decodes_images for load in loads_of(node))


def require_records(node: Node, step: str) -> IndexedNode:
    """Checks that `step` can read the stored features of the node's elements, and returns the node."""
    obstacle = next((earlier for earlier in node.walk() if not _keeps_records(earlier)), None)
    if obstacle is None or not isinstance(node, IndexedNode):
        return require_indexed(node, f"{step} works on positions, so it must come earlier")
    if obstacle.parents:
        raise ConfigError(
            f"{step} reads the stored features of records, so it cannot follow {obstacle.name}. "
            f"Move it before {obstacle.name}."
        )
    raise ConfigError(
        f"{step} reads the stored features of a dataset from `load`, and {obstacle.name} has none. "
        "Work out the positions that you want, and pass them to select."
    )


def stored_features(node: Node) -> Features:
    """Collects the features that every `load` has in store, including those that it leaves out."""
    first, *others = (load.reader.version.manifest.features for load in loads_of(node))
    return {name: feature for name, feature in first.items() if all(name in other for other in others)}


def _meaning(feature: AnyFeature) -> object:
    form = feature.type, feature.value_type, str(feature.packed_type), feature.optional, bool(feature.dimensions)
    ids = feature.class_names, feature.first_class_id, feature.stores_ids and feature.stored_range
    return form, ids, feature.time_unit, feature.fitted_values


def look_up(node: Node, names: Sequence[str], step: str) -> Features:
    """Finds stored features by name, and checks that their values mean the same in every `load`."""
    features = stored_features(node)
    for name in names:
        if not isinstance(name, str) or name not in features:
            suggestion = messages.suggest(name, features)
            raise ConfigError(f"{step} needs {messages.quote(name)}, which is not a stored feature. {suggestion}")
        others = (load.reader.version.manifest.features[name] for load in loads_of(node))
        if any(_meaning(other) != _meaning(features[name]) for other in others):
            raise ConfigError(
                f"Feature {name!r} differs in its type, classes or fitted values among the datasets that were "
                f"loaded. Call {step} on each, and then join them."
            )
    return {name: features[name] for name in names}


def narrowed(node: IndexedNode, features: Features) -> IndexedNode:
    """Copies a pipeline that gives records, so that it parses only these features and decodes no image."""
    if isinstance(node, Load):
        load = copy.copy(node)
        load.decoder, load.first_position = Decoder(features, False, None), None
        return load
    if isinstance(node, Cache | Prefetch):
        return narrowed(node.parent, features)
    return node.with_parents(*(narrowed(parent, features) for parent in node.parents))


def _flattened(feature: AnyFeature) -> AnyFeature:
    """Makes a feature of any shape read as one list."""
    return feature.model_copy(update={"shape": (None,)}) if feature.dimensions and not feature.is_media else feature


def _values(batch: dict[str, Any], name: str, feature: AnyFeature) -> Values:
    column, present = batch[name], batch[present_name(name)] if feature.optional else None
    if isinstance(column, Ragged):
        return Values(column.values, column.row_splits, present)
    return Values(column, None, present)


def class_places(ids: Integers, feature: AnyFeature) -> Integers:
    """Finds each id's place in a label's classes. One that has no class, such as TFDS's -1, comes after them all."""
    places, count = ids - feature.first_class_id, len(feature.class_names or ())
    return np.where((places >= 0) & (places < count), places, count)


def scan(node: IndexedNode, features: Features) -> Iterator[Block]:
    """Reads some features of every record, in order. The node must end, and be the same in every epoch."""
    source = narrowed(node, {name: _flattened(feature) for name, feature in features.items()})
    threads = min(machine.cores(), _MOST_THREADS) if source.is_columnar else 1
    step = source.fetch_size * _FETCHES_IN_A_BLOCK

    def read(first: int) -> Block:
        positions = np.arange(first, min(first + step, source.limit))
        if not features:
            return Block(positions, {})
        parts = np.split(positions, range(source.fetch_size, len(positions), source.fetch_size))
        batch = collate.concatenate([source.fetch(part, context).stack() for part in parts])
        return Block(positions, {name: _values(batch, name, feature) for name, feature in features.items()})

    with ReadContext(epoch=0) as context:
        yield from map_in_order(read, range(0, source.limit, step), threads, context.pool)
