"""How a build names the files and lines that its rows came from."""

from __future__ import annotations

import os

from shardmill import messages, storage


def source_name(path: str, folder: str) -> str:
    """Spells a path as the manifest and the rejects do: relative to the config's folder, where it can be."""
    if not path:
        return ""
    return os.fsencode(storage.relative(path, folder)).decode(errors="backslashreplace")


def describe_place(source: str | None, line: int | None, folder: str) -> str:
    """Turns a source's name and a line into `path:line`, for a message."""
    if not source:
        return "in the PCollection"
    path = messages.path(storage.join(folder, source))
    return f"{path}:{line}" if line else path
