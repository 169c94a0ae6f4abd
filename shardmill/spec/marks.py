"""Marks on the fields of a config, from which skipping, reuse, holds, fitting and serving work out what matters.

Every field of Config has an `Affects`. A field inside one of its sections affects what the section does, unless it has
a mark of its own. So a new key is never overlooked.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterator
from typing import Any

import pydantic


class Affects(enum.Enum):
    VALUES = enum.auto()
    """The record that one row becomes. A server needs these keys."""
    SOURCES = enum.auto()
    """The rows that are read."""
    ROWS = enum.auto()
    """Which of those are kept."""
    SPLITS = enum.auto()
    FITTED = enum.auto()
    """Where fitted values come from."""
    VERSION = enum.auto()
    """The order of the records, their files, or whether there is a version at all."""
    NOTHING = enum.auto()
    """No byte of a version, or only through something else that is recorded, such as the checksum of a file."""


class Is(enum.Enum):
    PATH = enum.auto()
    """It names files or folders that workers open."""
    ORDERED = enum.auto()
    """It is a mapping whose order matters."""


@functools.cache
def marked(model: Any, mark: Affects | Is) -> list[str]:
    """Names a model's own fields that have a mark."""
    return [name for name, field in model.model_fields.items() if mark in field.metadata]


def find_marked(value: Any, mark: Affects | Is, above: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the dotted key and the value of each field with a mark, at any depth, unless it is empty.

    >>> from shardmill.spec.loading import load_config
    >>> config = load_config({"sources": {"format": "idx", "paths": "x", "labels": "y"}, "features": {"n": "int64"}})
    >>> list(find_marked(config, Is.PATH))
    [('sources.0.paths', ('x',)), ('sources.0.labels', 'y')]
    """
    if isinstance(value, pydantic.BaseModel):
        yield from ((above + name, item) for name in marked(type(value), mark) if (item := getattr(value, name)))
        value = vars(value)
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, pydantic.BaseModel | dict | tuple):
            yield from find_marked(item, mark, f"{above}{key}.")


def paths_in(value: Any) -> Iterator[tuple[str, str]]:
    """Yields each path in a config or a section of one, as it is written, with its dotted key."""
    for key, paths in find_marked(value, Is.PATH):
        yield from ((key, path) for path in (paths if isinstance(paths, tuple) else [paths]) if isinstance(path, str))
