"""From the profiles of columns to features, each with what its user should know."""

from __future__ import annotations

import itertools
import math
import re
from typing import Any, NamedTuple

import pyarrow as pa

from shardmill.codec import arrow
from shardmill.inference.profile import Profile

_MOST_CLASSES = 20
_FEWEST_PIXELS = 64


class Proposal(NamedTuple):
    name: str
    options: dict[str, Any] | None
    """None for a column that is left out."""
    comment: str = ""


def _shape(profile: Profile, best: str) -> list[int | None]:
    levels = profile.levels or ([profile.fits[best].lengths] if "vector" in best else [])
    shape = [min(lengths) or None if len(lengths) == 1 else None for lengths in levels]
    return [] if profile.levels == [{1}] and profile.lists_are_scalars else shape


def propose(name: str, profile: Profile) -> Proposal:
    best = profile.best if profile.kind != pa.null() else "string"
    if not name:
        return Proposal(name, None, "it has no name")
    if profile.problem or best is None:
        return Proposal(name, None, profile.problem or f"no feature holds its {profile.kind} values")
    fit, shape, notes = profile.fits[best], _shape(profile, best), []
    if shape.count(None) > 1:
        return Proposal(name, None, "its lists vary in length at more than one level")
    options: dict[str, Any] = {"type": best.split()[0]}
    if profile.is_image and profile.kind != pa.null() and not shape:
        options = {"type": "image"}
    elif best in ("float64", "uint64"):
        options = {"type": "raw", "dtype": best}
    elif len(shape) > 0 and profile.kind in (pa.uint8(), pa.int8(), pa.uint16(), pa.int16(), pa.float16()):
        options = {"type": "raw", "dtype": str(arrow.DTYPES[profile.kind])}
    elif best == "timestamp":
        order, doubt = profile.orders.order, profile.orders.doubt
        if doubt:
            options, notes = {"type": "string"}, [f"It {doubt}. For a timestamp, add format: day-first or month-first."]
        elif fit.unit != "s":
            options["unit"] = fit.unit
        options |= {"format": order} if order else {}
    options |= {"shape": shape} if shape else {}

    absent = profile.rows - profile.filled + fit.missing_rows
    if fit.missing_items and best.split()[0] not in ("float32", "float64", "string", "bytes"):
        return Proposal(name, None, "its lists have gaps. To keep it, give it a `default` that fills them")
    if fit.missing_items:
        options["default"] = "" if best in ("string", "bytes") else "nan"
    elif absent and not (None in shape and not fit.missing_rows and not profile.levels):
        options["optional"] = True
        notes.append(f"Missing in {absent:,} of {profile.rows:,} rows.")
    if profile.had_commas and best in ("int64", "float32"):
        notes.append("Its commas are read as part of one number. If they make lists, add shape: [null].")
    if fit.lossy and options["type"] == "float32":
        notes.append(f"float32 rounds values such as {fit.lossy}. To keep every digit: type: raw, dtype: float64.")
    is_few = 1 < len(profile.distinct) <= min(_MOST_CLASSES, profile.filled // 3)
    if is_few and not shape and (options["type"] == "string" or re.search("(?i)label|class|target", name)):
        notes.append(f"{len(profile.distinct)} distinct values: type: label would store them as ids.")
    return Proposal(name, options, " ".join(notes))


def _is_pixel(proposal: Proposal, profile: Profile) -> bool:
    return (
        proposal.options == {"type": "int64"} and profile.fits["int64"].low >= 0 and profile.fits["int64"].high <= 255
    )


def _numbering(item: tuple[int, Proposal], profiles: dict[str, Profile]) -> object:
    """The same for neighbours such as pixel0, pixel1 and pixel2."""
    index, proposal = item
    match = re.fullmatch(r"(.*?)(0|[1-9][0-9]{0,5})", proposal.name)
    return (match[1], int(match[2]) - index) if match and _is_pixel(proposal, profiles[proposal.name]) else index


def propose_all(profiles: dict[str, Profile]) -> list[Proposal]:
    """A long run of numbered columns of bytes becomes one feature."""
    parents = {name[: match.start()] for name in profiles for match in re.finditer(r"\.|\[\]", name)}
    # A null or an empty list, where other rows have objects, is no column of its own.
    profiles = {name: item for name, item in profiles.items() if name not in parents or item.kind != pa.null()}
    proposals = []
    single = enumerate(itertools.starmap(propose, profiles.items()))
    for key, group in itertools.groupby(single, lambda item: _numbering(item, profiles)):
        run = [proposal for _, proposal in group]
        side = math.isqrt(len(run))
        if len(run) >= _FEWEST_PIXELS and isinstance(key, tuple):
            shape = [side, side] if side**2 == len(run) else [len(run)]
            options = {"type": "raw", "dtype": "uint8", "shape": shape, "column": f"{run[0].name}..{run[-1].name}"}
            run = [Proposal("image" if "image" not in profiles else f"{key[0]}s", options)]
        proposals += run
    taken = {f"{p.name}_{suffix}" for p in proposals for suffix, used in _companions(p).items() if used}
    return [
        p._replace(name=f"{p.name}_", options=p.options | {"column": p.name}) if p.options and p.name in taken else p
        for p in proposals
    ]


def _companions(proposal: Proposal) -> dict[str, bool]:
    options = proposal.options or {}
    shape = options.get("shape", [])
    return {"present": "optional" in options, "shape": None in shape and len(shape) > 1}
