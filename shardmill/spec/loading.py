"""Reads a config file, and words its faults for the person who wrote it."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import pydantic
from pydantic_core import ErrorDetails

from shardmill import messages
from shardmill.errors import ConfigError
from shardmill.spec.base import UnknownKey
from shardmill.spec.config import Config
from shardmill.spec.document import Document, Location

_MOST_FAULTS_SHOWN = 5
_EXPECTED = {
    "bool": "true or false",
    "dict": "keys with values",
    "int": "a whole number",
    "model": "keys with values",
    "string": "one value",
    "tuple": "a list",
}


def load_config(path: str | os.PathLike[str], **overrides: Any) -> Config:
    """The config in a YAML file, with some top-level keys replaced. Raises ConfigError."""
    name = messages.path(path)
    try:
        document = Document(Path(path).read_bytes(), name)
    except OSError as error:
        raise ConfigError(f"Cannot read the config {name}: {error.strerror}.") from None
    if not isinstance(document.data, dict):
        raise ConfigError(f"{name} is not a config. A config is YAML, with the keys `sources` and `features`.")
    data = document.data | {"name": document.data.get("name") or Path(path).stem} | overrides
    try:
        return Config.model_validate(data, context={"folder": os.path.dirname(os.path.abspath(path))})
    except pydantic.ValidationError as error:
        raise ConfigError("\n".join(_describe_all(error, document)[:_MOST_FAULTS_SHOWN])) from None


def _describe_all(error: pydantic.ValidationError, document: Document) -> list[str]:
    faults: dict[Location, str] = {}
    located = [(_written_location(details["loc"], document.data), details) for details in error.errors()]
    explained = {location for location, details in located if details["type"] == "value_error"}
    for location, details in located:
        if location in explained and details["type"] not in ("value_error", "missing"):
            continue
        # A union reports once for each member, and a list is also "too short" if an item fails.
        if not any(other[: len(location)] == location for other in faults) or details["type"] == "missing":
            cause = details.get("ctx", {}).get("error")
            place = document.place((*location, cause.key) if isinstance(cause, UnknownKey) else location)
            keys = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)[1:]
            text = ": ".join(filter(None, [place, messages.printable(keys), _describe(details)]))
            faults[(*location, details["loc"][-1]) if details["type"] == "missing" else location] = text
    return list(faults.values())


def _written_location(location: Location, data: Any) -> Location:
    """Drops the parts that pydantic adds, such as the member of a union."""
    written: list[str | int] = []
    for part in location:
        children = dict(enumerate(data)) if isinstance(data, list) else data
        if isinstance(children, dict) and part in children:
            data = children[part]
            written.append(part)
    return tuple(written)


def _describe(details: ErrorDetails) -> str:
    kind, context, value = details["type"], details.get("ctx", {}), details["input"]
    if kind == "value_error":
        return str(context["error"])
    if kind == "missing":
        last = details["loc"][-1]
        return f"`{last}` is missing. Add it." if isinstance(last, str) else "this list needs more values."
    if kind == "union_tag_not_found":
        return f"`{context['discriminator'][1:-1]}` is missing. Add it."
    if kind in ("union_tag_invalid", "literal_error"):
        choices = re.findall(r"'([^']*)'", context.get("expected_tags") or context["expected"])
        given = str(context.get("tag", value))
        what = context.get("discriminator", "'value'")[1:-1]
        return f"unknown {what} {messages.quote(given)}. {messages.suggest(given, choices)}"
    if kind in ("too_short", "string_too_short"):
        return "this cannot be empty."
    if expected := _EXPECTED.get(kind.split("_")[0]):
        found = {dict: "keys with values", list: "a list", type(None): "nothing"}.get(type(value))
        hint = " Put quotes around a value that starts with {." if kind == "string_type" and found else ""
        return f"expected {expected}, but found {found or messages.quote(value)}.{hint}"
    return f"{details['msg'].replace('Input', messages.quote(value), 1)}."
