"""Recalls the vocabularies, fills, scales and buckets that earlier versions fitted."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

import xxhash

from shardmill import messages
from shardmill.errors import ConfigError, DataLossError
from shardmill.spec.choosing.dependencies import with_inputs
from shardmill.spec.config import Config
from shardmill.spec.features import AnyFeature, Features, needs_fitting
from shardmill.spec.features.sharing import with_shared_fits
from shardmill.spec.marks import Affects
from shardmill.steps.fit.classes import ClassFitter
from shardmill.steps.fit.memory import REFIT, Memory
from shardmill.steps.freshness.recipe import differing_keys, keys_affecting, resolved
from shardmill.validation.fitted.vocabulary import read_vocabulary
from shardmill.versions.locate import open_version
from shardmill.versions.manifest import describe_features
from shardmill.versions.output import Output
from shardmill.versions.past import PastVersion

FITTED_WITH = "fitted_with"
"""The key in run.json that holds each feature's definition."""

Fit = tuple[PastVersion, AnyFeature]
"""A version, and a feature as that version fitted it."""


def _split_rules(config: Config) -> dict[str, Any]:
    """Describes what decides a row's split, so that two configs which spell that differently compare as equal."""
    return keys_affecting(Affects.SPLITS, config) | {
        "key": None,
        "splits": resolved(config.shares),
        "split_by": list(config.split_by or config.key) if config.hashes_splits else [],
        "split_where": [[name, str(condition)] for name, condition in config.split_where.items()],
        "sources' split": sorted({source.split for source in config.sources if source.split}),
    }


def _definition(name: str, config: Config) -> dict[str, Any]:
    if leader := config.features[name].leader:
        return {"fit_with": leader}
    features = {
        item: resolved(config.features[item]) for item in with_inputs([name], config.features) & {*config.features}
    }
    for described in features.values():
        if "vocabulary" in described:
            described["vocabulary"] = True  # Its options may change.
    rules = {"fit_from": True} if config.fit_from else {"fit_on": config.fit_on} | _split_rules(config)
    return {"features": dict(sorted(features.items()))} | rules


def definitions(config: Config) -> dict[str, Any]:
    """Describes the keys that each feature's fitted values depend on, so that a later build can see them change."""
    return {name: _definition(name, config) for name, feature in config.features.items() if needs_fitting(feature)}


def _changes(name: str, config: Config, version: PastVersion, old: AnyFeature) -> list[str]:
    """Names the keys that have changed since a version fitted a feature, as `old`."""
    new, now = config.features[name], _definition(name, config)
    changes = list(differing_keys(version.run_record.get(FITTED_WITH, {}).get(name, now), now))
    if not changes and not _is_alike(old, new):  # Its run.json is lost.
        changes.append(f"features.{name}")
    if old.vocabulary_options and new.vocabulary_options and not config.fit_from:
        before, after = old.vocabulary_options.max_size, new.vocabulary_options.max_size
        if after is not None and (before is None or after < before):
            changes.append(f"features.{name}.vocabulary.max_size")
    return changes


def _is_alike(one: AnyFeature, other: AnyFeature) -> bool:
    """Tells whether one feature's fitted values can serve another."""
    options = {"type", "fill", "scale", "buckets"}
    same_options = one.model_dump(include=options) == other.model_dump(include=options)
    same_positions = one.stride == other.stride or one.vocabulary_options is not None
    return same_options and same_positions and one.fit_options == other.fit_options


def _fitted_in(version: PastVersion, name: str) -> AnyFeature | None:
    feature = version.feature(name)
    return feature if feature and needs_fitting(feature) else None


def _extends(longer: Fit, shorter: Fit) -> bool:
    """Tells whether one vocabulary is another, with more values after it."""
    (earlier, first), (later, second) = shorter, longer
    if first.fitted_values.origin != second.fitted_values.origin or (second.id_count or 0) <= (first.id_count or 0):
        return False
    start = read_vocabulary(earlier.folder, first)
    return read_vocabulary(later.folder, second)[: len(start)].equals(start)


