"""Validated rows that wait in Arrow files while rules decide about them.

A Beam element only refers to the files, so the rows never pass through a GroupByKey. The first file has every column.
A rule adds a file with the columns that it changes, and the last file that has a column decides it.

A column is named `ASPECT:FEATURE`, such as `value:price`. Those about the row as a whole have no feature.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shardmill import storage
from shardmill.codec import arrow
from shardmill.codec.data import Buffer
from shardmill.spec.features import Features
from shardmill.steps.rows.splits import Assignment, Splits
from shardmill.steps.rows.valid import ValidRows
from shardmill.steps.stash import InFile, Stash, Stashed
from shardmill.validation.findings import Findings
from shardmill.validation.validated import Validated

_VALUE, _EXTRA = "value", "extra "
_ROW, _LINE, _SOURCE, _SPLIT = "row:", "line:", "source:", "split:"
Columns = dict[str, pa.Array]


class _Parts(list[Buffer]):
    """A file that only collects what is written to it, so that Arrow's buffers are not copied."""

    closed = False

    def write(self, data: Buffer) -> None:
        self.append(data)


def _write(columns: Columns, stash: Stash) -> Stashed:
    batch, parts = pa.record_batch(columns), _Parts()
    with pa.ipc.new_file(parts, batch.schema) as writer:
        writer.write_batch(batch)
    return stash.put_file(parts)


def _read(file: Stashed, features: Collection[str] | None) -> Columns:
    """Reads the columns of some features. A file on a disk is mapped, so there it costs nothing to take them all."""
    if isinstance(file, InFile) and storage.is_url(file.path) and features is not None:
        with storage.open_file(file.path) as opened:
            names = pa.ipc.open_file(opened).schema.names
            fields = [index for index, name in enumerate(names) if name.partition(":")[2] in ("", *features)]
            batch = pa.ipc.open_file(opened, options=pa.ipc.IpcReadOptions(included_fields=fields)).get_batch(0)
    else:
        batch = pa.ipc.open_file(pa.py_buffer(file.view())).get_batch(0)
    return dict(zip(batch.schema.names, batch.columns, strict=True))


def _split_column(splits: Splits, size: int) -> pa.Array:
    """Names each row's split. It is null for a row that is not kept."""
    codes = Assignment.of(splits, size).codes.astype(np.int16)
    indices = arrow.with_nulls(arrow.number_array(codes), codes < 0)
    return pa.DictionaryArray.from_arrays(indices, pa.array(list(splits), pa.string()), safe=False)


def _splits_in(column: pa.DictionaryArray) -> Splits:
    codes = np.where(arrow.flags(column.is_valid()), arrow.numbers(column.indices), -1)
    return {name: np.flatnonzero(codes == code) for code, name in enumerate(column.dictionary.to_pylist())}


def _feature_columns(part: Validated) -> Iterator[tuple[str, str, pa.Array]]:
    """Yields the aspect, the feature and the values of each column."""
    yield from ((_VALUE, name, values) for name, values in part.converted.items())
    for name, extras in part.extras.items():
        yield from ((_EXTRA + role, name, values) for role, values in extras.items())
    yield from part.findings.columns()


@dataclass(frozen=True)
class HeldRows:
    """Refers to the accepted rows of one part."""

    first_row: int
    files: tuple[Stashed, ...]
    rejected_states: dict[int, set[str]] = field(default_factory=dict)
    """The classes of the part's rejected rows, by the index of their fitter, since those rows are not held."""

    @classmethod
    def of(cls, rows: ValidRows, stash: Stash, features: Collection[str] | None = None) -> HeldRows:
        """Writes the columns of some features, by default of all."""
        part = rows.part
        columns = {
            f"{aspect}:{name}": values
            for aspect, name, values in _feature_columns(part)
            if features is None or name in features
        }
        columns[_ROW] = arrow.number_array(rows.row_numbers - rows.first_row)  # Tomorrow, other rows may come first.
        columns[_LINE], columns[_SPLIT] = arrow.number_array(rows.lines), _split_column(rows.splits, part.size)
        if rows.sources is not None:
            columns[_SOURCE] = rows.sources
        if not part.findings.accepted.all():
            kept = arrow.number_array(np.flatnonzero(part.findings.accepted))
            columns = {name: values.take(kept) for name, values in columns.items()}
        return cls(rows.first_row, (_write(columns, stash),))

    def changed(self, part: Validated, names: Collection[str], splits: Splits, stash: Stash) -> HeldRows:
        """Gives the rows other splits, and the columns that `part` has under some names. A row in no split is gone."""
        columns = {f"{aspect}:{name}": values for aspect, name, values in _feature_columns(part) if name in names}
        file = _write(columns | {_SPLIT: _split_column(splits, part.size)}, stash)
        return dataclasses.replace(self, files=(*self.files, file))

    def load(self, features: Features, needed: Collection[str] | None = None) -> ValidRows:
        """Reads the rows as they now are. Only the columns of the `needed` features are sure to be there."""
        columns = {name: values for file in self.files for name, values in _read(file, needed).items()}
        split, sources = columns.pop(_SPLIT), columns.pop(_SOURCE, None)
        numbers, lines = arrow.numbers(columns.pop(_ROW)) + self.first_row, arrow.numbers(columns.pop(_LINE))
        part = Validated(0, features, Findings(len(split)))
        part.findings.drop(arrow.flags(split.is_null()))
        for key, values in columns.items():
            aspect, _, name = key.partition(":")
            if aspect == _VALUE:
                part.converted[name] = values
            elif aspect.startswith(_EXTRA):
                part.extras.setdefault(name, {})[aspect.removeprefix(_EXTRA)] = values
            else:
                part.findings.restore(aspect, name, values)
        return ValidRows(part, _splits_in(split), self.first_row, numbers, lines, sources)
