"""A dataset that is being looked at."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from shardmill import messages
from shardmill.inspection import foreign
from shardmill.inspection.foreign import StoredFile
from shardmill.shards.finding import find_dataset
from shardmill.spec import features as spec
from shardmill.statistics.model import SplitStatistics
from shardmill.versions.locate import Version


@dataclass(frozen=True)
class Subject:
    """A version, or some plain TFRecord files, in the one form that `inspect`, `report` and `diff` use."""

    name: str
    place: str
    features: spec.Features
    splits: dict[str, SplitStatistics]
    files: dict[str, list[StoredFile]]
    """The files of each split."""
    compression: str
    version: Version | None = None
    inventory: foreign.Inventory | None = None
    """What plain files hold, where there is no version."""

    @property
    def records(self) -> int:
        return sum(split.records for split in self.splits.values())

    @property
    def filled(self) -> dict[str, SplitStatistics]:
        """The splits that have records, the largest first."""
        ordered = sorted(self.splits.items(), key=lambda item: -item[1].records)
        return {name: split for name, split in ordered if split.records}

    def bytes_in(self, split: str) -> int:
        return sum(file.bytes for file in self.files[split])


def of_version(version: Version) -> Subject:
    manifest = version.manifest
    files = {
        name: [
            StoredFile(version.path(shard.path), manifest.compression, shard.records, shard.bytes)
            for shard in split.shards
        ]
        for name, split in manifest.splits.items()
    }
    splits = version.statistics().splits
    return Subject(manifest.name, version.folder, manifest.features, splits, files, manifest.compression, version)


def open_subject(paths: list[str], on_progress: Callable[[int, int], None] = lambda done, total: None) -> Subject:
    """Describes a version from its small files, or other TFRecords by reading them through."""
    dataset = find_dataset(paths)
    if isinstance(dataset, Version):
        return of_version(dataset)
    inventory = foreign.take_inventory(dataset, on_progress)
    files = inventory.files
    name = messages.path(paths[0]) + (f" and {messages.count(len(paths) - 1, 'other')}" if len(paths) > 1 else "")
    compression = ", ".join(sorted({file.compression for file in inventory.files}))
    splits = inventory.statistics.splits
    return Subject(name, paths[0], inventory.features, splits, {foreign.SPLIT: files}, compression, inventory=inventory)


def type_text(feature: spec.AnyFeature) -> str:
    """Describes a feature in a few words, such as `raw uint8 [28, 28], optional`."""
    return f"{feature.type_text}, optional" if feature.optional else feature.type_text
