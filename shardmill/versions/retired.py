"""Keeps the fitted values of a feature that has left the config, after the last version that has it is pruned."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from shardmill import storage
from shardmill.spec.features import needs_fitting
from shardmill.versions import vocabularies
from shardmill.versions.locate import Version
from shardmill.versions.manifest import MANIFEST, RUN
from shardmill.versions.output import FITTED, Output


def retire(name: str, later: Iterable[Version], output: Output) -> None:
    """Copies a version's small files, if it has a fitted feature that no later version has."""
    manifest = output.manifest_of(name)
    features = {
        item: feature for item, feature in (manifest.features if manifest else {}).items() if needs_fitting(feature)
    }
    remaining = iter(later)
    while features and (version := next(remaining, None)):
        for item, feature in version.manifest.features.items():
            if needs_fitting(feature):
                features.pop(item, None)
    if features:
        storage.make_folders(output.path(FITTED, name))
        for file in (*vocabularies.file_names(features), RUN, MANIFEST):
            if (content := storage.read_if_there(output.path(name, file))) is not None:
                storage.write(output.path(FITTED, name, file), [content])


def retired_versions(output: Output) -> Iterator[Version]:
    """Yields what is left of each such version, the newest first."""
    kept = Output(output.path(FITTED))
    for name in reversed(kept.own_names()):
        if manifest := kept.manifest_of(name):
            yield Version(kept.path(name), manifest)
