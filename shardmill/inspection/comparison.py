"""How two datasets differ."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xxhash

from shardmill import codec, messages
from shardmill.codec.data import Array, BadRecord, Column, Hashes, Kind, Parsed, Spans, offsets_of
from shardmill.codec.streams import record_error
from shardmill.inspection import foreign
from shardmill.inspection.accounting import RowAccount
from shardmill.inspection.remarks import Remark
from shardmill.inspection.subject import Subject, open_subject
from shardmill.shards.records import RecordParser
from shardmill.spec.changes import Change, feature_changes
from shardmill.statistics.drift import drift

_SETTINGS = ("key", "split_by", "shuffle", "seed", "compression")


class FeatureDrift(NamedTuple):
    feature: str
    split: str
    distance: float
    aspect: str | None


class ClassChange(NamedTuple):
    feature: str
    appeared: list[str]
    vanished: list[str]


class RecordChanges(NamedTuple):
    """How many records differ between two versions, matched by their `key`."""

    added: int
    removed: int
    changed: int
    unchanged: int
    moved: int
    """How many of the changed and the unchanged are now in another split."""


@dataclass(frozen=True)
class Comparison:
    before: Subject
    after: Subject
    spec: list[Change]
    settings: dict[str, tuple[Any, Any]]
    sources: dict[str, list[str]]
    """The paths that were added, removed and changed."""
    classes: list[ClassChange]
    drift: list[FeatureDrift]
    """The drifts, largest first, and none that chance could explain."""
    records: RecordChanges | None
    """The changes to records, where both datasets have the same `key`, and store it."""

    @property
    def is_identical(self) -> bool | None:
        """Whether the fingerprints are equal, or None for plain files, which have none."""
        first, second = self.before.version, self.after.version
        return first.manifest.fingerprint == second.manifest.fingerprint if first and second else None

    @property
    def counts(self) -> dict[str, tuple[int | None, int | None]]:
        """The records of each split, or None where there is no such split."""
        old, new = ({name: split.records for name, split in item.splits.items()} for item in (self.before, self.after))
        return {name: (old.get(name), new.get(name)) for name in sorted({*old, *new})}

    @property
    def accounts(self) -> tuple[RowAccount, RowAccount] | None:
        """What became of the rows before and after, where either config has a rule that drops some."""
        first, second = self.before.version, self.after.version
        if first and second and (first.manifest.dropped or second.manifest.dropped):
            return RowAccount.of(first.manifest), RowAccount.of(second.manifest)
        return None

    @property
    def row_counts(self) -> dict[str, tuple[int | None, int | None]]:
        """The `accounts` side by side, with None where a config has no such rule."""
        if not self.accounts:
            return {}
        old, new = ({"read": account.rows_read, **account.fates()} for account in self.accounts)
        return {fate: (old.get(fate), new.get(fate)) for fate in old | new}

    def remarks(self) -> Iterator[Remark]:
        """Words everything but the counts and the drift as sentences."""
        if self.is_identical:
            yield Remark(None, "They have the same features and the same shards")
        elif found := self.records:
            moved = f". {found.moved:,} moved to another split" if found.moved else ""
            kept = f"{found.changed:,} changed and {found.unchanged:,} unchanged"
            yield Remark(None, f"Records by `key`: {found.added:,} added, {found.removed:,} removed, {kept}{moved}")
        elif unstored := _unstored_key(self.before, self.after):
            names = messages.listing(unstored)
            yield Remark(None, f"Records cannot be matched by `key`, since they do not store {names}")
        for kind, paths in self.sources.items():
            if paths:
                yield Remark(None, f"{messages.count(len(paths), 'source')} {kind}: {messages.listing(paths, 5)}")
        for key, (old, new) in self.settings.items():
            yield Remark(None, f"`{key}` was {old}, and is now {new}")
        for change in self.spec:
            yield Remark(
                change.feature, change.text + ("" if change.is_compatible else ", which may break its readers")
            )
        for name, appeared, vanished in self.classes:
            if appeared:
                yield Remark(name, f"has records of {messages.listing(appeared)} only now")
            if vanished:
                yield Remark(name, f"no longer has records of {messages.listing(vanished)}")

    def to_json(self) -> dict[str, Any]:
        rows = {"rows": [account.to_json() for account in self.accounts]} if self.accounts else {}
        return {
            "before": self.before.place,
            "after": self.after.place,
            "identical": self.is_identical,
            "spec": [{"feature": name, "change": text, "compatible": fits} for name, text, fits in self.spec],
            "settings": self.settings,
            "sources": self.sources,
            "counts": self.counts,
            **rows,
            "classes": [item._asdict() for item in self.classes],
            "drift": [item._asdict() for item in self.drift],
            "records": self.records and self.records._asdict(),
        }


def _sources(before: Subject, after: Subject) -> dict[str, list[str]]:
    if not before.version or not after.version:
        return {"added": [], "removed": [], "changed": []}
    old, new = ({s.path: s.xxh3_128 for s in item.manifest.sources} for item in (before.version, after.version))
    return {
        "added": [path for path in new if path not in old],
        "removed": [path for path in old if path not in new],
        "changed": [path for path in new if old.get(path, new[path]) != new[path]],
    }


def _classes_used(subject: Subject, name: str) -> dict[str, None]:
    counts = (split.features[name].classes or {} for split in subject.splits.values())
    return {item: None for found in counts for item, count in found.items() if count}


def _class_changes(before: Subject, after: Subject, names: list[str]) -> Iterator[ClassChange]:
    for name in names:
        old, new = _classes_used(before, name), _classes_used(after, name)
        if old and new and old.keys() != new.keys():
            yield ClassChange(
                name, [item for item in new if item not in old], [item for item in old if item not in new]
            )


def _column(name: str, parsed: Parsed, class_hashes: Array | None, first_id: int) -> Column:
    """Turns a parsed feature into a column to hash. A class stands for its name, since its id may have changed."""
    values = parsed.values if class_hashes is None else class_hashes.take(parsed.values - first_id, mode="clip")
    row_splits = offsets_of(parsed.counts.clip(0))
    if not values.dtype.hasobject:
        kind = Kind.FLOAT if values.dtype.kind == "f" else Kind.INT64
        return Column(name.encode(), kind, values, None, row_splits)
    joined = Spans.of(values.tolist())
    return Column(
        name.encode(), Kind.BYTES, np.frombuffer(joined.data, np.uint8), np.append(0, joined.ends), row_splits
    )


def _hash_records(
    subject: Subject, key: list[str], names: list[str], splits: list[str]
) -> tuple[Hashes, Hashes, Array]:
    """Reads every record. Returns the hash of each one's key, that of its content, and its split's number."""
    features = {name: subject.features[name] for name in names}
    classes = {
        name: np.array([xxhash.xxh64_intdigest(c.encode()) for c in item.class_names], np.uint64).view(np.int64)
        for name, item in features.items()
        if item.class_names is not None
    }
    parse, total, done = RecordParser(features), subject.records, 0
    keys, contents, places = np.empty(total, np.uint64), np.empty(total, np.uint64), np.empty(total, np.uint8)
    for split, path in ((split, file.path) for split, files in subject.files.items() for file in files):
        for first, records in foreign.read_records(path):
            try:
                parsed = parse(records)
            except BadRecord as bad:
                raise record_error(path, first + bad.index, bad.problem) from None
            columns = {n: _column(n, parsed[n], classes.get(n), features[n].first_class_id) for n in names}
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


def _unstored_key(before: Subject, after: Subject) -> list[str]:
    """Lists the features of the shared `key` that either dataset's records leave out."""
    return [name for name in _shared_key(before, after) if name not in before.features or name not in after.features]


