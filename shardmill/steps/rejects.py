"""Rejected rows: written for each chunk, joined in source order, and reported."""

from __future__ import annotations

import functools
import itertools
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from shardmill import messages, storage
from shardmill.errors import DataError
from shardmill.reasons import Reason
from shardmill.sources.base import Rows
from shardmill.steps.job import Job
from shardmill.validation import text
from shardmill.versions.output import FAILED_REJECTS

_SHOWN = 5


class Reject(NamedTuple):
    row: int
    feature: str | None
    reason: Reason
    value: bytes | None


class ChunkRejects(NamedTuple):
    causes: Counter[tuple[str | None, str]]
    """By feature and reason."""
    path: str | None
    first_reasons: tuple[Reason, ...] = ()


def cell_text(column: pa.Array, row: int) -> bytes | None:
    """A value as it is written, but only the start of a long list."""
    if text.is_text(column.type):
        return text.as_binary(column)[row].as_py()
    shown = column.slice(row, 1).to_string(window=4, skip_new_lines=True)[1:-1]
    return (
        None
        if shown == "null" or pa.types.is_union(column.type) or pa.types.is_null(column.type)
        else shown.encode(errors="replace")
    )


def _decode(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="backslashreplace")


def save_rejects(rejects: list[Reject], rows: Rows, job: Job) -> ChunkRejects:
    if not rejects:
        return ChunkRejects(Counter(), None)
    lines, source_name = [], functools.cache(job.source_name)
    for row, feature, reason, value in (rejects := sorted(rejects, key=lambda reject: reject.row)):
        record = {
            "source": source_name(rows.path(row)) or None,
            "line": int(rows.lines[row]) or None,
            "feature": feature,
            "reason": reason.text,
            "value": _decode(value),
            "text": _decode(rows.text(row)),
        }
        lines.append(messages.json_line(record).encode() + b"\n")
    causes = Counter((reject.feature, reject.reason.text) for reject in rejects)
    return ChunkRejects(causes, job.draft.save_part(b"".join(lines)), tuple(r.reason for r in rejects[:_SHOWN]))


def joined(parts: Iterable[ChunkRejects]) -> Iterator[bytes]:
    """One block's rejects are in memory at a time."""
    return (storage.read(part.path) for part in parts if part.path)


def describe_place(source: str | None, line: int | None, job: Job) -> str:
    return messages.path(job.config.locate(source)) + (f":{line}" if line else "") if source else "in the PCollection"


def _describe(record: dict[str, Any], job: Job) -> str:
    place = describe_place(record["source"], record["line"], job)
    if record["feature"] is None:
        return f"{place}: the row {record['reason']}: {messages.quote(record['text'])}"
    value = (
        f": {messages.quote(record['value'])}"
        if record["value"] and (record["line"] or record["value"] != record["text"])
        else ""
    )
    return f"{place}: {messages.printable(record['feature'])} {record['reason']}{value}"


def fail_on_rejects(parts: Sequence[ChunkRejects], headline: str, remedy: str, job: Job) -> DataError:
    """Saves the rejects where they outlast the draft, and shows the first few."""
    path = job.draft.output.path(FAILED_REJECTS)
    storage.write(path, joined(parts), job.draft.scratch())
    with storage.open_file(path) as file:
        first = [json.loads(line) for line in itertools.islice(file, _SHOWN)]
    remedies = dict.fromkeys(r.remedy for r in [r for part in parts for r in part.first_reasons][:_SHOWN] if r.remedy)
    shown = [f"  {_describe(record, job)}" for record in first]
    return DataError("\n".join([headline, *shown, f"They are listed in {messages.path(path)}.", remedy, *remedies]))
