"""Cells with backslash escapes. Arrow's parser has neither Spark's rule for them nor MySQL's."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import codec
from shardmill.codec import arrow
from shardmill.codec.data import Spans, offsets_of
from shardmill.sources.textual.lines import Syntax, cell_spans, escaped_places

_CONTROLS = {b"0": b"\0", b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v", b"Z": b"\x1a"}
"""What a letter stands for after a backslash, in the dumps of MySQL and PostgreSQL."""
_TO_CONTROLS = np.frombuffer(bytes.maketrans(b"".join(_CONTROLS), b"".join(_CONTROLS.values())), np.uint8)
DUMP_NULL = r"\N"


def _structural(syntax: Syntax) -> bytes:
    """Lists the bytes that would mean something if they were not escaped."""
    return f"\\\r\n{syntax.delimiter}{syntax.quote or ''}".encode()


def may_explain(data: bytes, syntax: Syntax) -> bool:
    """Checks that some backslashes in the text would be escapes, and under `all` that each is plainly one.

    One before a letter is not, since `C:\\temp` and `\\frac` are as likely as a tab and a form feed.
    """
    escaped = np.frombuffer(data, np.uint8)[escaped_places(data)]
    if syntax.escapes == "quoted":
        return syntax.quote is not None and ord(syntax.quote) in escaped
    usual = _structural(syntax) + b"N'\""
    return len(escaped) > 0 and bool(np.isin(escaped, list(usual)).all())


def _with_controls(data: bytes) -> bytes:
    """Replaces the letter of each escape such as `\\t` with what it stands for."""
    codes, places = np.frombuffer(data, np.uint8).copy(), escaped_places(data)
    codes[places] = _TO_CONTROLS[codes[places]]
    return codes.tobytes()


def _unescape(cells: pa.Array, syntax: Syntax) -> pa.Array:
    """Removes the quotes and backslashes of cells as they were written."""
    escape = r"\\(?s:(.))"
    values = cells
    if syntax.escapes == "all":
        values = pc.replace_substring_regex(cells, escape, r"\1")
        values = pc.if_else(pc.equal(cells, DUMP_NULL.encode()), pa.scalar(b"", cells.type), values)
    else:
        escape = rf"\\([{re.escape(_structural(syntax).decode())}])"
    if syntax.quote is None:
        return values
    quote = re.escape(syntax.quote)
    unquoted = pc.replace_substring_regex(cells, rf"\A{quote}|{escape}|{quote}({quote})|{quote}", r"\1\2")
    return pc.if_else(pc.starts_with(cells, syntax.quote), unquoted, values)


def read_escaped_cells(rows: Spans, syntax: Syntax, width: int, wanted: Sequence[int]) -> list[pa.Array]:
    """Parses some columns of rows that each have `width` cells."""
    data = _with_controls(rows.data) if syntax.escapes == "all" else rows.data
    columns = []
    for cells in cell_spans(rows, syntax, width, wanted):
        written = arrow.binary_array(codec.join(cells._replace(data=data)), offsets_of(cells.ends - cells.starts))
        columns.append(_unescape(written, syntax).cast(pa.binary()))
    return columns
