"""Tells JSON Lines from a JSON document, and finds the rows in a document."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from shardmill import messages
from shardmill.errors import DataError
from shardmill.inference.layout import Source
from shardmill.inference.splits import split_named
from shardmill.sources.textual.chunking import Head
from shardmill.sources.textual.documents import Document
from shardmill.sources.textual.encodings import TextStream
from shardmill.sources.textual.json import TO_RECORDS, is_table_by_keys
from shardmill.sources.textual.jsonl import AS_WRITTEN
from shardmill.spec.limits import Limits

_FILES_SAMPLED, _LINES_SAMPLED = 10, 20
_USUAL_KEYS = ("data", "records", "rows", "items", "results", "examples", "instances")
_MANY_ITEMS = 100
"""An array this long is a table, and no part of one row."""


def _first_lines(path: str, encoding: str | None) -> list[bytes]:
    with TextStream(path, encoding) as stream:
        return [line for line in Head.read(stream).data.splitlines() if line.strip()][:_LINES_SAMPLED]


def _is_json_lines(path: str, lines: list[bytes]) -> bool:
    if not lines or lines[0].lstrip().startswith(b"[") or lines[0].strip() == b"{":
        return False
    if re.search(r"(?i)\.(jsonl|ndjson)(\.\w+)?$", path):
        return True
    objects = sum(line.strip().startswith(b"{") and line.strip().endswith(b"}") for line in lines)
    return len(lines) > 1 and (lines[0].rstrip().endswith(b"}") or objects > len(lines) / 2)


def _arrays_of_objects(path: str, encoding: str | None) -> Counter[str]:
    """Counts the objects in each array of a document that has any. The document itself is named ""."""
    counts = Counter[str]()
    with TextStream(path, encoding) as stream:
        for keys, items in Document(stream, Limits(), AS_WRITTEN).arrays():
            counts[".".join(keys)] += sum(isinstance(item.value, dict) for item in items)
    return +counts


def _holds_a_table(value: Any, is_alone: bool) -> bool:
    """Checks whether an object is a table by columns or by keys. In a folder of such objects it is likelier a row."""
    if not isinstance(value, dict) or is_table_by_keys(value):
        return isinstance(value, dict)
    return is_alone and set(map(type, value.values())) in ({dict}, {list})


def _refuse_table_by_keys(path: str, encoding: str | None, is_alone: bool) -> None:
    with TextStream(path, encoding) as stream:
        document = Document(stream, Limits(), AS_WRITTEN)
        if _holds_a_table(document.value().value, is_alone) and not document.peek():
            raise DataError(f"{messages.path(path)} is a table saved as one object.\n{TO_RECORDS}")


def _is_one_document(path: str, encoding: str | None) -> bool:
    """Checks that no second object follows an indented one, as they do in the output of `jq`."""
    with TextStream(path, encoding) as stream:
        return not re.search(rb"\n\}\s*\{", Head.read(stream).data)


def json_sources(path: str, files: Sequence[str], encoding: str | None) -> tuple[list[Source], list[str]]:
    """Makes sources of JSON files, without their `encoding`. Also returns notes on what could be read otherwise."""
    heads = {file: _first_lines(file, encoding) for file in files[:_FILES_SAMPLED]}
    heads = {file: lines for file, lines in heads.items() if lines}
    if not heads or any(_is_json_lines(file, lines) for file, lines in heads.items()):
        return [{"format": "jsonl", "paths": path}], []
    source: Source = {"format": "json", "paths": path}
    example = next(iter(heads))
    if not heads[example][0].lstrip().startswith(b"{") or not _is_one_document(example, encoding):
        return [source], []

    is_alone = len(files) == 1 or all(split_named(os.path.basename(file)) for file in files[:_FILES_SAMPLED])
    counts = _arrays_of_objects(example, encoding)
    if not counts:
        _refuse_table_by_keys(example, encoding, is_alone)
        return [source], []
    splits = {name: split for name in counts if (split := split_named(name))}
    if len(set(splits.values())) > 1:
        sources = [source | {"records": name, "split": split} for name, split in splits.items()]
        others = [name for name in counts if name not in splits]
        return sources, [f"Left out the arrays {messages.listing(others, 5)}: no split is named."] if others else []

    usual = [name for name in counts if name.rpartition(".")[2] in _USUAL_KEYS]
    best = max(usual or counts, key=counts.__getitem__)
    if not (is_alone or usual or counts[best] >= _MANY_ITEMS):
        return [source], [f"Each file is taken as one row. If the rows are in {messages.quote(best)}, set `records`."]
    others = [name for name, _ in counts.most_common() if name != best]
    notes = [f"Each item of {messages.quote(best)} is taken as a row, and the rest of the document is not read."]
    if others:
        notes.append(f"`records` could also be {messages.listing(others, 5)}.")
    return [source | {"records": best}], notes
