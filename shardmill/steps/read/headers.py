"""Tells a column that only some files lack from a wrong name, which none has, and from one that was renamed."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from shardmill import messages
from shardmill.errors import ConfigError
from shardmill.sources.base import File, Format
from shardmill.spec.columns import absent_columns, are_alike, columns_in, fold, resolve_columns, without_indices
from shardmill.spec.features import Features, media_property

_FILES_SAMPLED = 16


class Shared(NamedTuple):
    """What the headers of a source's files showed before they were scanned."""

    features: list[str]
    """Those that take missing values, and whose columns some file has."""
    columns: frozenset[str] = frozenset()
    """The folded names that all of those files have."""


class Header(NamedTuple):
    """What a file's columns have to say about a renaming."""

    place: str = ""
    lacks: tuple[str, ...] = ()
    """The columns that features would read."""
    others: tuple[str, ...] = ()
    """Those that it has, and that one of them might have been renamed to."""


def _with_columns(features: Features) -> Features:
    """Leaves out the dimensions of images, which name no column."""
    return {name: feature for name, feature in features.items() if not media_property(feature, features)}


def _has_columns(name: str, features: Features, available: Sequence[str]) -> bool:
    with contextlib.suppress(ConfigError):
        resolve_columns({name: features[name]}, available, "")
        return True
    return False


def find_shared(format: Format[Any, Any], files: Sequence[File], features: Features, has_others: bool) -> Shared:
    """Looks for the columns of the features that take missing values. `has_others` if there are more sources.

    It reads headers from the last file back, since that is mostly the newest, until it has found them all. Where a
    user's code may be what makes a column, it reads only a few.
    """
    sought = [name for name, feature in _with_columns(features).items() if feature.takes_missing]
    needs_none = format.samples_columns and format.features  # Its rows may lack such columns anyway.
    if not has_others and (len(files) < 2 or not format.columns_vary or needs_none):
        return Shared([])
    step = 1 if format.features and not needs_none else math.ceil(len(files) / _FILES_SAMPLED)
    found: list[str] = []
    headers = []
    for file in [*files[:0:-step], files[0]] if format.columns_vary else files[:1]:
        if len(found) == len(sought):
            break
        header = format.renaming.new_names(format.header(file))
        if more := [name for name in sought if name not in found and _has_columns(name, features, header)]:
            found += more
            headers.append(frozenset(map(fold, header)))
    return Shared(found, frozenset.intersection(*headers) if headers else frozenset())


def check_columns(format: Format[Any, Any], available: Sequence[str], shared: Features, place: str) -> tuple[str, ...]:
    """Checks that a file has the columns of all features but the `shared` ones. Returns those that it lacks.

    It must have at least one column that is read, or it is likely some other table. Raises ConfigError.
    """
    names = format.renaming.new_names(available)
    lacking = absent_columns(resolve_columns(shared, names, place, partial=True), names, shared)
    if format.features:
        resolved = format.resolve(format.features, available, place)
        has_any = len(absent_columns(resolved, available, format.features)) < len(columns_in(resolved))
        excused = shared if has_any else {}
        required = {name: feature for name, feature in _with_columns(format.features).items() if name not in excused}
        resolve_columns(required, names, place, sampled=format.samples_columns)
    return tuple(lacking)


def header_of(
    format: Format[Any, Any], names: Sequence[str], features: Features, usual: Collection[str], place: str
) -> Header:
    """Describes a file, from the new names of its columns. Those that are `usual` cannot be signs of a renaming.

    Where rows name their own columns, those come and go by nature, so only a similar name is such a sign.
    """
    resolved = resolve_columns(features, names, place, any_absent=True)
    excusable = {name: columns for name, columns in resolved.items() if features[name].may_be_absent}
    read, sought = {without_indices(column) for column in columns_in(resolved)}, columns_in(excusable)
    others = [name for name in names if sought and name not in read and fold(name) not in usual]
    others = [name for name in others if not format.renaming.mentions(name)]
    if format.samples_columns:
        others = [name for name in others if any(are_alike(name, column) for column in sought)]
    return Header(place, tuple(absent_columns(excusable, names, features)), tuple(others))


def require_no_renaming(headers: Sequence[Header]) -> None:
    """Refuses a file that lacks a column, and has another that the files with that column lack."""
    for column in dict.fromkeys(column for header in headers for column in header.lacks):
        having = [header for header in headers if header.place and column not in header.lacks]
        known = {fold(name) for header in having for name in header.others}
        for header in headers if having else ():
            if column in header.lacks and (new := [name for name in header.others if fold(name) not in known]):
                likely = next((name for name in new if are_alike(name, column)), new[0])
                itself = ", ".join(f"{messages.json_line(name)}: {messages.json_line(name)}" for name in new[:20])
                raise ConfigError(
                    f"{header.place} has no column {messages.quote(column)}, and has {messages.listing(new, 5)}, "
                    f"which {having[-1].place} lacks.\nIf it was renamed, give the source "
                    f"`rename: {{{messages.json_line(likely)}: {messages.json_line(column)}}}`. "
                    f"If not, `rename: {{{itself}}}` says that its values are missing there."
                )
