"""Detects which format some paths are in, and the options that their source needs."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter

from shardmill import codec, messages, storage
from shardmill.codec.sidecars import is_named_as_sidecar
from shardmill.codec.streams import SNIFF_BYTES, detect_compression
from shardmill.errors import ConfigError, DataError
from shardmill.inference.archives import into_archive, webdataset_source
from shardmill.inference.documents import json_sources
from shardmill.inference.layout import Source
from shardmill.inference.whole_files import file_sources
from shardmill.media import images
from shardmill.shards.finding import is_our_manifest
from shardmill.sources import FORMATS
from shardmill.sources.columnar.idx import idx_rank
from shardmill.sources.files import SourceStream, fault_of_file
from shardmill.sources.listing import all_files
from shardmill.sources.textual import decimals
from shardmill.sources.textual.chunking import Head
from shardmill.sources.textual.csv import CsvFormat
from shardmill.sources.textual.encodings import NotUtf8Error, TextStream
from shardmill.sources.textual.foreign import refuse_foreign
from shardmill.spec.sources import CsvSource, ImagesSource
from shardmill.storage.globbing import Walker

_DOCUMENT = re.compile(
    r"(?i)^(readme|licen[cs]e|copying|notice)\b|\.(md|rst|pdf|html?|ya?ml|py|sh)$"
    r"|^(_.*|dataset[-_](infos?|dict|metadata)|state|features|manifest|schema)\.json$"
)
_HAVE_SIDECARS = ("tfrecord", "parquet")
_MAY_BE_DATA = (".csv", ".tsv", ".jsonl", ".png", ".npy")
_MOST_SNIFFED = 200
_SAMPLE_LINE = re.compile(r"[-+\d.eE ,]*\d[ ,][-+\d.eE ,]+/[^/]+\s*")
_IMAGES = FORMATS["images"](ImagesSource(format="images", paths=(".",)))


def _head(path: str) -> bytes:
    with SourceStream(path) as stream:
        return stream.read(SNIFF_BYTES)


def sniff(path: str) -> str:
    """Tells a file's format by its content. "text" stands for any text but JSON."""
    stored = storage.read(path, 0, SNIFF_BYTES)
    if _IMAGES.has_extension(path) or images.has_signature(stored):
        return "images"
    if stored.startswith(b"\x93NUMPY") or (stored.startswith(b"PK") and b".npy" in stored[:400]):
        return "numpy"
    if stored.startswith(b"PAR1\x15"):
        return "parquet"
    head = _head(path)
    if (len(head) >= 12 and not codec.scan(head[:12])[1]) or (b"\0" in head and detect_compression(stored) == "zlib"):
        return "tfrecord"
    if idx_rank(head):
        return "idx"
    is_json = re.match(rb'(\xef\xbb\xbf|\xff\xfe)?\s*(\{|\[\s*[{\["])', head.replace(b"\0", b""))
    return "jsonl" if is_json or re.search(r"(?i)\.(jsonl?|ndjson)(\.\w+)?$", path) else "text"


