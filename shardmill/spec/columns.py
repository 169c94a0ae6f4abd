"""Which source columns each feature reads."""

from __future__ import annotations

import difflib
import functools
import re
import unicodedata
from collections.abc import Sequence

from shardmill import messages
from shardmill.errors import ConfigError
from shardmill.spec.features import AnyFeature, Features, media_property
from shardmill.spec.templates import split_template

_NUMBERED_RANGE = re.compile(r"(.*?)(\d{1,6})\.\.\1(\d{1,6})")
LIKENESS = 0.75
"""The share of their letters that two names have in common, from which one may be a slip for the other."""


def fold(name: str) -> str:
    """Normalizes a column's name, so that case and spacing do not matter."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@functools.lru_cache(4096)
def are_alike(one: str, other: str, least: float = LIKENESS) -> bool:
    """Tells whether one name could be a slip for another, or its longer form, as `price_eur` is of `price`."""
    short, long = sorted((re.sub(r"[\W_]", "", fold(name)) for name in (one, other)), key=len)
    is_part = least <= LIKENESS and len(short) > 2 and (long.startswith(short) or long.endswith(short))
    is_jumbled = len(short) > 2 and short[0] == long[0] and sorted(short) == sorted(long)
    return is_part or is_jumbled or (len(long) < 200 and difflib.SequenceMatcher(None, short, long).ratio() >= least)


def without_indices(name: str) -> str:
    """Names the column that an element is part of: `a[].b` for `a[0].b[1]`."""
    return re.sub(r"(\[\])+$", "", re.sub(r"\[-?\d+\]", "[]", name))


class _Header:
    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._exact = list(names), set(names)

    @functools.cached_property
    def _folded(self) -> dict[str, list[str]]:
        folded: dict[str, list[str]] = {}
        for name in dict.fromkeys(self._names):
            folded.setdefault(fold(name), []).append(name)
        return folded

    def find(self, name: str) -> str | None:
        """Finds a column as it is written or, if just one column fits, whatever its case and outer spaces."""
        if name in self._exact or without_indices(name) in self._exact:
            return name
        similar = self._folded.get(fold(name), [])
        return similar[0] if len(similar) == 1 else None

    @functools.cached_property
    def _nested(self) -> dict[str, list[str]]:
        nested: dict[str, list[str]] = {}
        for name in self._names:
            for end in re.finditer(r"(\[\])*\.", name):
                nested.setdefault(name[: end.start()], []).append(name)
        return nested

    def inside(self, name: str) -> list[str]:
        """Lists the columns that are nested in a field."""
        return self._nested.get(name, [])

    def lacks(self, name: str) -> bool:
        """Checks that no column could be meant: none in another case, and neither end of a range."""
        return not any(self.find(part) or fold(part) in self._folded for part in (name, *name.split("..", 1)))

    def expand(self, column: str) -> list[str]:
        """Expands a range of columns. `p0..p783` counts, whatever the header's order, and others follow it."""
        if ".." not in column or self.find(column):
            return [column]
        match = _NUMBERED_RANGE.fullmatch(column)
        if match and int(match[2]) <= int(match[3]):
            return [f"{match[1]}{number:0{len(match[2])}}" for number in range(int(match[2]), int(match[3]) + 1)]
        first, last = map(self.find, column.split("..", 1))
        if first in self._exact and last in self._exact and self._names.index(first) <= self._names.index(last):
            return self._names[self._names.index(first) : self._names.index(last) + 1]
        return [column]


def _check_stack(name: str, feature: AnyFeature, count: int, place: str) -> None:
    fits = count % feature.stride == 0 if feature.is_variable else count == feature.stride
    if not fits:
        raise ConfigError(
            f"Feature {name!r} stacks {count} columns of {place}, which do not fit its shape.\n"
            f"Set `shape: [{count}]`, or another shape of that size."
        )


def no_column(fact: str, name: str, column: str, available: Sequence[str]) -> ConfigError:
    suggestion = messages.suggest(column, available)
    if name.startswith("`"):  # It stands for a key of the config, such as `split_from`.
        return ConfigError(
            f"{fact}, which {name} needs. {suggestion}\nName a column of the data there, and not a feature."
        )
    return ConfigError(f"{fact}, which feature {name!r} needs. {suggestion}\nCorrect the feature's `column`.")


def resolve_columns(
    features: Features,
    available: Sequence[str],
    place: str,
    *,
    sampled: bool = False,
    partial: bool = False,
    any_absent: bool = False,
) -> dict[str, list[str]]:
    """Finds each feature's columns among those of one source. Constants and image dimensions have none.

    Where the names are only `sampled` from the first rows, a feature that may be absent can read any other.
    Where they are `partial`, as one file's of many, so can a feature that takes missing values. With `any_absent`,
    every feature can.
    """
    header, resolved = _Header(available), {}
    where = " in its first rows" if sampled else ""
    for name, feature in features.items():
        if feature.is_constant or media_property(feature, features):
            continue
        written: Sequence[str]
        if template := feature.path_template:
            written = split_template(template)[0]
        elif isinstance(feature.column, tuple):
            written = feature.column
        else:
            written = [feature.column or name]
        columns = resolved[name] = [
            column for item in (*written, *feature.extra_columns) for column in header.expand(item)
        ]
        for index, column in enumerate(columns):
            found = header.find(column)
            is_excused = (
                any_absent
                or (sampled and feature.may_be_absent)
                or (partial and feature.takes_missing and header.lacks(column))
            )
            if found is None and (inner := header.inside(column)) and (feature.takes_objects or not is_excused):
                if not feature.takes_objects:
                    raise ConfigError(
                        f"In {place}, {messages.quote(column)} holds objects, which feature {name!r} cannot take.\n"
                        f"Name one of their fields as its `column`: {messages.listing(inner, 5)}."
                    )
            elif found is None and not is_excused:
                if not available:
                    raise ConfigError(f"{place} has no columns{where}. Check its `format`.")
                raise no_column(f"{place} has no column {messages.quote(column)}{where}", name, column, available)
            columns[index] = found or column
        if len(columns) > 1 and not feature.reads_files:
            _check_stack(name, feature, len(columns), place)
    return resolved


def columns_in(resolved: dict[str, list[str]]) -> list[str]:
    """Lists each column of a result of `resolve_columns` once."""
    return list(dict.fromkeys(column for columns in resolved.values() for column in columns))


def absent_columns(resolved: dict[str, list[str]], available: Sequence[str], features: Features) -> list[str]:
    """Lists the columns of a result of `resolve_columns` that are not among those available."""
    header = _Header(available)
    whole = set(filter(header.inside, object_columns(resolved, features)))
    return [column for column in columns_in(resolved) if header.find(column) is None and column not in whole]


def object_columns(resolved: dict[str, list[str]], features: Features) -> list[str]:
    """Lists the columns that are read whole, with all that is nested in them."""
    return columns_in({name: own for name, own in resolved.items() if features[name].takes_objects})
