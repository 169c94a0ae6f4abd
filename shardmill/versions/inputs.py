"""inputs.jsonl: every file that a version was made from. docs/contributing/format.md defines it."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

FROM_PYTHON = "<data>"
"""The path that stands for the data which `shardmill.write` was given. It names no file."""
_LINES_AT_ONCE = 1024


class InputFile(NamedTuple):
    """One line of inputs.jsonl."""

    path: str
    source: int | None = None
    """Its source's number, or None for a file that a source or a template refers to."""
    bytes: int | None = None
    """Its size, or None for a file that was looked for, and was not there or could not be read."""
    xxh3_128: str | None = None
    stamp: str | None = None
    view: str | None = None
    """A digest of what its table's metadata said of it."""

    def without_stamp(self) -> InputFile:
        return InputFile(self.path, self.source, self.bytes, self.xxh3_128, None, self.view)


def _to_line(file: InputFile) -> str:
    """Gives what `json.dumps` would, but several times as fast."""
    path, source, size, digest, stamp, view = file
    return (
        f'{{"path": {json.dumps(path)}'
        + ("" if source is None else f', "source": {source}')
        + ("" if size is None else f', "bytes": {size}')
        + ("" if digest is None else f', "xxh3_128": "{digest}"')
        + ("" if stamp is None else f', "stamp": {json.dumps(stamp)}')
        + ("" if view is None else f', "view": "{view}"')
        + "}\n"
    )


def to_lines(files: Iterable[InputFile]) -> bytes:
    return "".join(map(_to_line, files)).encode()


def from_lines(lines: Iterable[bytes]) -> Iterator[InputFile]:
    rest = iter(lines)
    while some := list(itertools.islice(rest, _LINES_AT_ONCE)):
        for entry in json.loads(b"[%b]" % b",".join(some)):
            get = entry.get
            yield InputFile(entry["path"], get("source"), get("bytes"), get("xxh3_128"), get("stamp"), get("view"))
