"""The hold that a rollback puts on what the bad version brought, so that the next build does not publish it again."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from shardmill import messages, storage
from shardmill.versions.locate import Version

Recipe = Mapping[str, Any]


def _side_tables(recipe: Recipe) -> dict[str, str]:
    """Gives the checksums of what a build reads beside its sources: look-ups, watched files and `fit_from`."""
    watched = {path: digest for path, digest in recipe.get("transform", {}).items() if not path.endswith(".py")}
    return {**recipe.get("lookups", {}), **recipe.get("fit_from", {}), **watched}


def _without_side_tables(recipe: Recipe) -> dict[str, Any]:
    code = {path: digest for path, digest in recipe.get("transform", {}).items() if path.endswith(".py")}
    return {name: part for name, part in recipe.items() if name not in ("lookups", "fit_from")} | {"transform": code}


class Hold(NamedTuple):
    """What a version that was rolled back had brought, and so must not be published again."""

    fingerprint: str
    recipe: dict[str, Any]
    files: dict[str, str]
    """The checksums of those of its files that the version gone back to did not have."""
    changed_recipe: bool
    """Whether it was made in another way than that version, apart from its side tables."""
    side_tables: dict[str, str] | None = None
    """As `files`, for its side tables. A hold that was stored without them counts them in `changed_recipe`."""

    @classmethod
    def on(cls, bad: Version, good: Version) -> Hold | None:
        """Works out what a bad version brought that a good one lacks. Returns None if their records are the same."""
        if bad.manifest.fingerprint == good.manifest.fingerprint:
            return None
        recipe, earlier = (version.run_record().get("recipe", {}) for version in (bad, good))
        files = dict(sorted(bad.input_checksums.items() - good.input_checksums.items()))
        tables = dict(sorted(_side_tables(recipe).items() - _side_tables(earlier).items()))
        changed = _without_side_tables(recipe) != _without_side_tables(earlier)
        return cls(bad.manifest.fingerprint, recipe, files, changed, tables)

    def _mends_side_table(self, recipe: Recipe) -> bool:
        """Tells whether a side table has changed that must have been the fault, since the version brought no more.

        Otherwise a change tells nothing, since such tables are mostly exported afresh each night.
        """
        if self.files or (self.changed_recipe and self.side_tables is not None):
            return False
        suspects = _side_tables(self.recipe) if self.side_tables is None else self.side_tables
        return not suspects.items() <= _side_tables(recipe).items()

    def is_made_alike(self, recipe: Recipe) -> bool:
        """Compares a recipe with the bad version's, but for the changes that mend nothing, such as an upgrade."""
        held, new = _without_side_tables(self.recipe), copy.deepcopy(_without_side_tables(recipe))
        if self.files or self.side_tables:
            new |= {name: held[name] for name in ("encoder", "date") if name in held}
        if self.recipe.get("encoder", {}).get("shardmill", 0) < 3:  # Those recipes left some things out.
            new["config"].get("dedupe", {}).pop("keep", None)
            tables = (lookup["table"] for lookup in new["config"].get("lookups", {}).values())
            for source in (*new["config"].get("sources", ()), *tables):
                source.pop("allow_missing_days", None)
            held["implied"] = {key: value for key, value in held.get("implied", {}).items() if key in new["implied"]}
            new["implied"] = {key: value for key, value in new["implied"].items() if key in held.get("implied", ())}
            new = {name: part for name, part in new.items() if name in held or name != "hashed"}
        return new == held and not self._mends_side_table(recipe)

    def returning(self, new: Version, old: Version | None) -> list[str]:
        """Lists the held files that a new version would bring back as they were."""
        published = old.input_checksums if old else {}
        return sorted(path for path, _ in (self.files.items() & new.input_checksums.items()) - published.items())

    def objection(self, new: Version, old: Version | None, recipe: Recipe, folder: str) -> str | None:
        """Says how a new version repeats the one rolled back, as a predicate. Returns None if it does not.

        Any of the held files may be the bad one, so fixing or removing one is enough. Its leaving a window of days
        is not.
        """
        if new.manifest.fingerprint == self.fingerprint:
            return "has the same records as"
        if not self.is_made_alike(recipe):
            return None
        tables = [path for path, _ in sorted((self.side_tables or {}).items() & _side_tables(recipe).items())]
        if not self.files and self.changed_recipe:
            return "has the same config as"
        inputs = new.input_checksums
        absent = [path for path in self.files if path not in inputs]
        is_edited = any(inputs.get(path, checksum) != checksum for path, checksum in self.files.items())
        if is_edited or not all(storage.is_file(storage.join(folder, path)) for path in absent):
            return None
        held = [*tables, *(self.returning(new, old) if absent else self.files)]
        return f"still holds {messages.listing(held, 3)}, as did" if held else None
