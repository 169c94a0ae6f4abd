"""Keeps apart the files whose names, or whose folders' names, say which split they are in."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test", "holdout": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval", "evaluation"), "validation")
_ANY_SPLIT = re.compile("|".join(sorted(_SPLITS, key=len, reverse=True)))
_FILLERS = {"split", "set", "data", "of"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def _words(name: str) -> set[str]:
    words = (word.lower() for word in _WORD.findall(name.replace("t10k", "test")))
    return {re.sub(r"(?<=.)(set|data)$", "", word) for word in words} - _FILLERS


def split_named(name: str) -> str | None:
    """Finds the one split that a name mentions, as `x-train.tfrecord-00001`, `val2017` and `split=test` do."""
    splits = {_SPLITS[word] for word in _words(name) if word in _SPLITS}
    return splits.pop() if len(splits) == 1 else None


def _says_nothing_else(name: str) -> bool:
    return _words(name.partition(".")[0]) <= _SPLITS.keys() or name.rpartition(".")[2] in _SPLITS


def _splits_of_twins(names: set[str]) -> dict[str, str]:
    """Finds the names that differ from another only in a split's word, as `mytrain.csv` and `mytest.csv` do."""
    twins: dict[str, dict[str, str]] = {}
    for name in names:
        if found := _ANY_SPLIT.search(name.lower()):
            twins.setdefault(name[: found.start()] + "/" + name[found.end() :], {})[name] = _SPLITS[found[0]]
    return {name: split for alike in twins.values() if len(set(alike.values())) > 1 for name, split in alike.items()}


def _splits_of_names(names: set[str], may_be_classes: bool) -> dict[str, str]:
    """Gives names their splits, unless they only happen to hold such words, as `bullet_train` and `test_tube` do."""
    named = {name: split for name in names if (split := split_named(name))}
    certain = {split for name, split in named.items() if _says_nothing_else(name)}
    are_most = len(named) == len(names) if may_be_classes else 2 * len(named) >= len(names)
    if len(certain) > 1 or (are_most and len(set(named.values())) > 1):
        return named
    if certain and "train" not in named.values() and len(named) < len(names) and not may_be_classes:
        return dict.fromkeys(names, "train") | named  # What is not held out is for training.
    return {} if may_be_classes else _splits_of_twins(names)


class Layout(NamedTuple):
    """How some files are divided among splits."""

    level: int
    """Which part of a path names its split. -1 is the file's own name, at any depth."""
    splits: dict[str, str]
    """The split of each file that has one."""

    def patterns(self, files: Sequence[str], among: Sequence[str]) -> list[str]:
        """Writes short globs that should match just `files` among the others. The caller checks that they do."""
        columns = zip(*(file.split("/") for file in among), strict=False)
        shared = {index for index, names in enumerate(columns) if len(set(names)) == 1}
        matched: dict[str, set[str]] = {}
        for file in files:
            parts = file.split("/")
            level = self.level % len(parts)
            above = [part if index in shared else "*" for index, part in enumerate(parts[:level])]
            name = re.sub(r"\d+", "*", parts[level]) if level == len(parts) - 1 else parts[level]
            matched.setdefault("/".join([*above, name]), set()).add("/".join(parts[: level + 1]))
        return [pattern if len(paths) > 1 else min(paths) for pattern, paths in matched.items()]


def find_layout(files: Sequence[str], are_images: bool) -> Layout:
    """Finds the part of the files' paths that puts the most of them in splits. An image's own name never does."""
    parts = {file: file.split("/")[: -1 if are_images else None] for file in files}
    levels = list(range(max(map(len, parts.values()), default=0)))
    layouts = [Layout(0, {})]
    for level in levels if are_images else [*levels, -1]:
        names = {file: path[level] for file, path in parts.items() if level < len(path)}
        splits = _splits_of_names(set(names.values()), are_images)
        layouts.append(Layout(level, {file: splits[name] for file, name in names.items() if name in splits}))
    return max(layouts, key=lambda layout: len(layout.splits))
