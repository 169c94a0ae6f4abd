"""What must hold before a version is published."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from shardmill import messages
from shardmill.errors import ConfigError
from shardmill.spec.changes import feature_changes
from shardmill.spec.checks import EVERY, Checks, limit_for
from shardmill.spec.config import Config
from shardmill.statistics.drift import drift
from shardmill.statistics.model import FeatureStatistics
from shardmill.steps.publish.candidate import Candidate
from shardmill.steps.publish.classes import class_counts, new_classes
from shardmill.steps.rows.splits import TRAIN
from shardmill.steps.rules.overlap import split_id
from shardmill.versions.manifest import Manifest

_SMALL_SPLIT = 100
"""In fewer records than this, a share says little."""
_CHANCE = 1e-4
"""A split's share that is less likely than this is not put down to chance."""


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
    splits = new.statistics.splits.items()
    stored = {name: {split: found.features[name] for split, found in splits} for name in new.manifest.features}
    for name, features in (stored | dict(new.unstored)).items():
        limit = limit_for(name, checks.max_missing)
        if limit is None:
            continue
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
            before, after = old.statistics.splits[split], new.statistics.splits[split]
            distance, aspect = drift(name, before, after, old.manifest.features[name], feature)
            if distance > float(limit):
                found = f"{aspect} of {name!r} have drifted by {distance:.1%} in split {split}"
                yield f"max_drift: the {found}, and the limit is {_limit(limit)}."


def _is_chance(count: int, total: int, bound: Fraction) -> bool:
    """Tells whether so many of `total` records might be drawn where the true share is `bound`, by Chernoff's bound."""
    found, expected = (count, total - count), (total * bound, total * (1 - bound))
    if not all(expected):
        return False
    return sum(n * math.log(n / mean) for n, mean in zip(found, expected, strict=True) if n) < -math.log(_CHANCE)


def _class_shares(new: Candidate, checks: Checks) -> Iterator[str]:
    """Checks `class_share` in the dataset and, beyond what chance explains, in each split that is not small."""
    large = [split for split, records in new.counts.items() if records >= _SMALL_SPLIT and split != EVERY]
    for name, bounds in checks.class_share.items():
        whole = class_counts(name, new)
        by_split = {split: Counter(new.statistics.splits[split].features[name].classes) for split in large}
        for item, (least, most) in bounds.items():
            if item not in whole and (alike := [other for other in whole if other.casefold() == item.casefold()]):
                yield f"class_share: {name!r} has no class {messages.quote(item)}. {messages.suggest(item, alike)}"
            for split, counts in ({EVERY: whole} | by_split).items():
                share = Fraction(counts[item], max(counts.total(), 1))
                nearest = min(max(share, least), most)
                is_excused = split != EVERY and (
                    not counts.total() or _is_chance(counts[item], counts.total(), nearest)
                )
                if share != nearest and not is_excused:
                    where = "" if split == EVERY else f" in split {split}"
                    yield (
                        f"class_share: {messages.quote(item)} is {float(share):.2%} of {name!r}{where}, "
                        f"and must be from {_limit(least)} to {_limit(most)}."
                    )
                    break


def _too_many_classes(old: Candidate, new: Candidate, checks: Checks) -> Iterator[str]:
    for name in new.manifest.features:
        limit = limit_for(name, checks.max_new_classes)
        if limit is not None and len(added := new_classes(name, old, new)) > limit:
            found = f"{messages.count(len(added), 'new class', 'new classes')} ({messages.listing(added, 5)})"
            yield f"max_new_classes: {name!r} has {found}, and the limit is {limit:,}."


def _overlaps(new: Candidate, checks: Checks, overlap: Counter[int]) -> Iterator[str]:
    if checks.max_overlap is None:
        return
    if TRAIN not in new.manifest.splits:
        yield f"max_overlap: it compares the other splits with {TRAIN}, and there is no split of that name."
    for name, split in new.manifest.splits.items():
        count = overlap[split_id(name)]
        if count > checks.max_overlap.share * split.records:
            found = f"{count:,} of the {split.records:,} records in split {name} ({count / split.records:.1%})"
            by, limit = messages.listing(checks.max_overlap.by), _limit(checks.max_overlap.share)
            yield f"max_overlap: {found} have the {by} of a record in {TRAIN}, and the limit is {limit}."


def _too_few_matches(new: Candidate, checks: Checks) -> Iterator[str]:
    for name, found in new.manifest.lookups.items():
        if (limit := limit_for(name, checks.min_matched)) and found.matched < limit * found.rows:
            yield f"min_matched: the look-up {name!r} matches {found}, and the least is {_limit(limit)}."


def breaking_changes(old: Candidate, new: Candidate, refit: bool = False) -> Iterator[str]:
    """Describes what could mislead a model, or a program, that was made for the old version.

    With `refit`, the user has already agreed to new ids.
    """
    for change in feature_changes(old.manifest.features, new.manifest.features):
        if not change.is_compatible and not (refit and change.renumbers):
            yield f"Feature {change.feature!r} {change.text}."


def failed_checks(
    old: Candidate | None, new: Candidate, checks: Checks, overlap: Counter[int], refit: bool
) -> list[str]:
    """Describes each check that fails. `overlap` has the held-out records with a value in train, by `split_id`."""
    failures = [*_too_few(new, checks), *_too_much_missing(new, checks), *_too_few_matches(new, checks)]
    failures += [*_class_shares(new, checks), *_overlaps(new, checks, overlap)]
    if old:
        failures += [
            *_count_changes(old, new, checks),
            *_drifts(old, new, checks),
            *_too_many_classes(old, new, checks),
        ]
        if not checks.allow_spec_change:
            failures += [f"allow_spec_change: {change}" for change in breaking_changes(old, new, refit)]
    return failures


def advice_on(failures: list[str]) -> str:
    """Says what to do about some failed checks, and how to overrule those alone."""
    keys = dict.fromkeys(failure.partition(":")[0] for failure in failures)
    options = " ".join(f"--set checks.{key}={'true' if key == 'allow_spec_change' else 'null'}" for key in keys)
    is_about_counts = keys.keys() & {"min_records", "max_count_change"}
    first = "If a file is late, build again once it has arrived." if is_about_counts else "Correct what is wrong."
    return f"{first} If this version is right as it is, pass {options} for one run."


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
