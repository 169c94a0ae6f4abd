"""What must hold before a version is published."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from shardmill import messages
from shardmill.errors import ConfigError
from shardmill.spec.changes import feature_changes
from shardmill.spec.checks import EVERY, Checks, limit_for
from shardmill.spec.config import Config
from shardmill.statistics.drift import drift
from shardmill.statistics.model import FeatureStatistics
from shardmill.steps.publish.candidate import Candidate
from shardmill.versions.manifest import Manifest

_SMALL_SPLIT = 100
"""In fewer records than this, a share says little."""


def _subject(split: str) -> str:
    return "the dataset" if split == EVERY else f"split {split}"


def _limit(share: Any) -> str:
    return f"{float(share) * 100:g}%"


def _too_few(new: Candidate, checks: Checks) -> Iterator[str]:
    for split, least in checks.min_records.items():
        if (count := new.counts.get(split, 0)) < least:
            yield f"min_records: {_subject(split)} has {messages.count(count, 'record')}, and needs {least:,}."


def _count_changes(old: Candidate, new: Candidate, checks: Checks) -> Iterator[str]:
    """Checks `max_count_change`. A split's count also moves by chance, by about its square root."""
    if checks.max_count_change is None:
        return
    for split, before in old.counts.items():
        after = new.counts.get(split, 0)
        by_chance = 0 if split == EVERY else 4 * math.sqrt(before)
        is_whole = split != EVERY and (before, after) == (old.counts[EVERY], new.counts[EVERY])
        if before and not is_whole and abs(after - before) > max(checks.max_count_change * before, by_chance):
            yield (
                f"max_count_change: {_subject(split)} went from {before:,} to {after:,} records "
                f"({after / before - 1:+.1%}), and the limit is {_limit(checks.max_count_change)}."
            )


def _emptiest(name: str, splits: list[FeatureStatistics]) -> str:
    """Names a feature or, where single values of a vector are missing, the position that has the fewest."""
    counts = [feature.defaulted_at for feature in splits if feature.defaulted_at]
    if not counts:
        return repr(name)
    sums = list(map(sum, zip(*counts, strict=True)))
    return f"position {sums.index(max(sums))} of {name!r}"


def _too_much_missing(new: Candidate, checks: Checks) -> Iterator[str]:
    for name in new.manifest.features:
        limit = limit_for(name, checks.max_missing)
        if limit is None:
            continue
        features = {split: statistics.features[name] for split, statistics in new.statistics.splits.items()}
        counts = {split: feature.unfilled for split, feature in features.items()}
        judged = {split: count for split, count in counts.items() if new.counts[split] >= _SMALL_SPLIT}
        for split, count in ({EVERY: sum(counts.values())} | judged).items():
            if count > limit * new.counts[split]:
                found = f"{count / new.counts[split]:.1%} of {_subject(split)}"
                what = _emptiest(name, list(features.values()) if split == EVERY else [features[split]])
                yield f"max_missing: {what} is missing in {found}, and the limit is {_limit(limit)}."
                break


def _drifts(old: Candidate, new: Candidate, checks: Checks) -> Iterator[str]:
    """Checks `max_drift`. Keys and times move on by nature, so they are checked only by name."""
    splits = [split for split in new.statistics.splits if split in old.statistics.splits]
    for name, feature in new.manifest.features.items():
        moves_on = name in new.manifest.key or feature.time_unit is not None
        limit = checks.max_drift.get(name) if moves_on else limit_for(name, checks.max_drift)
        if limit is None or name not in old.manifest.features:
            continue
        for split in splits:
            distance, aspect = drift(name, old.statistics.splits[split], new.statistics.splits[split])
            if distance > float(limit):
                found = f"{aspect} of {name!r} have drifted by {distance:.1%} in split {split}"
                yield f"max_drift: the {found}, and the limit is {_limit(limit)}."


def _split_rule(candidate: Candidate) -> Any:
    """Collects whatever decides a row's hashed split. It is None where no split is hashed."""
    manifest, config = candidate.manifest, candidate.recipe.get("config", {})
    if len(config.get("splits", ())) < 2 or all("split" in source for source in config.get("sources", [{}])):
        return None
    bearing, names = {"type", "dtype", "default", "value"}, manifest.split_by or manifest.key or manifest.features
    return config["splits"], {name: manifest.features[name].model_dump_json(include=bearing) for name in names}


def breaking_changes(old: Candidate, new: Candidate) -> Iterator[str]:
    """Describes what could mislead a model, or a program, that was made for the old version."""
    for change in feature_changes(old.manifest.features, new.manifest.features):
        if not change.is_compatible:
            yield f"Feature {change.feature!r} {change.text}."
    before, after = _split_rule(old), _split_rule(new)
    if before and after and before != after:
        if new.manifest.split_by or new.manifest.key or before[0] != after[0]:
            yield "What decides a row's split has changed since the last version, so rows have moved between splits."
        else:
            yield (
                "The features have changed since the last version, so rows have moved between splits. "
                "Set `key` or `split_by` to keep each row in its split."
            )


def failed_checks(old: Candidate | None, new: Candidate, checks: Checks) -> list[str]:
    failures = [*_too_few(new, checks), *_too_much_missing(new, checks)]
    if old:
        failures += [*_count_changes(old, new, checks), *_drifts(old, new, checks)]
        if not checks.allow_spec_change:
            failures += [f"allow_spec_change: {change}" for change in breaking_changes(old, new)]
    return failures


def require_same_dataset(config: Config, latest: Manifest | None) -> None:
    """Refuses a slip in `output`, which would replace another dataset and prune its versions."""
    if latest and latest.name != config.name:
        shared = latest.features.keys() & config.features.keys()
        if 2 * len(shared) <= len(latest.features):
            raise ConfigError(
                f"{messages.path(config.output_folder)} holds the dataset {messages.quote(latest.name)}, which has "
                f"other features than {messages.quote(config.name)}.\n"
                "Choose another `output`, or pass --force to replace it."
            )
