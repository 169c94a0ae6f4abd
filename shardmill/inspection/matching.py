"""Matches the records of two versions by their `key`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import xxhash

from shardmill import codec, messages
from shardmill.codec.data import Array, BadRecord, Column, Hashes, Kind, Parsed, Spans, offsets_of
from shardmill.codec.streams import record_error
from shardmill.inspection import foreign
from shardmill.inspection.subject import Subject
from shardmill.shards.records import RecordParser
from shardmill.spec.features import AnyFeature
from shardmill.statistics.unfitting import is_fitted_alike
from shardmill.versions.ids import Vocabulary


class RecordChanges(NamedTuple):
    """How many records differ between two versions, matched by their `key`."""

    added: int
    removed: int
    changed: int
    unchanged: int
    moved: int
    """How many of the changed and the unchanged are now in another split."""


def _hashes_by_id(name: str, subject: Subject, other: Subject) -> Array | None:
    """Hashes what each of a feature's ids stands for, where an id may mean something else in the other version."""
    feature = subject.features[name]
    if feature.class_names is not None:
        return np.array([xxhash.xxh64_intdigest(c.encode()) for c in feature.class_names], np.uint64).view(np.int64)
    if feature.vocabulary_options and feature.fitted_values.checksum != other.features[name].fitted_values.checksum:
        return Vocabulary.read(subject.place, feature).hashes().view(np.int64)
    return None


def _column(name: str, parsed: Parsed, by_id: Array | None, first_id: int) -> Column:
    """Turns a parsed feature into a column to hash, with what its ids stand for in their place."""
    values = parsed.values if by_id is None else by_id.take(parsed.values - first_id, mode="clip")
    row_splits = offsets_of(parsed.counts.clip(0))
    if not values.dtype.hasobject:
        kind = Kind.FLOAT if values.dtype.kind == "f" else Kind.INT64
        return Column(name.encode(), kind, values, None, row_splits)
    joined = Spans.of(values.tolist())
    return Column(
        name.encode(), Kind.BYTES, np.frombuffer(joined.data, np.uint8), np.append(0, joined.ends), row_splits
    )


def _hash_records(
    subject: Subject, other: Subject, key: list[str], names: list[str], splits: list[str]
) -> tuple[Hashes, Hashes, Array]:
    """Reads every record. Returns the hash of each one's key, that of its content, and its split's number."""
    features = {name: subject.features[name] for name in names}
    by_id = {name: _hashes_by_id(name, subject, other) for name in names}
    parse, total, done = RecordParser(features), subject.records, 0
    keys, contents, places = np.empty(total, np.uint64), np.empty(total, np.uint64), np.empty(total, np.uint8)
    for split, path in ((split, file.path) for split, files in subject.files.items() for file in files):
        for first, records in foreign.read_records(path):
            try:
                parsed = parse(records)
            except BadRecord as bad:
                raise record_error(path, first + bad.index, bad.problem) from None
            columns = {n: _column(n, parsed[n], by_id[n], features[n].first_class_id) for n in names}
            here = slice(done, done + records.size)
            keys[here] = codec.hash_rows([columns[name] for name in key], records.size, 0)
            contents[here] = codec.hash_rows(columns.values(), records.size, 0)
            places[here] = splits.index(split)
            done += records.size
    return keys, contents, places


def _shared_key(before: Subject, after: Subject) -> list[str]:
    """Lists the features of `key`, if both datasets have the same one."""
    old, new = (sorted(item.version.manifest.key) if item.version else [] for item in (before, after))
    return new if old == new else []


def _is_comparable(old: AnyFeature, new: AnyFeature) -> bool:
    return is_fitted_alike(old, new) and bool(old.vocabulary_options) == bool(new.vocabulary_options)


def incomparable_features(before: Subject, after: Subject) -> list[str]:
    """Lists the shared features whose fits differ so that one source value is not recognizable in both."""
    shared = (name for name in after.features if name in before.features)
    return [name for name in shared if not _is_comparable(before.features[name], after.features[name])]


def _tells_rows_apart(name: str, subject: Subject) -> bool:
    """Tells whether a feature stores different values differently, as buckets and the id 0 do not."""
    has_unknown = any(split.features[name].unknown for split in subject.splits.values())
    return not has_unknown and not {"scale", "buckets"} & {*subject.features[name].fit_options}


def obstacle(before: Subject, after: Subject) -> str | None:
    """Says why records cannot be matched by a `key` that both datasets have, if they cannot."""
    key = _shared_key(before, after)
    if unstored := [name for name in key if name not in before.features or name not in after.features]:
        return f"they do not store {messages.listing(unstored)}"
    if blurred := [name for name in key if not (_tells_rows_apart(name, before) and _tells_rows_apart(name, after))]:
        return f"fitting may have stored different values of {messages.listing(blurred)} alike"
    if differing := [name for name in incomparable_features(before, after) if name in key]:
        return f"they store {messages.listing(differing)} in different ways"
    return None


def record_changes(before: Subject, after: Subject) -> RecordChanges | None:
    """Counts the records that differ in the comparable features. Returns None if they cannot be matched."""
    key = _shared_key(before, after)
    if not before.version or not after.version or not key:
        return None
    if before.version.manifest.fingerprint == after.version.manifest.fingerprint:
        return RecordChanges(0, 0, 0, after.records, 0)
    if obstacle(before, after):
        return None
    left_out = incomparable_features(before, after)
    names = [name for name in after.features if name in before.features and name not in left_out]
    splits = sorted({*before.splits, *after.splits})
    old_keys, old_contents, old_splits = _hash_records(before, after, key, names, splits)
    new_keys, new_contents, new_splits = _hash_records(after, before, key, names, splits)
    _, in_old, in_new = np.intersect1d(old_keys, new_keys, return_indices=True)
    changed = int(np.count_nonzero(old_contents[in_old] != new_contents[in_new]))
    moved = int(np.count_nonzero(old_splits[in_old] != new_splits[in_new]))
    kept = len(in_old)
    return RecordChanges(after.records - kept, before.records - kept, changed, kept - changed, moved)
