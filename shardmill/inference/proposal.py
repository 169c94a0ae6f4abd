"""Turns the profiles of columns into features, each with what its user should know."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from shardmill import messages
from shardmill.codec import arrow
from shardmill.inference.column import MOST_DISTINCT, ColumnProfile
from shardmill.sources.textual.escapes import DUMP_NULL
from shardmill.spec.features import present_name, shape_name
from shardmill.validation import text

_MOST_CLASSES = 20
_FEWEST_PIXELS = 64


class Proposal(NamedTuple):
    name: str
    options: dict[str, Any] | None
    """None for a column that is left out."""
    comment: str = ""


def _shape(profile: ColumnProfile, best: str) -> list[int | None]:
    """Infers a column's shape, with None where the length of its lists varies or is always 0."""
    if profile.levels == [{1}] and profile.lists_are_scalars:
        return []
    levels = profile.levels
    if not levels and "vector" in best:
        levels = [profile.fits[best].lengths]
    return [min(lengths) if len(lengths) == 1 and 0 not in lengths else None for lengths in levels]


def _type_options(profile: ColumnProfile, best: str, shape: list[int | None]) -> dict[str, Any]:
    """Chooses a feature's type, and the options that belong to that type."""
    if profile.is_image and profile.kind != pa.null() and not shape:
        return {"type": "image"}
    if best.startswith(("float64", "uint64")):
        return {"type": "raw", "dtype": best.split()[0]}
    if shape and profile.kind in (pa.uint8(), pa.int8(), pa.uint16(), pa.int16(), pa.float16()):
        return {"type": "raw", "dtype": str(arrow.DTYPES[profile.kind])}
    options: dict[str, Any] = {"type": best.split()[0]}
    if best == "timestamp":
        if profile.orders.doubt:
            return {"type": "string"}
        if profile.fits[best].unit != "s":
            options["unit"] = profile.fits[best].unit
        if text.is_text(profile.kind):  # It saves the build a pass over the rows.
            options["format"] = profile.orders.order or "iso"
    return options


def _vocabulary_advice(profile: ColumnProfile) -> str | None:
    """Suggests a vocabulary for text whose values repeat as categories do."""
    distinct = len(profile.distinct)
    if distinct > MOST_DISTINCT:
        if profile.repeats >= profile.filled / 2:
            return f"Over {MOST_DISTINCT:,} distinct values that repeat: vocabulary: {{min_count: 5}} would store ids."
    elif 1 < distinct <= profile.filled // 3:
        return f"{distinct:,} distinct values: vocabulary: true would store them as ids."
    return None


