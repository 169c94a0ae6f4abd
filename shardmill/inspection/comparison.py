"""How two datasets differ."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardmill import messages, storage
from shardmill.errors import ConfigError
from shardmill.inspection import fits, matching
from shardmill.inspection.accounting import RowAccount
from shardmill.inspection.remarks import Remark
from shardmill.inspection.subject import Subject, open_subject
from shardmill.spec.changes import Change, feature_changes
from shardmill.statistics.drift import drift
from shardmill.versions.history import History
from shardmill.versions.output import Output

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


@dataclass(frozen=True)
class Comparison:
    before: Subject
    after: Subject
    spec: list[Change]
    settings: dict[str, tuple[Any, Any]]
    sources: dict[str, list[str]]
    """The paths that were added, removed and changed."""
    classes: list[ClassChange]
    vocabularies: list[fits.VocabularyChange]
    refitted: list[str]
    drift: list[FeatureDrift]
    """The drifts, largest first, and none that chance could explain."""
    records: matching.RecordChanges | None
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
            if left_out := matching.incomparable_features(self.before, self.after):
                yield Remark(None, f"That leaves out {messages.listing(left_out)}, since the two fits differ")
        elif obstacle := matching.obstacle(self.before, self.after):
            yield Remark(None, f"Records cannot be matched by `key`, since {obstacle}")
        for kind, paths in self.sources.items():
            if paths:
                yield Remark(None, f"{messages.count(len(paths), 'source')} {kind}: {messages.listing(paths, 5)}")
        for key, (old, new) in self.settings.items():
            yield Remark(None, f"`{key}` was {old}, and is now {new}")
        if self.refitted:
            names = messages.listing(self.refitted)
            yield Remark(None, f"Fitted afresh, so a model that was trained on one cannot use the other: {names}")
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
        changes = [*self.spec, *(Change(name, "was fitted afresh", False) for name in self.refitted)]
        return {
            "before": self.before.place,
            "after": self.after.place,
            "identical": self.is_identical,
            "spec": [{"feature": name, "change": text, "compatible": is_safe} for name, text, is_safe, _ in changes],
            "settings": self.settings,
            "sources": self.sources,
            "counts": self.counts,
            **rows,
            "classes": [item._asdict() for item in self.classes],
            "vocabularies": [dataclasses.asdict(item) for item in self.vocabularies],
            "refitted": self.refitted,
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


def _spec_changes(before: Subject, after: Subject, vocabularies: list[fits.VocabularyChange]) -> list[Change]:
    """Finds how the features differ, but for refits. Only the files can tell whether a vocabulary was extended."""
    old = dict(before.features)
    for name, new in after.features.items():
        if name in old and old[name].fit_options and new.fit_options:
            old[name] = old[name].with_fitted(**dict(new.fitted_values))
    extended = (change.worded() for change in vocabularies if change.relation != "unrelated")
    return [*feature_changes(old, after.features), *extended]


def _drifts(before: Subject, after: Subject, names: list[str]) -> Iterator[FeatureDrift]:
    for split in after.splits:
        if split in before.splits:
            for name in names:
                old, new = before.features[name], after.features[name]
                found = drift(name, before.splits[split], after.splits[split], old, new)
                if found.distance:
                    yield FeatureDrift(name, split, *found)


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
    vocabularies = list(fits.vocabulary_changes(before, after))
    manifests = [subject.version.manifest for subject in (before, after) if subject.version]
    settings = {key: tuple(getattr(manifest, key) for manifest in manifests) for key in _SETTINGS}
    return Comparison(
        before,
        after,
        _spec_changes(before, after, vocabularies),
        {key: (pair[0], pair[1]) for key, pair in settings.items() if len(pair) == 2 and pair[0] != pair[1]},
        _sources(before, after),
        list(_class_changes(before, after, names)),
        vocabularies,
        fits.refitted_features(before, after, vocabularies),
        sorted(_drifts(before, after, names), key=lambda item: -item.distance),
        matching.record_changes(before, after),
    )


def last_two_versions(folder: str) -> tuple[str, str]:
    """Finds an output folder's latest version, and the last one before it that was not rolled back."""
    versions = list(History(Output(storage.absolute(folder))).good_versions())
    earlier = [version for version in versions if version.name < versions[0].name]
    if not earlier:
        raise ConfigError(
            f"{messages.path(folder)} is not an output folder with a version before its latest. "
            "Name two datasets to compare."
        )
    return earlier[0].folder, versions[0].folder
