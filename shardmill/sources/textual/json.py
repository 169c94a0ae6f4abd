"""JSON documents: an array of objects, or objects that are each a row.

The scan writes each item on a line of its own, and workers parse those as JSON Lines. So the formats cannot disagree.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill import messages
from shardmill.codec.data import Integers
from shardmill.errors import ConfigError, DataError
from shardmill.sources import nesting
from shardmill.sources.base import Chunk, ChunkSize, File, Rows, Scanned, Wanted
from shardmill.sources.files import Extent
from shardmill.sources.textual.chunking import HEAD_BYTES, Lines, partitions_beside
from shardmill.sources.textual.documents import Document, Item
from shardmill.sources.textual.encodings import TextStream
from shardmill.sources.textual.jsonl import AS_WRITTEN, NAME_SAMPLE, ObjectsFormat
from shardmill.sources.textual.lines import Syntax, find_rows
from shardmill.spec.sources import JsonSource

TO_RECORDS = 'Save it as an array of objects. In pandas, that is to_json(orient="records").'
_MOST_ARRAYS_NAMED = 100

_Row = tuple[str, int]
"""An item as it was written, and its place in the file."""


@dataclass(frozen=True, kw_only=True)
class _Items(Lines):
    places: Integers
    """The line that each item starts on or, where items share a line, its number."""


def is_table_by_keys(value: dict[str, Any]) -> bool:
    """Recognizes the one object in which pandas saves a table, with `orient` as columns, index or split."""
    if {"columns", "data"} <= value.keys() <= {"columns", "data", "index"}:
        return True
    if not value or not all(isinstance(member, dict) and member for member in value.values()):
        return False
    return all(map(str.isdecimal, value)) or all(all(map(str.isdecimal, member)) for member in value.values())


def _with_places(items: Iterator[Item]) -> Iterator[_Row]:
    """Places items by their lines, unless the first two share one, as in a file with no line breaks."""
    first = list(itertools.islice(items, 2))
    items = itertools.chain(first, items)
    if len(first) == 2 and first[0].line == first[1].line:
        return ((item.text, number) for number, item in enumerate(items, 1))
    return ((item.text, item.line) for item in items)


def _take(rows: Iterable[_Row], size: ChunkSize) -> list[_Row]:
    taken, held = [], 0
    for row in itertools.islice(rows, size.rows):
        taken.append(row)
        held += len(row[0])
        if held >= size.bytes:
            break
    return taken


def _as_lines(rows: list[_Row]) -> bytes:
    """Puts each row on one line. Valid JSON has no NUL, and no line end but between its tokens."""
    joined = "\0".join([text for text, _ in rows]).encode(errors="surrogateescape")
    return joined.translate(bytes.maketrans(b"\0", b"\n"), delete=b"\r\n")


class JsonFormat(ObjectsFormat[JsonSource]):
    extensions = (".json",)

    def identify(self, path: str) -> str:
        """Tells apart the arrays of one document, which may each be a source."""
        return f"{super().identify(path)}\0{self.source.records or ''}"

    def _named_items(self, document: Document, path: str) -> Iterator[Item]:
        """Yields the items of the array that `records` names."""
        records, is_found = self.source.records, False
        others: list[str] = []
        for keys, items in document.arrays():
            if ".".join(keys) == records:
                is_found = True
                yield from items
            elif len(others) < _MOST_ARRAYS_NAMED:
                others.append(".".join(keys))
        if is_found:
            return
        if "" in others:
            fix = "It is itself an array.\nRemove `records`."
        elif others:
            fix = f"{messages.suggest(records, others)}\nCorrect `records`."
        else:
            fix = "It has no arrays.\nIf each object is a row, remove `records`."
        raise DataError(f"{messages.path(path)} has no array {messages.quote(records)}. {fix}")

    def _outer_items(self, document: Document, path: str) -> Iterator[Item]:
        """Yields the items of each outermost array, and each outermost object."""
        is_first = True
        while opening := document.peek():
            if opening == "[":
                yield from document.items()
            else:
                item = document.value()
                if is_first and isinstance(item.value, dict) and not document.peek():
                    self._check_is_a_row(item.value, path)
                yield item
            is_first = False

    def _check_is_a_row(self, value: dict[str, Any], path: str) -> None:
        """Says what is likely wrong, if a file's only object lacks the features' columns."""
        found = list(nesting.json_paths(value))
        try:
            self.resolve(self.features, list(map(nesting.name_of, found)), messages.path(path))
        except ConfigError as error:
            if is_table_by_keys(value):
                raise DataError(f"{messages.path(path)} is a table saved as one object.\n{TO_RECORDS}") from None
            if arrays := [nesting.name_of(steps[: steps.index(None)]) for steps in found if None in steps]:
                raise ConfigError(
                    f"{error}\nOr, if the rows are in an array, set `records` on the source. "
                    f"The file has {messages.listing(dict.fromkeys(arrays), 5)}."
                ) from None

    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[Lines] | Scanned]:
        path = files[0].path
        with TextStream(path, self.source.encoding) as stream:
            document = Document(stream, self.limits, AS_WRITTEN)
            items = self._named_items(document, path) if self.source.records else self._outer_items(document, path)
            rows = _with_places(items)
            first = _take(rows, ChunkSize(HEAD_BYTES, NAME_SAMPLE))
            if first and not any(text.startswith("{") for text, _ in first):
                found = messages.quote(first[0][0])
                raise DataError(f"{messages.path(path)} has items such as {found}, and no objects.\n{TO_RECORDS}")
            paths = self.paths_in(find_rows(_as_lines(first), Syntax(), final=True).rows)
            self.check_width(path, len(paths))
            names, partitions = tuple(paths), partitions_beside(tuple(paths), path)
            rows = itertools.chain(first, rows)
            while taken := _take(rows, size):
                content, places = _as_lines(taken), np.array([place for _, place in taken])
                extent = Extent.of(path, 0, content)
                detail = _Items(extent, 1, Syntax(), names, paths=paths, partitions=partitions, places=places)
                yield Chunk(len(taken), len(content), detail, content)
            yield Scanned(path, stream.checksum)

    def parse(self, chunk: Chunk[Lines], wanted: Wanted) -> Rows:
        assert isinstance(chunk.detail, _Items)
        return dataclasses.replace(super().parse(chunk, wanted), lines=chunk.detail.places)
