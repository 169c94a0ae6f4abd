"""Keeps each row in the split that a hash gave it in the last good version."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

from shardmill import messages
from shardmill.errors import ConfigError
from shardmill.spec.choosing.dependencies import DRAW, SPLITS, draw_features, inputs_of, split_features, with_inputs
from shardmill.spec.choosing.sections import lookup_in
from shardmill.spec.config import Config
from shardmill.spec.templates import split_template
from shardmill.steps.freshness.recipe import resolved
from shardmill.steps.remember.ids import ALLOW_IT
from shardmill.versions.past import PastVersion
from shardmill.versions.stored_config import StoredConfig

Keys = Mapping[str, Any]
"""A config or one of its features, as `resolved` gives it."""

_HASHED_AS_TEXT = ("string", "bytes", "label", "tokens")


def _shares(keys: Keys) -> dict[str, Fraction]:
    """Gives the shares that a hash decides between. There are none if it decides nothing."""
    shares = {name: Fraction(share) for name, share in keys.get("splits", {}).items() if Fraction(share)}
    return shares if len(shares) > 1 and not all("split" in source for source in keys.get("sources", [{}])) else {}


def _draws_splits(config: Config) -> bool:
    return any(DRAW in inputs_of(condition, config.features) for condition in config.split_where.values())


def _is_geometry(feature: Keys, keys: Keys) -> bool:
    image = keys["features"].get(str(feature.get("column")).rpartition(".")[0], {})
    return feature["type"] == "boxes" or image.get("type") in ("image", "mask", "audio")


def _hashed_before(purpose: str, stored: StoredConfig) -> list[str]:
    """Lists the features that a version hashed. An older one did not record them, but had nothing to remember."""
    keys = stored.config
    if named := (purpose == SPLITS and keys.get("split_by")) or keys.get("key") or stored.hashed.get(purpose):
        return list(named)

    def is_hashed(feature: Keys) -> bool:
        if purpose == SPLITS:
            return bool(feature.get("store", True))
        column = feature.get("column") or feature.get("path", "").partition("{")[2]
        first = column if isinstance(column, str) else column[0]
        return "sql" not in feature and not lookup_in(first, keys.get("lookups", {}))

    return [name for name, item in keys["features"].items() if is_hashed(item) and not _is_geometry(item, keys)]


def _hashed_value(name: str, feature: Keys) -> dict[str, Any]:
    """Picks out the options that decide what a feature gives to a hash, from a row that stays the same.

    A spelling under `missing` counts only if it could have been a value. Otherwise its rows were rejects.
    """
    kind = "text" if feature["type"] in _HASHED_AS_TEXT and "path" not in feature else feature["type"]
    fields = list(dict.fromkeys(split_template(feature.get("prompt", ""))[0]))
    missing = {item for item in feature.get("missing", ()) if kind == "text" or any(map(str.isdigit, item))}
    options = {key: feature.get(key) for key in ("dtype", "unit", "value", "sql", "separator")}
    is_split = kind == "text" and bool(feature.get("shape"))
    column = str(feature.get("column", name)).casefold()
    return options | {"type": kind, "prompt": fields, "missing": missing, "shape": is_split, "column": column}


def _when_missing(feature: Keys) -> Any:
    """Tells apart the ways to take a missing value. It is None if such a row is rejected, and so has no split."""
    return ("fill",) if "fill" in feature else ("optional",) if feature.get("optional") else feature.get("default")


def _definition_changes(names: Sequence[str], before: Keys, config: Config) -> Iterator[str]:
    for name in sorted(with_inputs(names, config.features) & config.features.keys() & before["features"].keys()):
        old, new = before["features"][name], resolved(config.features[name])
        old_value, new_value = _hashed_value(name, old), _hashed_value(name, new)
        if new_value["column"] in {item.casefold() for source in config.sources for item in source.rename.values()}:
            del old_value["column"]  # The same values have a new name.
        if "format" in new and old.get("format", new["format"]) != new["format"]:
            yield f"features.{name}.format"
        yield from (f"features.{name}.{key}" for key in old_value if old_value[key] != new_value[key])
        if None not in (_when_missing(old), _when_missing(new)) and _when_missing(old) != _when_missing(new):
            yield f"features.{name}.default"


def _what_moves_rows(purpose: str, stored: StoredConfig, config: Config) -> str | None:
    """Says why one of the hashes would put rows in other splits than it did, as a clause."""
    before, now = stored.config, resolved(config)
    old = _hashed_before(purpose, stored)
    new = list(split_features(config) if purpose == SPLITS else draw_features(config))
    if set(old) != set(new):
        return f"it hashed {messages.listing(old, 5)}, and this config would hash {messages.listing(new, 5)}"
    changed = list(_definition_changes(new, before, config))
    if purpose == SPLITS:
        if stored.encoder < 3 and config.stratify and not config.key:
            return "its `stratify` ranked rows by their numbers, and now ranks them by their values"
        changed += ["splits"] * (_shares(before) != _shares(now))
        changed += ["stratify"] * (before.get("stratify") != config.stratify)
    return f"the features or splits have changed at {messages.listing(changed, 3)}" if changed else None


def _purposes(keys: Keys, config: Config) -> list[str]:
    """Lists the hashes that decide splits, both in this config and in one that has these keys."""
    drew = _draws_splits(config) and any(DRAW in text.lower() for text in keys.get("split_where", {}).values())
    return [SPLITS] * bool(config.hashes_splits and _shares(keys)) + [DRAW] * drew


def keep_splits(config: Config, past: Iterable[PastVersion], may_change: bool) -> Config:
    """Has a config hash the features that the last good version did, unless it names its own.

    So a new feature moves no row. Raises ConfigError for a change that must move some, unless it `may_change`.
    """
    hashed = {}
    if config.hashes_splits and not config.split_by and not config.key:
        hashed[SPLITS] = sorted(split_features(config))
    if _draws_splits(config) and not config.key:
        hashed[DRAW] = sorted(draw_features(config))
    if not config.hashes_splits and not _draws_splits(config):
        return config
    good = (item for item in past if not item.is_rolled_back)
    version = next((item for item in good if item.stored_config and _purposes(item.stored_config.config, config)), None)
    stored = version and version.stored_config
    if not version or not stored:
        return config.with_hashed(hashed)
    purposes = _purposes(stored.config, config)
    for purpose in hashed.keys() & purposes:
        names = _hashed_before(purpose, stored)
        if config.features.keys() >= set(names):
            hashed[purpose] = sorted(names)
    config = config.with_hashed(hashed)
    for purpose in [] if may_change else purposes:
        if cause := _what_moves_rows(purpose, stored, config):
            raise ConfigError(
                f"Rows would be in other splits than in version {version.name}, so a model could be tested on rows "
                f"that it was trained on: {cause}.\nUndo that, or {ALLOW_IT}"
            )
    return config
