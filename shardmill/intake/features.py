"""Infers features from the types of the data's values, and never from what its text looks like."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from shardmill import messages
from shardmill.errors import DataError
from shardmill.intake.census import IMAGE_CHANNELS, Census, Facts, Kind
from shardmill.sources.python.parts import Role

Keys = dict[str, Any]
"""A feature, as a config would spell it."""

_ROUNDED = "Floats in {} were rounded to float32. To keep every digit, use `type: raw, dtype: float64`."
_EMPTY_IS_MISSING = (
    "Empty strings in {} were stored as missing, since there are missing values too. "
    'To store both as empty strings, use `default: ""`.'
)
_NO_CLASSES = "Categories in {} were stored as strings, since a class cannot be empty, or start or end with a space."


class Inferred(NamedTuple):
    features: dict[str, Keys]
    warnings: list[str]


def _number(facts: Facts) -> Keys:
    """Chooses int64 or float32, which every TensorFlow program reads, unless `raw` is needed or far smaller."""
    if any(pa.types.is_floating(leaf) or getattr(leaf, "scale", 0) > 0 for leaf in facts.leaves):
        if not facts.merges_numbers and not facts.overflows:
            return {"type": "float32"}
        are_whole = not (facts.has_fractions or facts.has_gap_in_list or facts.overflows)  # As ids with gaps are.
        return {"type": "int64"} if are_whole else {"type": "raw", "dtype": "float64"}
    if facts.overflows:
        return {"type": "raw", "dtype": "uint64"}
    if facts.sizes and list(facts.leaves) == [pa.uint8()]:
        return {"type": "raw", "dtype": "uint8"}
    return {"type": "int64"}


def _are_classes(facts: Facts) -> bool:
    return all(name and name == name.strip() for name in facts.categories)


def _category(facts: Facts) -> Keys:
    if not facts.categories or not _are_classes(facts):
        return {"type": "string"}
    if facts.role is Role.LABEL:
        return {"type": "label"}
    return {"type": "label", "classes": list(facts.categories), "ordered": all(leaf.ordered for leaf in facts.leaves)}


def _time(facts: Facts) -> Keys:
    """Chooses microseconds wherever they do, so that the unit depends neither on the container nor on the night."""
    unit = "s" if all(map(pa.types.is_date, facts.leaves)) else "ns" if facts.has_fine_times else "us"
    zones = {getattr(leaf, "tz", None) for leaf in facts.leaves}
    zone = zones.pop() if len(zones) == 1 else "UTC"
    return {"type": "timestamp", "unit": unit, "format": "iso", "display_zone": zone}


def _typed(name: str, facts: Facts) -> Keys:
    match facts.kind:
        case Kind.NUMBER:
            return _number(facts)
        case Kind.CATEGORY:
            return _category(facts)
        case Kind.TIME:
            return _time(facts)
        case Kind.IMAGE:
            return {"type": "image", "channels": IMAGE_CHANNELS[facts.role]}
        case Kind.BOOL:
            return {"type": "bool"}
        case Kind.BYTES:
            return {"type": "bytes"}
        case Kind.TEXT | Kind.NOTHING:
            return {"type": "string"}
    raise DataError(
        f"Column {messages.quote(name)} has {facts.description}, which no feature can hold.\n"
        "Convert it to numbers, text or bytes, or remove it, or pass `features` without it."
    )


def _infer_one(name: str, census: Census, facts: Facts) -> tuple[Keys, list[str]]:
    """Infers a column's feature, and lists the warnings about what it will not keep."""
    keys, shape, warnings = _typed(name, facts), census.shape_of(name), []
    if shape.count(None) > 1:
        raise DataError(
            f"Column {messages.quote(name)} varies in {shape.count(None)} dimensions, and a feature can in only one.\n"
            "Pad or flatten it. If it holds pixels, make it `type: image` in `features`."
        )
    has_empty_text = facts.has_empty_text or "" in facts.categories
    is_float = keys["type"] == "float32" or keys.get("dtype") == "float64"
    if census.has_gaps(name):
        keys["optional"] = True
        if has_empty_text and not shape:
            warnings.append(_EMPTY_IS_MISSING)
    elif has_empty_text and not facts.has_gap_in_list:
        keys["default"] = ""  # The pipeline takes an empty string for a missing one.
    elif is_float and facts.has_gap_in_list:
        keys["default"] = math.nan
    if keys["type"] == "float32" and facts.loses_digits:
        warnings.append(_ROUNDED)
    if facts.kind is Kind.CATEGORY and not _are_classes(facts):
        warnings.append(_NO_CLASSES)
    return keys | ({"shape": shape} if shape else {}), warnings


def _columns_read(declared: Mapping[str, Any], columns: list[str]) -> set[str]:
    """Finds the columns that some features, as a config would spell them, read or take the names of."""
    named = set(declared)
    for keys in declared.values():
        for written in map(keys.get, ("column", "chat", "tools")) if isinstance(keys, Mapping) else ():
            for item in map(str, written if isinstance(written, list | tuple) else filter(None, [written])):
                first, _, last = item.partition("..")
                is_range = first in columns and last in columns
                named.update(columns[columns.index(first) : columns.index(last) + 1] if is_range else [item])
    inside = tuple(f"{name}{mark}" for name in named for mark in (".", "[]"))
    return {name for name in columns if name in named or name.replace("[]", "") in named or name.startswith(inside)}


def infer_features(census: Census, declared: Mapping[str, Any] = {}) -> Inferred:
    """Makes a feature of every column that no `declared` one reads. Raises DataError if one cannot be stored."""
    features: dict[str, Keys] = {}
    warned: dict[str, list[str]] = {}
    columns = census.columns
    taken = _columns_read(declared, list(columns))
    for column, found in columns.items():
        if column in taken:
            continue
        if not column:
            raise DataError("A column has an empty name. Name it, or remove it.")
        keys, warnings = _infer_one(column, census, found.usual)
        name = column.replace("[]", "")
        if name == column or name in columns or name in features or not name:
            features[column] = keys
        else:
            features[name] = keys | {"column": column}
        for warning in warnings:
            warned.setdefault(warning, []).append(column)
    return Inferred(features, [warning.format(messages.listing(names)) for warning, names in warned.items()])
