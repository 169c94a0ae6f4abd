"""Refuses a config in which an id would stand for something else than it did in an earlier version."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence

from shardmill import messages, storage
from shardmill.errors import ConfigError, DataLossError
from shardmill.spec.config import Config
from shardmill.spec.features import AnyFeature, Tokens
from shardmill.steps.fit.classes import ClassFitter, known_classes, used_classes
from shardmill.steps.fit.memory import Memory
from shardmill.validation.tokens.definitions import parse_definition, token_ids
from shardmill.versions.output import Output
from shardmill.versions.past import PastVersion
from shardmill.versions.tokenizers import read_stored

ALLOW_IT = (
    "pass --refit (`refit=True`), or set `checks.allow_spec_change` for one build. "
    "A model that was trained before must then be trained again."
)


def _source_of_ids(feature: AnyFeature) -> str | None:
    """Says what decides a feature's ids, as a config would. It is None if it stores none."""
    if feature.class_names is not None:
        return "classes"
    if isinstance(feature, Tokens):
        return "a tokenizer"
    if feature.vocabulary_options:
        return "a vocabulary"
    for option in ("hash_buckets", "buckets"):
        if value := getattr(feature, option, None):
            return f"`{option}: {list(value) if isinstance(value, tuple) else value}`"
    return None


def _moved(old: dict[str, int], new: dict[str, int]) -> str | None:
    """Gives an example of a name whose id has changed, or of an id that has another name."""
    names = {number: name for name, number in new.items()}
    for name, number in old.items():
        if new.get(name, number) != number:
            return f"{messages.quote(name)} had the id {number}, and would have {new[name]}"
        if name not in new and number in names:
            return f"the id {number} stood for {messages.quote(name)}, and would for {messages.quote(names[number])}"
    return None


def _class_ids(names: Sequence[str], label: AnyFeature) -> dict[str, int]:
    return {name: number for number, name in enumerate(names, label.first_class_id)}


def _token_change(old: Tokens, version: PastVersion, new: Tokens, memory: Memory) -> str | None:
    if old.checksum == new.checksum:
        return None
    with contextlib.suppress(DataLossError):
        contents = read_stored(version.folder, old.checksum), storage.read(memory.tokenizer_paths[str(new.checksum)])
        moved = _moved(*(token_ids(parse_definition(content)) for content in contents))
        return moved and f"its tokenizer has changed, so that {moved}"
    return "its tokenizer has changed, and the earlier one is lost"


def _change(name: str, config: Config, memory: Memory, version: PastVersion, past: Iterable[PastVersion]) -> str | None:
    old, new = version.feature(name), memory.features[name]
    assert old is not None
    if _source_of_ids(old) != _source_of_ids(new):
        return f"they came from {_source_of_ids(old)}, and would come from {_source_of_ids(new)}"
    if isinstance(old, Tokens) and isinstance(new, Tokens):
        return _token_change(old, version, new, memory)
    if new.class_names is None:
        return None
    names = known_classes(name, Output(config.output_folder), past) if ClassFitter.is_needed(new) else new.class_names
    return _moved(_class_ids(used_classes(name, past, len(names)), old), _class_ids(names, new))


def require_same_ids(config: Config, memory: Memory, past: Iterable[PastVersion]) -> None:
    """Compares each feature that stores ids with the last good version in which it did. Raises ConfigError."""
    for name, feature in memory.features.items():
        if not feature.store or not _source_of_ids(feature):
            continue
        having = (item for item in past if (old := item.feature(name)) and _source_of_ids(old))
        version = next((item for item in having if not item.is_rolled_back), None)
        if version and (change := _change(name, config, memory, version, past)):
            raise ConfigError(
                f"The ids of feature {name!r} would mean other things than in version {version.name}: {change}.\n"
                f"Undo that, and add new classes or tokens only at the end. Or {ALLOW_IT}"
            )