def _row_rule_changes(config: Config, version: PastVersion) -> list[str]:
    """Names the rules that choose other rows than those which a version was fitted on."""
    before = version.stored_config.config if version.stored_config else None
    if before is None:
        return []
    now = keys_affecting(Affects.ROWS, config)
    changed = differing_keys({key: before.get(key) for key in now}, now)
    return [key for key in changed if key != "dedupe.keep"]


def _last_good(name: str, past: Iterable[PastVersion]) -> Fit | None:
    """Finds the last good version that fitted a feature. Raises DataLossError if a later one might have."""
    for version in past:
        if version.features is None:
            raise DataLossError(
                f"The manifest of {messages.path(version.folder)} is missing or damaged, so what was fitted for "
                f"{name!r} is not known.\nRestore it, or {REFIT}"
            )
        if not version.is_rolled_back and (feature := _fitted_in(version, name)):
            return version, feature
    return None


def _version_to_follow(name: str, config: Config, past: Iterable[PastVersion], may_change: bool) -> Fit | None:
    """Finds the fitted values to go on from. Ids that a rolled-back version appended keep their meaning too."""
    found, has_vocabulary = _last_good(name, past), config.features[name].vocabulary_options
    if found:
        version, feature = found
        changes, other_way = _changes(name, config, version, feature), ""
        if not changes and not (may_change or has_vocabulary or config.fit_from):
            changes = _row_rule_changes(config, version)
            other_way = " To keep the fitted values, set `checks.allow_spec_change` for one build."
        if changes:
            raise ConfigError(
                f"Feature {name!r} was fitted for version {version.name}, and since then the config has changed at "
                f"{messages.listing(changes, 3)}.\nUndo that, or {REFIT}{other_way}"
            )
    if has_vocabulary and not config.fit_from:
        for version in (item for item in past if item.is_rolled_back):
            if not (other := _fitted_in(version, name)):
                continue
            if _extends((version, other), found) if found else not _changes(name, config, version, other):
                found = version, other
    return found


def _taking(feature: AnyFeature, fitted: AnyFeature) -> AnyFeature:
    return feature.with_fitted(fitted.id_count, **dict(fitted.fitted_values.with_usable_spread()))


def _borrow(config: Config) -> Memory:
    """Takes the fitted values, and the classes, of the dataset that `fit_from` names."""
    try:
        other = open_version(config.locate(str(config.fit_from)))
    except ConfigError as error:
        raise ConfigError(f"`fit_from`: {error}") from None
    taken: Features = {}
    for name, feature in config.features.items():
        theirs = other.manifest.features.get(name)
        if needs_fitting(feature) and not feature.leader:
            if theirs is None or not _is_alike(theirs, feature):
                raise ConfigError(
                    f"`fit_from` names {messages.path(other.folder)}, which has no feature {name!r} of this type, "
                    "shape and fitted options.\nDeclare it as that dataset's config does."
                )
            taken[name] = _taking(feature, theirs)
        elif ClassFitter.is_needed(feature) and theirs and theirs.class_names:
            taken[name] = feature.model_copy(update={"classes": theirs.class_names})
    folders = {name: other.folder for name, feature in taken.items() if feature.vocabulary_options}
    digest = xxhash.xxh3_128_hexdigest(json.dumps(describe_features(taken), sort_keys=True).encode())
    return Memory(with_shared_fits(config.features | taken), folders, borrowed=digest)


def recall_fitted(config: Config, past: Iterable[PastVersion], may_change: bool) -> Memory:
    """Finds the fitted values to go on from. Raises ConfigError if the config does not fit them."""
    names = [name for name, feature in config.features.items() if needs_fitting(feature)]
    published = frozenset(Output(config.output_folder).versions()) if names and not config.fit_from else None
    followed = {name: found for name in names if (found := _version_to_follow(name, config, past, may_change))}
    if config.fit_from:
        return _borrow(config)
    kept = {
        name: _taking(config.features[name], feature) for name, (_, feature) in followed.items() if not feature.leader
    }
    folders = {name: followed[name][0].folder for name, feature in kept.items() if feature.vocabulary_options}
    return Memory(with_shared_fits(config.features | kept), folders, published)
