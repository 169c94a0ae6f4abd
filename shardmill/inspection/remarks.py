"""What in a dataset deserves a look."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from shardmill import messages
from shardmill.errors import DataLossError
from shardmill.inspection import wording
from shardmill.inspection.copies import QUICK, THOROUGH, TRAIN, Overlap, find_copies
from shardmill.inspection.foreign import Inventory
from shardmill.inspection.subject import Subject
from shardmill.spec import features as spec
from shardmill.spec.choosing.dependencies import DATE
from shardmill.sql.expression import parse_expression
from shardmill.statistics.drift import NOTABLE, UNKNOWN_VALUES, drift
from shardmill.versions.stored_config import CONFIG, StoredConfig, read_checked

_MOSTLY = 0.5
_ABOUT_COPIES = (
    "Such copies are natural where the features take few values. If they are one row twice, they flatter a model's "
    "score: `dedupe` with `prefer` keeps only the held-out copy, and `checks.max_overlap` fails such a build"
)


class Remark(NamedTuple):
    feature: str | None
    text: str
    """With a feature, a predicate such as "is always 3"."""
    marks_code: bool = False
    """Whether a page may set what is between backticks as code, since none of them can be a user's."""

    def __str__(self) -> str:
        return f"{self.feature} {self.text}." if self.feature is not None else f"{self.text}."


def _constancy(name: str, feature: spec.AnyFeature, subject: Subject) -> Iterator[str]:
    found = [split.features[name] for split in subject.filled.values() if split.features[name].values]
    if feature.is_constant or sum(item.values for item in found) < 2:
        return
    classes = {key for item in found for key, count in (item.classes or {}).items() if count}
    ends = {end for item in found for end in (item.min, item.max)}
    if len(classes) == 1:
        yield f"is always {messages.quote(classes.pop())}"
    elif feature.vocabulary_options:
        if len(ends) == 1 and (frequent := found[0].sampled.frequent):
            yield f"is always {messages.quote(frequent.top[0][0])}"
    elif len(ends) == 1 and None not in ends:
        how = "in bucket " if feature.bucket_boundaries else "scaled to " if feature.fitted_values.center else ""
        yield f"is always {how}{wording.number(ends.pop() or 0, feature)}"
    elif all(item.sampled.frequent and item.min is None for item in found):
        values = {value for item in found if item.sampled.frequent for value, _ in item.sampled.frequent.top}
        if len(values) == 1:
            yield f"is {messages.quote(values.pop())} in every record of the sample"


def _absent_classes(name: str, subject: Subject) -> Iterator[str]:
    counts = {key: split.features[name].classes or {} for key, split in subject.filled.items()}
    every = next(iter(counts.values()))
    unused = dict.fromkeys(item for item in every if not any(found[item] for found in counts.values()))
    if unused and subject.features[name].class_names:
        yield f"has no records of {messages.count(len(unused), 'class', 'classes')}: {messages.listing(unused, 4)}"
    for split, found in counts.items():
        if absent := [item for item, count in found.items() if not count and item not in unused]:
            yield f"lacks {messages.count(len(absent), 'class', 'classes')} in {split}: {messages.listing(absent, 4)}"


def _unknown_values(name: str, subject: Subject) -> Iterator[str]:
    shares = {key: split.features[name].share_unknown for key, split in subject.filled.items()}
    if large := [f"{wording.share(share)} in {key}" for key, share in shares.items() if share >= NOTABLE]:
        yield f"has many values that are not in its vocabulary, and so share the id 0: {', '.join(large)}"


def _what_divides_splits(subject: Subject) -> set[str]:
    """Names the features that differ between splits by design: those that made them and, if time did, all times."""
    if not subject.version or CONFIG not in subject.version.manifest.files or len(subject.filled) < 2:
        return set()
    try:
        config = StoredConfig.model_validate_json(read_checked(subject.version, CONFIG)).config
    except DataLossError:
        return set()
    declared = config["features"]
    times = {DATE, config.get("time", DATE), *(name for name, keys in declared.items() if keys["type"] == "timestamp")}
    conditions = map(parse_expression, config.get("split_where", {}).values())
    named = {name for condition in conditions for name in condition.inputs([*declared, DATE])}
    has_dated_split = any("days" in source and "split" in source for source in config.get("sources", ()))
    return named | times if named & times or has_dated_split or "split_last" in config else named


