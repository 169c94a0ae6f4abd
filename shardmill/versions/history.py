"""Pins, rollbacks and pruning. What is known of a version after it was built is a file under MARKS."""

from __future__ import annotations

import datetime
import functools
import itertools
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shardmill import messages, storage
from shardmill.errors import ConfigError, DataLossError
from shardmill.versions.draft import Draft
from shardmill.versions.holds import Hold
from shardmill.versions.leases import is_leased
from shardmill.versions.locate import Version, open_version
from shardmill.versions.output import CACHE, FITTED, LATEST, Output, time_of
from shardmill.versions.past import Past, is_still_needed
from shardmill.versions.sizes import check_sizes

MARKS = ".marks"
_PINNED, _ROLLED_BACK = ".pinned", ".rolled-back"


@dataclass(frozen=True)
class History:
    """The operations on an output folder's published versions."""

    output: Output

    def _mark_path(self, version: str, kind: str) -> str:
        return self.output.path(MARKS, version + kind)

    def _mark(self, version: str, kind: str, content: object = None) -> None:
        storage.make_folders(self.output.path(MARKS))
        storage.write(self._mark_path(version, kind), [json.dumps(content).encode() + b"\n"])

    def _marked(self, kind: str) -> list[str]:
        return [name.removesuffix(kind) for name in storage.names_in(self.output.path(MARKS)) if name.endswith(kind)]

    def pinned(self) -> list[str]:
        return self._marked(_PINNED)

    def rolled_back(self) -> list[str]:
        return self._marked(_ROLLED_BACK)

    def find(self, name: str) -> str:
        """Finds a published version by its name, its path or `latest`. Raises ConfigError."""
        name, versions = os.path.basename(name.rstrip("/")), self.output.versions()
        found = self.output.target_of(LATEST) if name == LATEST else name
        if found not in versions:
            raise ConfigError(
                f"{messages.path(self.output.folder)} has no version {messages.quote(name)}. "
                "`shardmill versions` lists those that it has."
            )
        return found

    def pin(self, name: str) -> None:
        with self.output.locked():
            self._mark(self.find(name), _PINNED)

    def unpin(self, name: str) -> None:
        storage.remove(self._mark_path(name if name in self.pinned() else self.find(name), _PINNED))

    def good_versions(self) -> Iterator[Version]:
        """Yields the readable versions that were not rolled back: the latest, then the others, newest first."""
        bad, latest = self.rolled_back(), self.output.target_of(LATEST)
        others = (
            name for name in reversed(self.output.own_names()) if name not in bad and self.output.is_published(name)
        )
        for name in itertools.chain(filter(None, [latest]), others):
            if manifest := self.output.manifest_of(name):
                yield Version(self.output.path(name), manifest)

    def past(self) -> Past:
        return Past(self.output, self.rolled_back)

    def holds(self) -> Iterator[tuple[str, Hold]]:
        """Yields each version that was rolled back and has not been released, with its Hold."""
        for version in self.rolled_back():
            path = self._mark_path(version, _ROLLED_BACK)
            try:
                content = json.loads(storage.read_if_there(path) or "null")
                hold = content and Hold(**content)
            except (ValueError, TypeError):
                raise DataLossError(f"{messages.path(path)} is damaged. Delete it, to forget that rollback.") from None
            if hold:
                yield version, hold

    def release(self, version: str) -> None:
        """Lets a version's data be published again. It still counts as rolled back."""
        self._mark(version, _ROLLED_BACK)

    def roll_back(self, name: str | None) -> tuple[str | None, str]:
        """Moves `latest` to a version, or else to the last good one before it. Returns where from, and where to."""
        moved: list[Any] = []
        self.output.require_link()

        def choose(current: str | None) -> str:
            versions, bad = self.output.versions(), self.rolled_back()
            earlier = [version for version in versions if version < (current or "~") and version not in bad]
            if name is None and not earlier:
                raise ConfigError(f"{messages.path(self.output.folder)} has no earlier version to go back to.")
            good = open_version(self.output.path(earlier[-1] if name is None else self.find(name)))
            check_sizes(good)
            for version in versions:
                if good.name < version <= (current or "") and version not in bad:
                    manifest = self.output.manifest_of(version)
                    hold = manifest and Hold.on(Version(self.output.path(version), manifest), good)
                    self._mark(version, _ROLLED_BACK, hold and hold._asdict())
            storage.remove(self._mark_path(good.name, _ROLLED_BACK))
            self.output.confirm(current)
            moved[:] = current, good.name
            return good.name

        storage.of(self.output.folder).move_pointer(self.output.path(LATEST), choose, self.output.folder)
        return moved[0], moved[1]

    def _is_wanted(self, version: str) -> bool:
        is_pinned = storage.is_file(self._mark_path(version, _PINNED))
        return is_pinned or version == self.output.target_of(LATEST) or is_leased(self.output.path(version))

    def expired(self, keep: int | None, keep_for: datetime.timedelta | None, coming: int = 0) -> list[str]:
        """Lists what pruning would remove, once `coming` more are published.

        A version that was rolled back displaces no good one.
        """
        if keep is None:
            return []
        # Whether a version is published takes requests to tell, and most nights nothing would expire even if all were.
        if not self._expired_among(self.output.own_names(), keep, keep_for, coming):
            return []
        return self._expired_among(self.output.versions(), keep, keep_for, coming)

    def _expired_among(
        self, versions: list[str], keep: int, keep_for: datetime.timedelta | None, coming: int
    ) -> list[str]:
        bad, now = self.rolled_back(), datetime.datetime.now(datetime.UTC)
        newest = versions[::-1]
        newest_good = [version for version in newest if version not in bad]
        kept = {*newest[: keep - coming], *newest_good[: keep - coming], *self.pinned()}
        if not coming:
            kept.add(self.output.target_of(LATEST) or "")
        old = [version for version in versions if keep_for is None or now - (time_of(version) or now) > keep_for]
        folders = {version: self.output.path(version) for version in old if version not in kept}
        return [version for version, folder in folders.items() if not os.path.islink(folder) and not is_leased(folder)]

    def _keep_memory_of(self, expired: list[str]) -> None:
        """Keeps the small files of the expired versions that later builds need, and drops those no longer needed."""
        past, kept = self.past(), self.output.own_names(FITTED)
        for version in past:
            if version.name in expired and is_still_needed(version, past):
                version.keep_small_files(self.output)
            elif version.name in kept and not is_still_needed(version, past):
                storage.remove_tree(self.output.path(FITTED, version.name))

    def prune(self, keep: int | None, keep_for: datetime.timedelta | None) -> list[str]:
        """Removes the expired versions, and what all but the newest kept for reuse. Returns those removed."""
        output, expired = self.output, self.expired(keep, keep_for)
        if expired:
            self._keep_memory_of(expired)
        pruned = [v for v in expired if Draft(output, v).retract(functools.partial(self._is_wanted, v))]
        if rolled_back := self.rolled_back():
            needed = {*dict(self.holds()), *output.own_names(FITTED)}
            spent = [version for version in rolled_back if version not in needed and not output.is_published(version)]
            storage.remove(*(self._mark_path(version, _ROLLED_BACK) for version in spent))
        if caches := output.own_names(CACHE):
            newest = next(filter(output.is_published, reversed(output.own_names())), "")
            for version in caches:
                if version < newest:
                    storage.remove_tree(output.path(CACHE, version))
        return pruned
