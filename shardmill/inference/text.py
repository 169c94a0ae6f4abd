"""Decides whether text is a table, and how its cells are divided and named."""

from __future__ import annotations

import re

import pyarrow as pa

from shardmill import messages
from shardmill.errors import DataError
from shardmill.inference.layout import Source
from shardmill.sources.detection.paired import is_image
from shardmill.sources.textual import decimals, libsvm
from shardmill.sources.textual.chunking import Head
from shardmill.sources.textual.csv import CsvFormat
from shardmill.sources.textual.dialect import Dialect
from shardmill.spec.sources import WHITESPACE, CsvSource
from shardmill.validation import text

_LONG_DELIMITERS = ("::", "||", "|||", ";;", "|~|")
_SAMPLE_LINE = re.compile(r"[-+\d.eE ,]*\d[ ,][-+\d.eE ,]+/[^/]+\s*")


def _is_value(cell: str) -> bool:
    """Checks whether a cell is a number, a date or an image's path, and so not a column's name."""
    is_date = re.match(r"\s*\d+[-/.]\d+[-/.]\d", cell)
    return bool(decimals.marks_that_fit(cell) or is_date or is_image(cell.strip()))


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


def _read_start(path: str, encoding: str | None, delimiter: str | None = None) -> tuple[Head, Dialect]:
    table = CsvFormat(CsvSource(format="csv", paths=(path,), encoding=encoding, delimiter=delimiter))
    with table.open(path) as stream:
        head = Head.read(stream)
        if head.data.count(b"\0") > len(head.data) / 1000 + 1:
            raise DataError(f"{messages.path(path)} is binary. If its records have one length, use `format: fixed`.")
        return head, table.read_dialect(stream, head)


def _is_regular(dialect: Dialect) -> bool:
    return len(dialect.first) > 1 and all(len(row) == len(dialect.first) for row in dialect.sample)


def _has_values(dialect: Dialect, share: float = 0) -> bool:
    """Checks that more than a share of a regular table's columns hold numbers or the like."""
    columns = list(zip(dialect.first, *dialect.sample, strict=True))
    return sum(all(map(_is_value, cells[1:] if len(cells) > 2 else cells)) for cells in columns) > share * len(columns)


def _long_delimiter(path: str, encoding: str | None, lines: list[str], plain: Dialect) -> str | None:
    """Finds a delimiter of several characters, where no single one explains the lines."""
    for delimiter in sorted(_LONG_DELIMITERS, key=len, reverse=True):
        counts = {line.count(delimiter) for line in lines}
        is_unexplained = not _is_regular(plain) or str(plain.syntax.delimiter) in delimiter
        has_others = delimiter[0] in "|;" and delimiter[0] in lines[0].replace(delimiter, "")
        if len(lines) > 1 and len(counts) == 1 and 0 not in counts and is_unexplained and not has_others:
            return delimiter
    has_runs = any(re.search(r"\S[ \t]{2,}\S", line) for line in lines)
    if has_runs and (not _is_regular(plain) or plain.syntax.delimiter == "\t") and "\x1f" not in "".join(lines):
        aligned = _read_start(path, encoding, WHITESPACE)[1]
        if _is_regular(aligned) and len(aligned.first) > len(plain.first) and _has_values(aligned, 1 / 3):
            return WHITESPACE
    return None


def _is_libsvm(lines: list[str]) -> bool:
    rows = [line for line in lines if not line.startswith("#")]
    have_pairs = sum(re.match(r"[-+\d.,eE]*\s+(qid:\S+\s+)?\d+:", row) is not None for row in rows) > len(rows) / 2
    return have_pairs and bool(text.matches(pa.array(rows), libsvm.LINE).mean() > 0.9)


def _has_row_names(dialect: Dialect) -> bool:
    """Recognizes what R's `write.table` writes: a header with no name for the first column, whose cells all differ."""
    rows = dialect.sample
    are_wider = len(rows) > 0 and all(len(row) == len(dialect.first) + 1 for row in rows)
    return are_wider and any(row[-1].strip() for row in rows) and len({row[0] for row in rows}) == len(rows)


def text_options(path: str, encoding: str | None) -> Source:
    """Decides whether text is a table, with or without a header, or else lines. Returns its source's options."""
    head, dialect = _read_start(path, encoding)
    lines = [line for line in head.data.decode(errors="replace").splitlines()[:200] if line.strip()]
    lines = lines[: None if head.final else -1] or lines
    is_named_as_table = re.search(r"(?i)\.[ct]sv(\.\w+)?$", path)
    if lines and not is_named_as_table and _is_libsvm(lines):
        return {"format": "libsvm"}
    if _is_spaced([dialect.first, *dialect.sample]):
        return {"format": "csv", "delimiter": " "}
    options: Source = {"format": "csv"}
    if delimiter := lines and _long_delimiter(path, encoding, lines, dialect):
        options["delimiter"], dialect = delimiter, _read_start(path, encoding, delimiter)[1]
    elif lines and lines[0].startswith('"') and _has_row_names(spaced := _read_start(path, encoding, " ")[1]):
        options["delimiter"], dialect = " ", spaced
    if _has_row_names(dialect) and (is_named_as_table or lines[0].startswith('"') or dialect.syntax.delimiter == "\t"):
        return options | {"columns": ["row_name", *dialect.first], "skip_rows": dialect.lines_before + 1}
    if not is_named_as_table and not delimiter:
        if lines and all(map(_SAMPLE_LINE.fullmatch, lines)):
            return {"format": "text", "pattern": "{sample}/{label}"}
        if not (_is_regular(dialect) and (_has_values(dialect) or dialect.syntax.delimiter == "\t")):
            return {"format": "text"}
    if _has_header(dialect.first, list(dialect.sample)):
        return options
    return options | {"columns": [f"column{number + 1}" for number in range(len(dialect.first))]}