def _about_feature(name: str, feature: spec.AnyFeature, subject: Subject, divided_by: set[str]) -> Iterator[str]:
    splits = subject.filled
    missing = sum(split.share_missing(name) * split.records for split in splits.values()) / subject.records
    if missing > _MOSTLY:
        yield f"is missing in {wording.share(min(round(missing, 12), 1))} of the rows"
    if not_finite := sum(split.features[name].not_finite for split in splits.values()):
        yield f"holds NaN or infinity {messages.count(not_finite, 'time')}"
    yield from _constancy(name, feature, subject)
    yield from _absent_classes(name, subject)
    yield from _unknown_values(name, subject)
    largest, *others = splits
    for other in () if name in divided_by else others:
        found = drift(name, splits[largest], splits[other], feature, feature)
        if found.distance >= NOTABLE and found.aspect != UNKNOWN_VALUES:
            yield f"differs between {largest} and {other}: its {found.aspect} are {found.distance:.0%} apart"


def _about_kinds(inventory: Inventory) -> Iterator[Remark]:
    for name, found in inventory.found.items():
        if len(found.kinds) > 1:
            kinds = " and ".join(kind.label for kind in sorted(found.kinds))
            yield Remark(name, f"holds {kinds} in different records, so no spec can parse it")
        elif not found.kinds:
            yield Remark(name, "never has a value")


def _describe_overlap(found: Overlap, subject: Subject) -> str:
    """Words one split's copies. It names the first records of a split wherever only those were compared."""
    records = messages.count(found.compared, "record")
    held_out = f"the {records}" if found.compared == subject.splits[found.split].records else f"the first {records}"
    training = f"a record of {TRAIN}"
    if found.compared_in_train < subject.splits[TRAIN].records:
        training = f"one of the first {found.compared_in_train:,} of {TRAIN}"
    copies = f"{found.copies:,} ({wording.share(found.copies / found.compared)})" if found.copies else "none"
    verb = "equal" if found.copies > 1 else "equals"
    return f"Of {held_out} of {found.split}, {copies} {verb} {training} in every stored feature"


def _about_copies(subject: Subject, thorough: bool) -> Iterator[Remark]:
    try:
        overlaps = find_copies(subject, THOROUGH if thorough else QUICK)
    except (DataLossError, OSError):
        text = "A shard cannot be read, so the splits were not compared. Run `shardmill verify`"
        yield Remark(None, text, marks_code=True)
        return
    notable = [found for found in overlaps if found.copies or (thorough and not found.is_exact)]
    sentences = [_describe_overlap(found, subject) for found in notable]
    if not all(found.is_exact for found in notable):
        further = "There may be far more among the rest, and `shardmill report` reads further"
        sentences.append("The rest were not compared" if thorough else further)
    if any(found.copies for found in notable):
        sentences.append(_ABOUT_COPIES)
    if sentences:
        yield Remark(None, ". ".join(sentences), marks_code=True)


def remarks_on(subject: Subject, *, thorough: bool = False) -> list[Remark]:
    """Finds what deserves a look, such as an empty split, a constant feature, or one that differs between splits.

    It reads the start of each split, for copies of training records. If `thorough`, it reads far more, and says
    where it stopped even if it found none.
    """
    remarks = [Remark(None, f"Split {name} is empty") for name, split in subject.splits.items() if not split.records]
    remarks += _about_copies(subject, thorough)
    if subject.inventory:
        remarks += _about_kinds(subject.inventory)
    if subject.records:
        divided_by = _what_divides_splits(subject)
        for name, feature in subject.features.items():
            remarks += [Remark(name, text) for text in _about_feature(name, feature, subject, divided_by)]
    return remarks
