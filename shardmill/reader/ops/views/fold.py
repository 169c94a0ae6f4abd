"""fold: one round of cross-validation, by a hash of each record's group."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from shardmill import codec, messages
from shardmill.codec.data import Column, Hashes, Kind, Spans, object_array
from shardmill.errors import ConfigError
from shardmill.reader.arguments import whole_number
from shardmill.reader.nodes import IndexedNode, Node
from shardmill.reader.ops import stored
from shardmill.reader.ops.repeat import Repeat
from shardmill.reader.ops.slicing import Select
from shardmill.spec.features import AnyFeature, Features

_FOLD_SEED = int.from_bytes(b"fold", "big")
"""It differs from the seed of the splits, so that every fold has its share of any split."""


def _column(name: str, values: stored.Values, feature: AnyFeature) -> Column:
    """Lays a feature out as docs/contributing/format.md says that it is hashed."""
    flat, row_splits, present = values
    if feature.packed_type:  # A record's numbers are one value.
        bounds = (np.arange(len(flat) + 1) if row_splits is None else row_splits) * flat.itemsize
        return Column(name.encode(), Kind.BYTES, flat.view(np.uint8), bounds, None, present)
    if feature.class_names is not None:
        names = object_array([*(item.encode() for item in feature.class_names), b""])
        flat = names.take(stored.class_places(flat, feature))
    if flat.dtype.kind == "O":
        spans = Spans.of(flat.tolist())
        data, bounds = np.frombuffer(spans.data, np.uint8), np.append(0, spans.ends)
        return Column(name.encode(), Kind.BYTES, data, bounds, row_splits, present)
    kind = Kind.named(feature.stored_kind)
    return Column(name.encode(), kind, np.ascontiguousarray(flat, kind.dtype), None, row_splits, present)


def _hashes(block: stored.Block, features: Features) -> Hashes:
    columns = [_column(name, values, features[name]) for name, values in block.features.items()]
    return codec.hash_rows(columns, len(block.positions), _FOLD_SEED)


def _key_of(node: IndexedNode) -> list[str]:
    """Finds the features that kept rows together in the dataset's own splits."""
    manifests = [load.reader.version.manifest for load in stored.loads_of(node)]
    key, *others = (manifest.split_by or manifest.key for manifest in manifests)
    word = "`split_by`" if manifests[0].split_by else "key"
    if not key or any(other != key for other in others):
        problem = "the datasets' keys differ" if any(others) or key else "the dataset has no `key`"
        raise ConfigError(f"fold needs a feature to hash, and {problem}. Name one with by=.")
    if unstored := [name for name in key if name not in stored.stored_features(node)]:
        raise ConfigError(f"fold cannot hash the {word}, since {messages.listing(unstored)} is not stored. Pass by=.")
    return key


def _names(by: str | Sequence[str]) -> Sequence[str]:
    names = [by] if isinstance(by, str) or not isinstance(by, Sequence) else by
    if not names:
        raise ConfigError("by is empty. Name a feature, or leave it out to use the dataset's `split_by` or `key`.")
    return names


def fold(node: Node, index: int, count: int, by: str | Sequence[str] | None) -> tuple[IndexedNode, IndexedNode]:
    """Selects the records outside fold `index` of `count`, and those in it."""
    if whole_number("index", index, 0) >= whole_number("of", count, 2):
        raise ConfigError(f"Folds are numbered from 0, so index must be below {count}, not {index}.")
    records = stored.require_records(node, "fold")
    for step in records.walk():
        if step.randomness or isinstance(step, Repeat):
            raise ConfigError(
                f"fold cannot follow {step.name}, which would then apply to the held-out records too. "
                f"Call fold first, and {step.name} on the part that you train on."
            )
    features = stored.look_up(records, _key_of(records) if by is None else _names(by), "fold")

    is_held_out = np.empty(records.limit, np.bool_)
    for block in stored.scan(records, features):
        is_held_out[block.positions] = _hashes(block, features) % np.uint64(count) == index
    reason = f"{index} of {count}, by {messages.listing(sorted(features))}"
    return (
        Select(records, np.flatnonzero(~is_held_out), "fold", f"all but {reason}"),
        Select(records, np.flatnonzero(is_held_out), "fold", reason),
    )
