"""Pins, rollbacks and pruning. What is known of a version after it was built is a file under MARKS."""

from __future__ import annotations

import datetime
import functools
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardmill import messages, storage
from shardmill.errors import ConfigError, DataLossError
from shardmill.versions.draft import Draft
from shardmill.versions.locate import Version, open_version
from shardmill.versions.output import CACHE, LATEST, Output, time_of
from shardmill.versions.retired import retire
from shardmill.versions.sizes import check_sizes

MARKS = ".marks"
_PINNED, _ROLLED_BACK = ".pinned", ".rolled-back"


class Hold(NamedTuple):
    """What a version that was rolled back had brought, and so must not be published again."""

    fingerprint: str
    recipe: dict[str, Any]
    files: dict[str, str]
    """The checksums of those of its files that the version gone back to did not have."""
    changed_recipe: bool

    def comparable(self, recipe: Mapping[str, Any]) -> dict[str, Any]:
        """Leaves out of a recipe what an upgrade or another day changes, since neither fixes a held file."""
        parts = {name: part for name, part in recipe.items() if name in self.recipe or name != "implied"}
        for name in ("encoder", "date"):
            if self.files and name in self.recipe:
                parts[name] = self.recipe[name]
        return parts

    def returning(self, new: Version, old: Version | None) -> list[str]:
        """Lists the held files that a new version would bring back as they were."""
        published = old.input_checksums if old else {}
        return sorted(path for path, _ in (self.files.items() & new.input_checksums.items()) - published.items())

    def objection(self, new: Version, old: Version | None, recipe: Mapping[str, Any], folder: str) -> str | None:
        """Says how a new version repeats the one rolled back, as a predicate. Returns None if it does not.

        Any of the held files may be the bad one, so fixing or removing one is enough. Its leaving a window of days
        is not.
        """
        if new.manifest.fingerprint == self.fingerprint:
            return "has the same records as"
        if self.comparable(recipe) != self.recipe:
            return None
        if not self.files:
            return "has the same config as" if self.changed_recipe else None
        inputs = new.input_checksums
        absent = [path for path in self.files if path not in inputs]
        is_edited = any(inputs.get(path, checksum) != checksum for path, checksum in self.files.items())
        if is_edited or not all(storage.is_file(storage.join(folder, path)) for path in absent):
            return None
        held = self.returning(new, old) if absent else self.files
        return f"still holds {messages.listing(held, 3)}, as did" if held else None


def _hold_on(bad: Version, good: Version) -> Hold | None:
    """Works out what a bad version brought that a good one lacks. Returns None if their records are the same."""
    if bad.manifest.fingerprint == good.manifest.fingerprint:
        return None
    known = good.input_checksums
    files = {path: checksum for path, checksum in bad.input_checksums.items() if known.get(path) != checksum}
    recipe, earlier = (version.run_record().get("recipe", {}) for version in (bad, good))
    return Hold(bad.manifest.fingerprint, recipe, files, recipe != earlier)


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

    def holds(self) -> Iterator[tuple[str, Hold]]:
        """Yields each version that was rolled back and has not been released, with its Hold."""
        for version in self.rolled_back():
            path = self._mark_path(version, _ROLLED_BACK)
            try:
                content = json.loads(storage.read_if_there(path) or "null")
                hold = content and Hold(*(content[field] for field in Hold._fields))
            except (ValueError, TypeError, KeyError):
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
                    hold = manifest and _hold_on(Version(self.output.path(version), manifest), good)
                    self._mark(version, _ROLLED_BACK, hold and hold._asdict())
            storage.remove(self._mark_path(good.name, _ROLLED_BACK))
            self.output.confirm(current)
            moved[:] = current, good.name
            return good.name

        storage.of(self.output.folder).move_pointer(self.output.path(LATEST), choose, self.output.folder)
        return moved[0], moved[1]

    def _is_wanted(self, version: str) -> bool:
        return version == self.output.target_of(LATEST) or storage.is_file(self._mark_path(version, _PINNED))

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
        return [version for version in old if version not in kept and not os.path.islink(self.output.path(version))]

    def prune(self, keep: int | None, keep_for: datetime.timedelta | None) -> list[str]:
        """Removes the expired versions, and what all but the newest kept for reuse. Returns those removed."""
        output, expired = self.output, self.expired(keep, keep_for)
        bad = self.rolled_back() if expired else []
        for name in expired:
            if name not in bad:
                retire(name, (version for version in self.good_versions() if version.name > name), output)
        pruned = [v for v in expired if Draft(output, v).retract(functools.partial(self._is_wanted, v))]
        if rolled_back := self.rolled_back():
            holding = dict(self.holds())
            spent = [version for version in rolled_back if version not in holding and not output.is_published(version)]
            storage.remove(*(self._mark_path(version, _ROLLED_BACK) for version in spent))
        if caches := output.own_names(CACHE):
            newest = next(filter(output.is_published, reversed(output.own_names())), "")
            for version in caches:
                if version < newest:
                    storage.remove_tree(output.path(CACHE, version))
        return pruned
