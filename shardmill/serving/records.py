"""Takes rows through the steps of a build, as far as their records."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from shardmill import codec
from shardmill.codec.data import Integers, Spans
from shardmill.errors import DataError
from shardmill.serving import columns, files
from shardmill.serving.absences import Absences
from shardmill.serving.faults import RowFault, require_accepted
from shardmill.serving.restoring import Restored
from shardmill.serving.rows import ColumnPicker, Given
from shardmill.serving.typed import Respeller
from shardmill.sources import to_read
from shardmill.sources.base import Wanted
from shardmill.sources.renaming import Renaming
from shardmill.spec.columns import columns_in, object_columns, resolve_columns
from shardmill.spec.features import Tokens
from shardmill.steps.read.columns import cells_in
from shardmill.validation.alike import AlikeFeatures
from shardmill.validation.files.loading import FileAccess
from shardmill.validation.handlers import finish_features, record_columns
from shardmill.validation.handlers.base import Resources
from shardmill.validation.table import Cells, validate
from shardmill.validation.validated import Validated
from shardmill.versions.stored_config import MOST_COLUMNS

_JSON_FORMATS = {"json", "jsonl"}
_TEXT_FORMATS = {"csv", "text", *_JSON_FORMATS}


def _joined(parts: list[Spans]) -> Spans:
    if len(parts) == 1:
        return parts[0]
    return Spans.of([record for part in parts for record in part.tolist()])


Finish = Callable[[Validated, Cells], Spans]
"""Makes the bytes of validated rows, given their cells. It raises RowFault for a row that was rejected."""


class RecordMaker:
    """Validates the features of rows, and makes their records.

    A call changes nothing in it, so threads can share one.
    """

    def __init__(
        self,
        restored: Restored,
        transform: columns.Transform | None,
        access: FileAccess,
        required: Mapping[str, str] = {},
    ) -> None:
        """Sets it up. `required` has the columns that every row must name, each with advice for one that does not."""
        config, features, stored, self._lookups, self._vocabularies, self._tokenizers, _ = restored
        self._required = required
        reading, sources = stored.reading, stored.config.get("sources", ())
        self._features, self._decimal_mark = features, reading.decimal
        self._transform, self._access = transform, access

        self._alike = AlikeFeatures(features)

        self._read = to_read(features, config)
        """The features whose cells come from the rows, or from the transform's result."""
        self._resolved = resolve_columns(self._read, list(reading.transform_columns), "", any_absent=True)
        names = list(reading.transform_columns) if transform else columns_in(self._resolved)
        direct = {name: own for name, own in self._resolved.items() if set(own).issubset(names)}
        self._wanted = Wanted.of(direct, self._read)

        of_files = {name: own for name, own in direct.items() if self._read[name].reads_files}
        self._templated = templated = {name: item for name, item in features.items() if item.path_template}
        self._file_columns = [*columns_in(of_files), *templated]
        holding_files = columns_in({name: own for name, own in of_files.items() if name not in templated})
        self._source_types = reading.transform_columns | dict.fromkeys(holding_files)
        renamings = [Renaming(source["rename"]) for source in sources if "rename" in source]
        self._picker = ColumnPicker(
            [*names, *templated],
            renamings,
            self._absences(names, direct, restored, renamings),
            object_columns(direct, self._read),
        )
        formats = {source.get("format") for source in sources}
        self._respellers, self._is_json = dict(self._find_respellers(direct, formats)), formats <= _JSON_FORMATS

    def _absences(
        self, names: list[str], direct: dict[str, list[str]], restored: Restored, renamings: list[Renaming]
    ) -> Absences:
        single = {name: own[0] for name, own in direct.items() if len(own) == 1 and not self._read[name].path_template}
        lists = [
            own for name, own in single.items() if self._read[name].is_variable and not self._read[name].takes_missing
        ]
        recorded = list({*restored.stored.reading.columns, *restored.stored.reading.transform_columns})
        known = [*recorded, *restored.written_columns, *self._templated]
        needed = {name: [old for item in renamings for old in item.old_names(name)] for name in names}
        required = dict.fromkeys(lists, "If its list is empty, give it as [].") | dict(self._required)
        return Absences(needed, required, single, known, knows_all=0 < len(recorded) < MOST_COLUMNS)

    def _find_respellers(self, direct: dict[str, list[str]], formats: set[str]) -> Iterator[tuple[str, Respeller]]:
        """Yields one for each column that a feature takes as a string, if the sources were text."""
        for name, own in direct.items() if formats & _TEXT_FORMATS else ():
            feature = self._features.get(name)
            if (
                feature
                and (feature.holds_strings or isinstance(feature, Tokens))
                and not feature.reads_files
                and not self._read[name].takes_objects
            ):
                vocabulary = self._vocabularies.of(feature) if feature.vocabulary_options else None
                yield from ((item, Respeller(item, vocabulary, formats <= _JSON_FORMATS)) for item in own)

    def _respelt(self, given: Given) -> Given:
        arrays = {name: list(map(respell, given.arrays[name])) for name, respell in self._respellers.items()}
        return given._replace(arrays=given.arrays | arrays)

    def make(
        self, rows: Any, date: datetime.date, finish: Finish, only: Integers | None = None, noun: str = "Row"
    ) -> Spans:
        """Gives what `finish` makes of the rows, or of `only` some. Raises DataError for one that is not valid."""
        numbers = None
        try:
            given = self._picker.pick(rows)
            if only is not None:
                given, numbers = given.take(only), only
            if self._decimal_mark:
                given = columns.with_plain_numbers(given, self._wanted, self._decimal_mark)
            given = self._respelt(given)
            return self._in_any_spelling(given, date, finish) if given.size else Spans.of([])
        except RowFault as fault:
            raise DataError(
                f"{noun} {fault.row if numbers is None else numbers[fault.row]}: {fault.problem}"
            ) from fault.__cause__

    def records(self, part: Validated, cells: Cells, date: datetime.date) -> Spans:
        """Gives the serialized Example of each row."""
        finish_features(part, Resources(self._tokenizers, date, may_drop=False))
        require_accepted(part, cells)
        stored = list(record_columns(part, self._vocabularies).values())
        require_accepted(part, cells)  # Scaling may have found another fault.
        frames, offsets = codec.encode(stored, part.size, np.arange(part.size))
        return Spans.between(frames, offsets).payloads()

    def _in_any_spelling(self, given: Given, date: datetime.date, finish: Finish) -> Spans:
        """Encodes rows. If a `transform` could get `17` or `17.0`, both are tried, and those that work must agree."""
        other = self._transform and columns.in_other_spellings(given, self._source_types, not self._is_json)
        results, faults = [], []
        for spelt in (given, other) if other else (given,):
            try:
                results.append(_joined(list(self._parts(spelt, date, finish))))
            except RowFault as fault:
                faults.append(fault)
        if not results:
            raise faults[0]
        for row, (one, another) in enumerate(zip(*map(Spans.tolist, results), strict=True) if results[1:] else ()):
            if one != another:
                raise RowFault(
                    row,
                    "the transform gets numbers and booleans as text, and its result depends on their spelling, as in "
                    "17 and 17.0.\nGive them as strings, spelt as the source spells them.",
                )
        return results[0]

    def _can_go_together(self, given: Given) -> bool:
        """Checks that each column of files has one type, and that all rows or none hold a templated feature's file."""
        if any(len(given.arrays[name]) > 1 for name in self._file_columns):
            return False
        contents = files.contents_in(given, self._templated).values()
        return not any(array.null_count for arrays in contents for array in arrays)

    def _parts(self, given: Given, date: datetime.date, finish: Finish) -> Iterator[Spans]:
        if self._can_go_together(given):
            yield from self._encode(given, date, finish)
            return
        for row in range(given.size):
            try:
                yield from self._encode(given.row(row), date, finish)
            except RowFault as fault:
                raise RowFault(row, fault.problem) from fault.__cause__

    def _cells(self, given: Given) -> Cells:
        if self._transform:
            batch = self._lookups.joined_to(columns.source_batch(given, self._source_types), "The source")
            return cells_in(columns.transformed(batch, self._transform), self._read, "The result of the transform")
        cells = {name: list(map(given.column, own)) for name, own in self._resolved.items()}
        cells |= self._lookups.cells_for(self._features, self._lookups.find_all(cells))
        return {name: cells[name] for name in self._features if name in cells}

    def _encode(self, given: Given, date: datetime.date, finish: Finish) -> Iterator[Spans]:
        contents = files.contents_in(given, self._templated)
        cells, templated = files.with_files(self._cells(given), self._templated, contents)
        features = self._features | templated
        for part in validate(cells, given.size, features, self._access, date, alike=self._alike):
            yield finish(part, cells)