def _sniff_some(files: list[str]) -> dict[str, str]:
    """Tells the formats of a sample of files. Those that cannot be read are passed over, unless all are such."""
    kinds = {}
    for file in files[:: len(files) // _MOST_SNIFFED + 1]:
        try:
            kinds[file] = sniff(file)
        except OSError as error:
            if fault_of_file(file, error) is None:
                raise
    return kinds or {files[0]: sniff(files[0])}


def _is_value(cell: str) -> bool:
    """Checks whether a cell is a number, a date or an image's path, and so not a column's name."""
    is_date = re.match(r"\s*\d+[-/.]\d+[-/.]\d", cell)
    return bool(decimals.marks_that_fit(cell) or is_date or _IMAGES.has_extension(cell.strip()))


def _is_data(cell: str) -> bool:
    """Checks whether a cell is a value, or a list of values."""
    return _is_value(cell) or all(map(_is_value, re.split(r"[\s,;|]+", cell.strip("[]() \t"))))


def _is_spaced(rows: list[list[str]]) -> bool:
    """Checks whether one column is really a header of several names, with as many numbers below."""
    split = [row[0].split(" ") for row in rows if len(row) == 1]
    return (
        len(split) == len(rows) > 1
        and all(len(cells) == len(split[0]) > 1 for cells in split)
        and all(name and not _is_value(name) for name in split[0])
        and all(decimals.marks_that_fit(cell) for cells in split[1:] for cell in cells)
    )


def _text_options(path: str, encoding: str | None) -> Source:
    """Decides whether text is a table, with or without a header, or else lines. Returns its source's options."""
    table = CsvFormat(CsvSource(format="csv", paths=(path,), encoding=encoding))
    with TextStream(path, encoding) as stream:
        head = Head.read(stream)
        if head.data.count(b"\0") > len(head.data) / 1000 + 1:
            raise DataError(f"{messages.path(path)} is binary. If its records have one length, use `format: fixed`.")
        dialect = table.read_dialect(stream, head)
    rows = [dialect.first, *dialect.sample]
    if _is_spaced(rows):
        return {"format": "csv", "delimiter": " "}
    if not table.has_extension(path):
        lines = [line for line in head.data.decode(errors="replace").splitlines()[:200] if line.strip()]
        if lines and all(map(_SAMPLE_LINE.fullmatch, lines[: -1 if not head.final else None])):
            return {"format": "text", "pattern": "{sample}/{label}"}
        is_regular = len(dialect.first) > 1 and len(set(map(len, rows))) == 1
        has_values = is_regular and any(
            all(map(_is_value, cells[1:] if len(cells) > 2 else cells)) for cells in zip(*rows, strict=True)
        )
        if not (has_values or (is_regular and dialect.syntax.delimiter == "\t")):
            return {"format": "text"}
    if _has_header(dialect.first, list(dialect.sample)):
        return {"format": "csv"}
    return {"format": "csv", "columns": [f"column{number + 1}" for number in range(len(dialect.first))]}


def _has_header(first: list[str], rows: list[list[str]]) -> bool:
    """Decides whether the first row names the columns. Years, or the columns' own positions, count as names."""
    below = [[row[index].strip() for row in rows if index < len(row)] for index in range(len(first))]
    values = {index: cell.strip() for index, cell in enumerate(first) if _is_data(cell)}
    if not values:  # A name does not come again below itself, unless the whole header does.
        return first in rows or not any(
            cell.strip() and cell.strip() in cells for cell, cells in zip(first, below, strict=True)
        )
    if not all(map(str.isdecimal, values.values())):
        return False
    numbers = list(map(int, values.values()))
    are_years = len(numbers) > 1 and numbers == sorted(set(numbers)) and numbers[0] >= 1900 and numbers[-1] <= 2100
    if are_years and not all(cell[:2] in ("19", "20") and len(cell) == 4 for index in values for cell in below[index]):
        return True
    are_consecutive = numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    fill_the_row = len(numbers) == sum(bool(cell.strip()) for cell in first)
    return are_consecutive and (len(numbers) > 4 or (numbers[0] == 0 and fill_the_row))


def _idx_sources(files: list[str]) -> list[Source]:
    """Pairs each IDX file of images with its labels."""
    sources = []
    for path in [path for path in files if idx_rank(_head(path)) > 1] or files:
        folder, name = os.path.split(path)
        labels = os.path.join(folder, re.sub(r"idx\d", "idx1", name.replace("images", "labels")))
        paired = {"labels": labels} if labels != path and storage.is_file(labels) else {}
        sources.append({"format": "idx", "paths": path} | paired)
    return sources


def _text_source(path: str, files: list[str], encoding: str | None) -> Source:
    """Makes a source of text files, going by the one that is most likely to be a table."""
    example = max(files, key=lambda file: (".csv" in file or ".tsv" in file, storage.entry_of(file).size > 0))
    refuse_foreign(example, _head(example))
    options = _text_options(example, encoding)
    return {"format": options["format"], "paths": path} | options


def _is_prose(path: str) -> bool:
    """Checks that a file is text, and no table. Any encoding will do for that."""
    try:
        return _text_options(path, "latin-1") == {"format": "text"}
    except (DataError, storage.MemberError):
        return False


def _main_kind(kinds: dict[str, str]) -> str:
    """Finds the format of most files. Notes and indexes beside TFRecords or Parquet do not count, though tables do."""
    if not set(kinds.values()).isdisjoint(_HAVE_SIDECARS):
        kinds = {
            file: kind
            for file, kind in kinds.items()
            if kind in _HAVE_SIDECARS or file.endswith(_MAY_BE_DATA) or not is_named_as_sidecar(file)
        }
    counts = Counter(kinds.values())
    return max(counts, key=lambda kind: (counts[kind], kind in _HAVE_SIDECARS))


def _without_descriptions(files: list[str]) -> list[str]:
    """Leaves out documents, and all but the shards in the folder of a version, unless that leaves nothing."""
    versions = {os.path.dirname(file) for file in files if is_our_manifest(file)}

    def is_data(file: str) -> bool:
        folder, name = os.path.split(file)
        return ".tfrecord" in name if folder in versions else not _DOCUMENT.search(name)

    return list(filter(is_data, files)) or files


def detect_sources(paths: list[str], encoding: str | None, walker: Walker) -> tuple[list[Source], list[str]]:
    """Makes sources of some paths, with notes. Each is taken to be in the format that most of its files are."""
    sources: list[Source] = []
    notes: list[str] = []
    for path in map(into_archive, paths):
        if tars := webdataset_source(path, walker):
            sources.append(tars)
            continue
        files = [
            file if os.path.isabs(path) else storage.relative(file, os.getcwd())
            for file in all_files(path, os.getcwd(), walker)
        ]
        files = _without_descriptions(files)
        if not files:
            raise ConfigError(f"There are no files in {messages.path(path)}.")
        kinds = _sniff_some(files)
        kind = _main_kind(kinds)
        chosen = [file for file in kinds if kinds[file] == kind]
        if kind == "numpy" and len({re.sub(r"\d+", "", os.path.basename(f)) for f in chosen if f.endswith(".npy")}) > 1:
            raise ConfigError(
                f"The arrays in {messages.path(path)} look like columns, and each file would be more rows.\n"
                "Save them in one file, with numpy.savez."
            )
        if kind == "idx":
            sources += _idx_sources(chosen)
        elif kind in ("text", "jsonl"):
            found, noted = json_sources(path, chosen, encoding) if kind == "jsonl" else file_sources(files, _is_prose)
            found = found or [_text_source(path, chosen, encoding)]
            sources += [source | {"encoding": encoding} if encoding else source for source in found]
            notes += noted
        else:
            sources.append({"format": kind, "paths": path})
    return sources, list(dict.fromkeys(notes))


def _needs_utf8(path: str) -> bool:
    with contextlib.suppress(DataError), TextStream(path, None) as stream:
        return not Head.read(stream).data.isascii() and not stream.mark_size
    return False


def require_one_encoding(paths: list[str], error: NotUtf8Error) -> None:
    """Refuses to guess an encoding for files of which some are UTF-8, since it would garble those."""
    files = [file for path in map(into_archive, paths) for file in all_files(path, os.getcwd(), Walker())]
    if error.suggestion.encoding != "utf-8" and (
        file := next(filter(_needs_utf8, _sniff_some(_without_descriptions(files))), None)
    ):
        raise DataError(f"{error}\nBut {messages.path(file)} is UTF-8, so give each encoding a source of its own.")
