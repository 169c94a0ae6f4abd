"""inputs.jsonl: every file that a version was made from. docs/format.md defines it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class InputFile(NamedTuple):
    path: str
    source: int | None = None
    """None for a file that a source or a template refers to."""
    bytes: int | None = None
    """None for a file that was looked for, and was not there."""
    xxh3_128: str | None = None
    stamp: str | None = None


def to_lines(files: Iterable[InputFile]) -> bytes:
    records = ({key: value for key, value in file._asdict().items() if value is not None} for file in files)
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def from_lines(lines: Iterable[bytes]) -> Iterator[InputFile]:
    for record in map(json.loads, lines):
        yield InputFile(record["path"], *map(record.get, InputFile._fields[1:]))
