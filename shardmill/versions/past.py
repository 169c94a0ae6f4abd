"""What an output folder remembers of its versions, so that later ones give ids the same meanings.

It is remembered in the versions themselves. So publishing and remembering are one step, and a build that fails or is
killed leaves no trace. When pruning would take the last version that knows something, its small files are kept.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import pydantic

from shardmill import storage
from shardmill.errors import DataLossError
from shardmill.spec.features import AnyFeature, Feature, Features, needs_fitting, tokenized
from shardmill.versions import tokenizers, vocabularies
from shardmill.versions.locate import Version, read_run_record
from shardmill.versions.manifest import MANIFEST, RUN
from shardmill.versions.output import DRAFTS, FITTED, LATEST, UNPUBLISHED, Output
from shardmill.versions.stored_config import CONFIG, StoredConfig, read_checked

REMEMBERED = "remembered"
"""The key in run.json that has a copy of the remembered features, in case the manifest is damaged."""


def is_remembered(feature: AnyFeature) -> bool:
    """Tells whether a feature's stored numbers have meanings that later versions must keep."""
    return feature.stores_ids or feature.class_names is not None or needs_fitting(feature)


class PastVersion:
    """What can still be read of a version that was published. Each file is read when it is first needed."""

    def __init__(self, place: Output, name: str, is_rolled_back: bool) -> None:
        self._place, self.name, self.is_rolled_back = place, name, is_rolled_back
        self.folder = place.path(name)

    @functools.cached_property
    def _version(self) -> Version | None:
        manifest = self._place.manifest_of(self.name)
        return Version(self.folder, manifest) if manifest else None

    @functools.cached_property
    def run_record(self) -> dict[str, Any]:
        return read_run_record(self.folder)

    @functools.cached_property
    def features(self) -> Features | None:
        """Its remembered features. It is None if neither the manifest nor the copy can be read."""
        if self._version:
            return {name: item for name, item in self._version.manifest.features.items() if is_remembered(item)}
        with contextlib.suppress(KeyError, pydantic.ValidationError):
            return pydantic.TypeAdapter(dict[str, Feature]).validate_python(self.run_record[REMEMBERED])
        return None

    def feature(self, name: str) -> AnyFeature | None:
        return (self.features or {}).get(name)

    @functools.cached_property
    def stored_config(self) -> StoredConfig | None:
        """How it was made, from config.json or else from the recipe in run.json."""
        if self._version and CONFIG in self._version.manifest.files:
            with contextlib.suppress(DataLossError):
                return StoredConfig.model_validate_json(read_checked(self._version, CONFIG))
        return StoredConfig.from_recipe(self.run_record.get("recipe", {}))

    def keep_small_files(self, output: Output) -> None:
        """Copies what later builds need, before the version is pruned."""
        features = self.features or {}
        of_tokens = [
            tokenizers.file_name(item) for feature in tokenized(features).values() for item in feature.checksums
        ]
        storage.make_folders(output.path(FITTED, self.name))
        for file in (*vocabularies.file_names(features), *of_tokens, RUN, MANIFEST):
            if (content := storage.read_if_there(os.path.join(self.folder, file))) is not None:
                storage.write(output.path(FITTED, self.name, file), [content])


def _was_published(output: Output, name: str) -> bool:
    """Unlike `Output.is_published`, this also counts a version that has lost its manifest."""
    if storage.is_file(output.path(DRAFTS, name, UNPUBLISHED)):
        return False
    return any(storage.is_file(output.path(name, file)) for file in (MANIFEST, RUN))


def _versions_in(output: Output, find_rolled_back: Callable[[], Collection[str]]) -> Iterator[PastVersion]:
    latest, pruned = output.target_of(LATEST), Output(output.path(FITTED))
    if latest:
        yield PastVersion(output, latest, is_rolled_back=False)
    whole, kept, rolled_back = set(output.own_names()), set(pruned.own_names()), find_rolled_back()
    for name in sorted((whole | kept) - {latest}, reverse=True):
        if name in whole and _was_published(output, name):
            yield PastVersion(output, name, name in rolled_back)
        elif name in kept:
            yield PastVersion(pruned, name, name in rolled_back)


class Past:
    """The latest version, and then the others, the newest first, whether they are whole or were pruned.

    It looks for each when it is first needed, since most builds need only the latest.
    """

    def __init__(self, output: Output, find_rolled_back: Callable[[], Collection[str]]) -> None:
        [self._versions] = itertools.tee(_versions_in(output, find_rolled_back), 1)

    def __iter__(self) -> Iterator[PastVersion]:
        return copy.copy(self._versions)


def has_more_classes(longer: AnyFeature | None, shorter: AnyFeature) -> bool:
    """Tells whether one label has another's classes under the same ids, and more after them."""
    if longer is None or not longer.class_names or shorter.class_names is None:
        return False
    count = len(shorter.class_names)
    starts_alike = longer.class_names[:count] == shorter.class_names and longer.first_class_id == shorter.first_class_id
    return starts_alike and len(longer.class_names) > count


def _supersedes(later: AnyFeature | None, earlier: AnyFeature) -> bool:
    if later is None or has_more_classes(earlier, later):
        return False
    return needs_fitting(later) or not needs_fitting(earlier)


def is_still_needed(version: PastVersion, others: Iterable[PastVersion]) -> bool:
    """Tells whether a version knows something of a feature that no later good one does."""
    later: Sequence[PastVersion] = [item for item in others if item.name > version.name and not item.is_rolled_back]
    return any(
        not any(_supersedes(item.feature(name), feature) for item in later)
        for name, feature in (version.features or {}).items()
    )
