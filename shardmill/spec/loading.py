"""Reads a config file, and words its faults for the person who wrote it."""

from __future__ import annotations

import datetime
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pydantic
from pydantic_core import ErrorDetails

from shardmill import messages, storage
from shardmill.errors import ConfigError
from shardmill.spec.base import FaultAt, Mistake
from shardmill.spec.config import Config
from shardmill.spec.document import Document, Location
from shardmill.spec.overrides import apply_override

_MOST_FAULTS_SHOWN = 5
_EXPECTED = {
    "bool": "true or false",
    "dict": "keys with values",
    "int": "a whole number",
    "model": "keys with values",
    "string": "one value",
    "tuple": "a list",
}


ConfigLike = str | os.PathLike[str] | Mapping[str, Any]
"""The path of a config file, or its keys."""


def parse_date(date: datetime.date | str | None) -> datetime.date | None:
    try:
        day = datetime.date.fromisoformat(date) if isinstance(date, str) else date
    except ValueError:
        day = datetime.date.min
    if day is not None and not (isinstance(day, datetime.date) and 1900 <= day.year <= 9000):
        raise ConfigError(f"{messages.quote(date)} is not a date. Write it like 2026-01-31.")
    return day.date() if isinstance(day, datetime.datetime) else day


def _copy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _copy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_copy, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _read(config: ConfigLike) -> tuple[dict[str, Any], str, Callable[[Location], str]]:
    """Reads a config. Returns its data, its folder, and a function that says where in it a key is written."""
    if isinstance(config, Mapping):
        return {"name": "dataset"} | _copy(config), os.getcwd(), lambda _: ""
    path = storage.absolute(os.fspath(config))
    name = messages.path(path)
    try:
        document = Document(storage.read(path), name)
    except OSError as error:
        raise ConfigError(f"Cannot read the config {name}: {error.strerror}.") from None
    if not isinstance(document.data, dict):
        raise ConfigError(f"{name} is not a config. A config is YAML, with the keys `sources` and `features`.")
    data = document.data | {"name": document.data.get("name") or Path(path).stem}
    return data, os.path.dirname(path), document.place


def load_config(
    config: ConfigLike,
    overrides: Mapping[str, Any] | None = None,
    date: datetime.date | str | None = None,
    needs: Sequence[str] = ("sources", "features"),
) -> Config:
    """Reads a config, applies overrides to it, and checks it. Raises ConfigError.

    `date` is what a source's `days` count from, and `needs` names the keys that must be there.
    """
    data, folder, written_at = _read(config)
    replaced = {apply_override(data, key, _copy(value)): key for key, value in (overrides or {}).items()}

    def place(location: Location) -> str:
        keys = (key for at, key in replaced.items() if location[: len(at)] == at)
        return next((f"--set {messages.printable(key)}" for key in keys), written_at(location))

    faults = [f"{place(())}: `{key}` is missing. Add it.".removeprefix(": ") for key in needs if data.get(key) is None]
    try:
        loaded = Config.model_validate(data, context={"folder": folder, "date": parse_date(date)})
    except pydantic.ValidationError as error:
        faults = _describe_all(error, data, place) + faults
    if faults:
        raise ConfigError("\n".join(faults[:_MOST_FAULTS_SHOWN]))
    return loaded


def _describe_all(error: pydantic.ValidationError, data: Any, place_of: Callable[[Location], str]) -> list[str]:
    """Words each of pydantic's errors once, with the place where it is written."""
    faults: dict[Location, str] = {}
    located = [(_written_location(_location_of(details), data), details) for details in error.errors()]
    explained = {location for location, details in located if details["type"] == "value_error"}
    for location, details in located:
        if location in explained and details["type"] not in ("value_error", "missing"):
            continue
        # A union reports once for each member, and a list is also "too short" if an item fails.
        if not any(other[: len(location)] == location for other in faults) or details["type"] == "missing":
            cause = details.get("ctx", {}).get("error")
            place = place_of((*location, *cause.keys) if isinstance(cause, FaultAt) else location)
            keys = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)[1:]
            text = ": ".join(filter(None, [place, messages.printable(keys), _describe(details)]))
            faults[(*location, details["loc"][-1]) if details["type"] == "missing" else location] = text
    return list(faults.values())


def _location_of(details: ErrorDetails) -> Location:
    cause = details.get("ctx", {}).get("error")
    return (*details["loc"], *cause.keys) if isinstance(cause, Mistake) else details["loc"]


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
        return f"unknown {what} {messages.quote(given)}. {messages.suggest(given, choices, limit=len(choices))}"
    if kind in ("too_short", "string_too_short"):
        return "this cannot be empty."
    if expected := _EXPECTED.get(kind.split("_")[0]):
        found = {dict: "keys with values", list: "a list", type(None): "nothing"}.get(type(value))
        hint = " Put quotes around a value that starts with {." if kind == "string_type" and found else ""
        return f"expected {expected}, but found {found or messages.quote(value)}.{hint}"
    return f"{details['msg'].replace('Input', messages.quote(value), 1)}."
