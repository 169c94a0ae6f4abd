"""inputs.jsonl: every file that a version was made from. docs/format.md defines it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

FROM_PYTHON = "<data>"
"""The path that stands for the data which `shardmill.write` was given. It names no file."""


class InputFile(NamedTuple):
    """One line of inputs.jsonl."""

    path: str
    source: int | None = None
    """Its source's number, or None for a file that a source or a template refers to."""
    bytes: int | None = None
    """Its size, or None for a file that was looked for, and was not there or could not be read."""
    xxh3_128: str | None = None
    stamp: str | None = None


def to_lines(files: Iterable[InputFile]) -> bytes:
    entries = ({key: value for key, value in file._asdict().items() if value is not None} for file in files)
    return "".join(json.dumps(entry) + "\n" for entry in entries).encode()


def from_lines(lines: Iterable[bytes]) -> Iterator[InputFile]:
    for entry in map(json.loads, lines):
        yield InputFile(entry["path"], *map(entry.get, InputFile._fields[1:]))
