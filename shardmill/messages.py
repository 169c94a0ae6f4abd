"""Wording shared by error messages and summaries."""

from __future__ import annotations

import difflib
import json
import os
from collections.abc import Iterable, Sequence


def count(number: int, noun: str, plural: str | None = None) -> str:
    """Writes a number with its noun, such as "1 row" or "1,200 rows"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size(number: float) -> str:
    """Writes a number of bytes in decimal units, such as "1.5 MB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if number < 999.95:
            return f"{number:.0f} B" if unit == "B" else f"{number:.1f} {unit}"
        number /= 1000
    return f"{number:,.1f} TB"


def shorten(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def quote(value: object) -> str:
    """Quotes a user's value, shortened and with control characters escaped."""
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return repr(shorten(text))


def listing(names: Iterable[object], limit: int = 12) -> str:
    """Quotes the first few names, and counts the rest."""
    items = list(names)
    shown = ", ".join(map(quote, items[:limit]))
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def suggest(name: object, choices: Iterable[str], limit: int = 12) -> str:
    """Writes a sentence that offers the nearest choice, or else lists them."""
    folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    if nearest:
        return f"Did you mean {quote(folded[nearest[0]])}?"
    return f"Choose from {listing(folded.values(), limit)}." if folded else "There are none."


def printable(text: str) -> str:
    """Spells out everything in the text that a terminal might act on."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def json_line(value: object) -> str:
    """Writes JSON that keeps letters readable, and escapes what a terminal might act on."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1].replace("\x7f", "\\u007f") for char in text)


def path(location: str | os.PathLike[str]) -> str:
    """Writes a path so that it works from the current folder, and is short if it lies below it."""
    if "://" in os.fspath(location):
        return printable(os.fspath(location))
    absolute = os.path.abspath(location)
    relative = os.path.relpath(absolute)
    return printable(absolute if relative.startswith(os.pardir) else relative)


def paths(locations: Sequence[str], most: int = 1) -> str:
    """Names the first path, or the first few, and counts the others."""
    named = ", ".join(map(path, locations[:most]))
    return named if len(locations) <= most else f"{named} and {count(len(locations) - most, 'other')}"
