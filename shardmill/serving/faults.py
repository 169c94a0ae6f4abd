"""What the encoder says about a row that a build would reject."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from shardmill import messages
from shardmill.codec import arrow
from shardmill.reasons import Reason
from shardmill.spec.choosing.sections import written_columns
from shardmill.steps.rejects import cell_text
from shardmill.validation.table import Cells
from shardmill.validation.validated import Validated

NO_PATHS = Reason(
    "is taken for a path, and this encoder opens none",
    "Give the file's bytes, an image's pixels, or a recording's (samples, rate). "
    "To open paths, pass `files_under=` to shardmill.encoder.",
)


class RowFault(Exception):
    """One row cannot be encoded. The encoder makes a DataError of it."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row, self.problem = row, problem


def first_value(array: pa.Array) -> int:
    """Finds the first row that is not null."""
    return int(arrow.flags(array.is_valid()).argmax())


def _value_in(columns: Sequence[pa.Array], row: int) -> list[bytes]:
    typed = (column.field(column[row].type_code) if pa.types.is_union(column.type) else column for column in columns)
    return [cell_text(column, row) or b"" for column in typed]


def require_accepted(part: Validated, cells: Cells) -> None:
    """Raises RowFault for the first row that was rejected."""
    if not part.findings.rejected.any():
        return
    row, name, reason = part.findings.rejects()[0]
    values = _value_in(part.columns_of(name, cells), row)
    read = written_columns(name, part.features[name]) if name in part.features else []
    problem = f"{name if name.startswith('`') else f'feature {name!r}'} {reason.text}"
    if any(values):
        problem += f": {messages.listing(values, 30)}"
    if read and read != [name]:
        problem += f" (from {messages.listing(read, 3)})"
    advice = reason.remedy if reason == NO_PATHS else ""  # The others are changes to a config, which a server lacks.
    raise RowFault(part.start + row, f"{problem}.\n{advice}".rstrip())
