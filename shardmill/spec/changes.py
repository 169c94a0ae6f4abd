"""How one set of features differs from another, and whether a program written for the first can read the second."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from shardmill import messages
from shardmill.spec.features import AnyFeature, Features, Tokens

_DESCRIBED_APART = {"classes", "size", "fitted", "vocabulary", "checksum", "template_checksum"}


class Change(NamedTuple):
    feature: str
    text: str
    """A predicate, such as "was removed"."""
    is_compatible: bool
    renumbers: bool = False
    """Whether it gives the ids that a config chooses other meanings."""


def _class_changes(name: str, old: tuple[str, ...], new: tuple[str, ...]) -> Iterator[Change]:
    old_ids, new_ids = ({item: number for number, item in enumerate(classes)} for classes in (old, new))
    if added := [item for item in new if item not in old_ids]:
        yield Change(name, f"has new classes: {messages.listing(added)}", True)
    if removed := [item for item in old if item not in new_ids]:
        yield Change(name, f"has lost classes: {messages.listing(removed)}", False, renumbers=True)
    if moved := [item for item in old if new_ids.get(item, old_ids[item]) != old_ids[item]]:
        yield Change(name, f"has other ids for the classes {messages.listing(moved)}", False, renumbers=True)


def _show(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {item}" for key, item in value.items() if item is not None) + "}"
    text = str(list(value) if isinstance(value, tuple) else value)
    return messages.shorten(text.lower() if isinstance(value, bool) else text.replace("None", "null"))


def _fitted_changes(name: str, old: AnyFeature, new: AnyFeature) -> Iterator[Change]:
    before, after = old.fitted_values.with_usable_spread(), new.fitted_values.with_usable_spread()
    if bool(old.vocabulary_options) != bool(new.vocabulary_options):
        yield Change(name, "now has a vocabulary" if new.vocabulary_options else "has no vocabulary any more", False)
    elif before.checksum != after.checksum:
        added = (new.id_count or 0) - (old.id_count or 0)
        if before.origin == after.origin and added > 0:
            yield Change(name, f"has {messages.count(added, 'more value')} in its vocabulary", True)
        else:
            yield Change(name, "has a vocabulary that was fitted afresh, so its ids mean other values", False)
    elif old.fit_options == new.fit_options and before != after:
        yield Change(name, "was fitted afresh, so its stored numbers have other meanings", False)


def _feature_changes(name: str, old: AnyFeature, new: AnyFeature) -> Iterator[Change]:
    if old.type != new.type:
        yield Change(name, f"was {old.type}, and is now {new.type}", False)
        return
    yield from _class_changes(name, old.class_names or (), new.class_names or ())
    yield from _fitted_changes(name, old, new)
    if isinstance(old, Tokens) and isinstance(new, Tokens) and old.checksum != new.checksum:
        yield Change(name, "has another tokenizer, so its ids may mean other tokens", False, renumbers=True)
    if isinstance(old, Tokens) and isinstance(new, Tokens) and old.template_checksum != new.template_checksum:
        yield Change(name, "has another chat template", False)
    before, after = (item.model_dump(exclude=_DESCRIBED_APART) for item in (old, new))
    for option in before:
        if repr(before[option]) != repr(after[option]):  # By repr, NaN equals NaN.
            text = f"had `{option}: {_show(before[option])}`, and now has `{option}: {_show(after[option])}`"
            yield Change(name, text, option in new.harmless_options, option in ("first_id", "hash_buckets"))


def feature_changes(old: Features, new: Features) -> list[Change]:
    changes = [Change(name, "was removed", False) for name in old if name not in new]
    for name, feature in new.items():
        if name in old:
            changes += _feature_changes(name, old[name], feature)
        else:
            changes.append(Change(name, "was added", True))
    return changes
