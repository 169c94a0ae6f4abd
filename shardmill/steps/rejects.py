"""Rejected rows: written for each block, joined in source order, and reported."""

from __future__ import annotations

import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from shardmill import messages, storage
from shardmill.codec.data import Integers
from shardmill.errors import DataError
from shardmill.reasons import Reason
from shardmill.steps.places import describe_place
from shardmill.validation import text
from shardmill.validation.table import Cells
from shardmill.validation.validated import Validated
from shardmill.versions.draft import Draft
from shardmill.versions.output import FAILED_REJECTS

_SHOWN = 5


class Reject(NamedTuple):
    row: int
    feature: str | None
    reason: Reason
    value: bytes | None


class SavedRejects(NamedTuple):
    """The rejects of one block."""

    causes: Counter[tuple[str | None, str]]
    """Their number, by feature and reason."""
    path: str | None = None
    """A scratch file that has their lines of rejects.jsonl."""
    first_reasons: tuple[Reason, ...] = ()


def cell_text(column: pa.Array, row: int) -> bytes | None:
    """Spells a value as it is written, but only the start of a long list."""
    if text.is_text(column.type):
        return text.as_binary(column)[row].as_py()
    shown = column.slice(row, 1).to_string(window=4, skip_new_lines=True)[1:-1]
    if shown == "null" or pa.types.is_union(column.type) or pa.types.is_null(column.type):
        return None
    return shown.encode(errors="replace")


def rejects_in(part: Validated, cells: Cells, positions: Integers) -> Iterator[Reject]:
    """Yields a part's rejects. `positions` are the numbers that its rows are known by."""
    for index, name, reason in part.findings.rejects():
        columns = part.columns_of(name, cells)
        value = cell_text(columns[0], index) if len(columns) == 1 else None
        yield Reject(int(positions[index]), name, reason, value)


def _decode(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="backslashreplace")


def save_rejects(
    rejects: list[Reject], find: Callable[[int], tuple[str, int, bytes | None]], draft: Draft
) -> SavedRejects:
    """Writes a block's rejects to a scratch file. `find` gives a row's source, its line and its text."""
    if not rejects:
        return SavedRejects(Counter())
    rejects = sorted(rejects, key=lambda reject: reject.row)
    lines = []
    for row, feature, reason, value in rejects:
        source, line, written = find(row)
        record = {
            "source": source or None,
            "line": int(line) or None,
            "feature": feature,
            "reason": reason.text,
            "value": _decode(value),
            "text": _decode(written),
        }
        lines.append(messages.json_line(record).encode() + b"\n")
    causes = Counter((reject.feature, reject.reason.text) for reject in rejects)
    first_reasons = tuple(reject.reason for reject in rejects[:_SHOWN])
    return SavedRejects(causes, draft.save_part(b"".join(lines)), first_reasons)


def joined(parts: Iterable[SavedRejects]) -> Iterator[bytes]:
    """Reads the lines of rejects.jsonl, with one block's in memory at a time."""
    return (storage.read(part.path) for part in parts if part.path)


def _describe(record: dict[str, Any], folder: str) -> str:
    place = describe_place(record["source"], record["line"], folder)
    if record["feature"] is None:
        detail = f" ({messages.printable(messages.shorten(record['value']))})" if record["value"] else ""
        return f"{place}: the row {record['reason']}{detail}: {messages.quote(record['text'])}"
    described = f"{place}: {messages.printable(record['feature'])} {record['reason']}"
    is_the_place = not record["line"] and record["value"] == record["text"]
    if record["value"] and not is_the_place:
        described += f": {messages.quote(record['value'])}"
    return described


def fail_on_rejects(parts: Sequence[SavedRejects], headline: str, remedy: str, draft: Draft, folder: str) -> DataError:
    """Saves the rejects where they outlast the draft, and makes an error that shows the first few."""
    path = draft.output.path(FAILED_REJECTS)
    storage.write(path, joined(parts), draft.scratch())
    with storage.open_file(path) as file:
        shown = [f"  {_describe(json.loads(line), folder)}" for line in itertools.islice(file, _SHOWN)]
    reasons = [reason for part in parts for reason in part.first_reasons][:_SHOWN]
    remedies = dict.fromkeys(reason.remedy for reason in reasons if reason.remedy)
    return DataError("\n".join([headline, *shown, f"They are listed in {messages.path(path)}.", remedy, *remedies]))