def _record_changes(before: Subject, after: Subject, names: list[str]) -> RecordChanges | None:
    key = _shared_key(before, after)
    if not before.version or not after.version or not key:
        return None
    if before.version.manifest.fingerprint == after.version.manifest.fingerprint:
        return RecordChanges(0, 0, 0, after.records, 0)
    if _unstored_key(before, after):
        return None
    splits = sorted({*before.splits, *after.splits})
    old_keys, old_contents, old_splits = _hash_records(before, key, names, splits)
    new_keys, new_contents, new_splits = _hash_records(after, key, names, splits)
    _, in_old, in_new = np.intersect1d(old_keys, new_keys, return_indices=True)
    changed = int(np.count_nonzero(old_contents[in_old] != new_contents[in_new]))
    moved = int(np.count_nonzero(old_splits[in_old] != new_splits[in_new]))
    kept = len(in_old)
    return RecordChanges(after.records - kept, before.records - kept, changed, kept - changed, moved)


def _comparable(subject: Subject, other: Subject) -> Subject:
    """Reopens a version's largest split as plain files if `other` is plain, and so has no splits or types."""
    if other.version or not subject.version:
        return subject
    plain = open_subject([file.path for file in subject.files[next(iter(subject.filled))]])
    return dataclasses.replace(plain, name=subject.name, place=subject.place)


def compare(before: Subject, after: Subject) -> Comparison:
    """Finds how two datasets differ in their features, settings, sources, classes, statistics and records."""
    before, after = _comparable(before, after), _comparable(after, before)
    names = [name for name in after.features if name in before.features]
    found = (
        FeatureDrift(name, split, *drift(name, before.splits[split], after.splits[split]))
        for split in after.splits
        if split in before.splits
        for name in names
    )
    manifests = [subject.version.manifest for subject in (before, after) if subject.version]
    settings = {key: tuple(getattr(manifest, key) for manifest in manifests) for key in _SETTINGS}
    return Comparison(
        before,
        after,
        feature_changes(before.features, after.features),
        {key: (pair[0], pair[1]) for key, pair in settings.items() if len(pair) == 2 and pair[0] != pair[1]},
        _sources(before, after),
        list(_class_changes(before, after, names)),
        sorted((item for item in found if item.distance), key=lambda item: -item.distance),
        _record_changes(before, after, names),
    )