def _notes(name: str, profile: ColumnProfile, best: str, options: dict[str, Any]) -> Iterator[str]:
    """Yields what the user should know about a proposed feature."""
    fit = profile.fits[best]
    if best == "timestamp" and options["type"] == "string":
        yield f"It {profile.orders.doubt}. For a timestamp, add format: day-first or month-first."
    if DUMP_NULL in options.get("missing", ()):
        yield "If this is a database's dump, set `escapes: all` on the source in place of `missing`."
    elif "missing" in options:
        yield "The table's numbers have such gaps too. If it is a value here, remove `missing`."
    elif profile.gaps and options["type"] == "string":
        yield f"If {messages.listing(sorted(profile.gaps))} stands for no value, list it under `missing`."
    elif "optional" in options:
        yield f"Missing in {profile.rows - profile.filled + fit.missing_rows:,} of {profile.rows:,} rows."
    if profile.had_commas and best in ("int64", "float32"):
        yield "Its commas are read as part of one number. If they make lists, add shape: [null]."
    if fit.lossy and options["type"] == "float32":
        yield f"float32 rounds values such as {fit.lossy}. To keep every digit: type: raw, dtype: float64."
    is_few = 1 < len(profile.distinct) <= min(_MOST_CLASSES, profile.filled // 3)
    may_be_label = options["type"] == "string" or re.search("(?i)label|class|target", name)
    if is_few and may_be_label and "shape" not in options:
        yield f"{len(profile.distinct)} distinct values: type: label would store them as ids."
        if options["type"] == "string":
            yield "For a model's input, use vocabulary: true."
    elif options["type"] == "string" and (advice := _vocabulary_advice(profile)):
        yield advice


def propose(name: str, profile: ColumnProfile, gaps: Collection[str] = ()) -> Proposal:
    """Proposes a feature for one column, or says why it is left out. `gaps` are how the table spells no value."""
    best = profile.best if profile.kind != pa.null() else "string"
    if not name:
        return Proposal(name, None, "it has no name")
    if profile.problem or best is None:
        return Proposal(name, None, profile.problem or f"no feature holds its {profile.kind} values")
    fit, shape = profile.fits[best], _shape(profile, best)
    if shape.count(None) > 1:
        return Proposal(name, None, "its lists vary in length at more than one level")
    if fit.missing_items and best.split()[0] not in ("float32", "float64", "string", "bytes"):
        return Proposal(name, None, "its lists have gaps. To keep it, give it a `default` that fills them")

    options = _type_options(profile, best, shape)
    if shape:
        options["shape"] = shape
    has_absent_rows = profile.filled < profile.rows or fit.missing_rows > 0
    reads_them_as_empty_lists = None in shape and not fit.missing_rows and not profile.levels
    if fit.missing_items:
        options["default"] = "" if best in ("string", "bytes") else "nan"
    elif has_absent_rows and not reads_them_as_empty_lists:
        options["optional"] = True
    missing = sorted(profile.gaps.intersection(gaps)) + [DUMP_NULL] * profile.has_dump_nulls
    if missing and options["type"] in ("string", "bytes") and not shape:
        options |= {"optional": True, "missing": missing}
    return Proposal(name, options, " ".join(_notes(name, profile, best, options)))


def _is_pixel(proposal: Proposal, profile: ColumnProfile) -> bool:
    return (
        proposal.options == {"type": "int64"} and profile.fits["int64"].low >= 0 and profile.fits["int64"].high <= 255
    )


def _series(index: int, proposal: Proposal, profile: ColumnProfile) -> tuple[str, int] | None:
    """Identifies the series that the column at an index is in, such as pixel0, pixel1 and pixel2."""
    match = re.fullmatch(r"(.*?)(0|[1-9][0-9]{0,5})", proposal.name)
    if match and _is_pixel(proposal, profile):
        return match[1], int(match[2]) - index
    return None


def _join_pixels(proposals: list[Proposal], profiles: dict[str, ColumnProfile]) -> Iterator[Proposal]:
    """Replaces each long series of numbered columns of bytes with one feature."""
    keyed = [(_series(index, item, profiles[item.name]), item) for index, item in enumerate(proposals)]
    for series, group in itertools.groupby(keyed, lambda pair: pair[0]):
        members = [proposal for _, proposal in group]
        if series is None or len(members) < _FEWEST_PIXELS:
            yield from members
            continue
        side = math.isqrt(len(members))
        shape = [side, side] if side**2 == len(members) else [len(members)]
        column = f"{members[0].name}..{members[-1].name}"
        name = "image" if "image" not in profiles else f"{series[0]}s"
        yield Proposal(name, {"type": "raw", "dtype": "uint8", "shape": shape, "column": column})


def _derived_names(proposal: Proposal) -> Iterator[str]:
    """Yields the names that a feature needs besides its own."""
    options = proposal.options or {}
    shape = options.get("shape", [])
    if "optional" in options:
        yield present_name(proposal.name)
    if None in shape and len(shape) > 1:
        yield shape_name(proposal.name)


def propose_all(profiles: dict[str, ColumnProfile]) -> list[Proposal]:
    """Proposes features for a whole table, and renames those whose names another feature needs."""
    parents = {name[: match.start()] for name in profiles for match in re.finditer(r"\.|\[\]", name)}
    # A null or an empty list, where other rows have objects, is no column of its own.
    profiles = {name: item for name, item in profiles.items() if name not in parents or item.kind != pa.null()}
    gaps = {gap for item in profiles.values() if item.best not in ("string", "bytes") for gap in item.gaps}
    proposals = list(_join_pixels([propose(name, profile, gaps) for name, profile in profiles.items()], profiles))
    taken = {name for proposal in proposals for name in _derived_names(proposal)}
    for index, (name, options, comment) in enumerate(proposals):
        if options and name in taken:
            proposals[index] = Proposal(f"{name}_", options | {"column": name}, comment)
    return proposals
