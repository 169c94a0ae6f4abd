"""Validates every feature of a table."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.data import Flags
from shardmill.reasons import MISSING, Reason
from shardmill.spec import features as spec
from shardmill.spec.choosing.dependencies import computed_in_order, late_features, result_types
from shardmill.sql.aggregates import take_apart
from shardmill.sql.evaluation import Input
from shardmill.validation.alike import AlikeFeatures
from shardmill.validation.expressions import Evaluated, date_column, evaluate_on
from shardmill.validation.files.loading import FileAccess, FileColumn, Loaded, fill_template
from shardmill.validation.findings import Fault, Findings
from shardmill.validation.handlers import handler_of
from shardmill.validation.handlers.files import FileHandler
from shardmill.validation.handlers.values import row_shapes
from shardmill.validation.lists import flatten_levels
from shardmill.validation.validated import Validated

Cells = dict[str, list[pa.Array]]
"""The columns that each feature reads."""


def with_paths(cells: Cells, features: spec.Features) -> Cells:
    """Fills in each `path` template, which then is its feature's first column."""
    filled = dict(cells)
    for name, columns in cells.items():
        if template := features[name].path_template:
            fields = len(columns) - len(features[name].extra_columns)
            filled[name] = [fill_template(template, columns[:fields]), *columns[fields:]]
    return filled


def _load_files(
    cells: Cells, rows: range, features: spec.Features, access: FileAccess, unneeded: Flags | None
) -> tuple[int, dict[str, FileColumn]]:
    """Loads the files of rows until they fill a part, and says how many rows that was."""
    handlers = [handler_of(name, feature) for name, feature in features.items() if feature.reads_files]
    loaded: dict[FileHandler[Any], list[Loaded]] = {cast(FileHandler[Any], handler): [] for handler in handlers}
    if not loaded:
        return len(rows), {}
    count = size = 0
    while count < len(rows) and size < access.part_bytes:
        row = rows[count]
        for handler, column in loaded.items():
            is_needed = unneeded is None or not unneeded[row]
            column.append(handler.load(cells[handler.name], row, access) if is_needed else Loaded())
            size += len(column[-1].stored or b"")
        count += 1
    return count, {handler.name: FileColumn(column) for handler, column in loaded.items()}


def _convert(part: Validated, name: str, columns: Sequence[pa.Array]) -> None:
    part.converted[name] = handler_of(name, part.features[name]).convert(columns, part)


def _property_of(name: str, wanted: str, part: Validated) -> pa.Array:
    handler, files = cast(FileHandler[Any], handler_of(name, part.features[name])), part.files[name]
    return arrow.with_nulls(arrow.number_array(handler.measured(files, wanted)), arrow.flags(files.stored.is_null()))


def _without_infinities(column: pa.Array) -> pa.Array:
    """Takes an infinite result, as of a division by 0, for a missing one."""
    if not pa.types.is_floating(flatten_levels(column.slice(0, 0))[0].type):
        return column
    if arrow.is_list(column.type):
        values, splits = arrow.unpack_lists(column)
        return arrow.with_nulls(arrow.list_array(_without_infinities(values), splits), arrow.flags(column.is_null()))
    return arrow.with_nulls(column, np.isinf(arrow.numbers(column)))


def _result_of(
    feature: spec.AnyFeature, part: Validated, date: datetime.date, results: Mapping[str, pa.Array]
) -> Evaluated:
    assert feature.expression
    if not feature.frame:
        return evaluate_on(part, feature.expression, date_column(date, part.size), as_written=feature.is_legacy)
    outer, never = take_apart(feature.expression).outer, np.zeros(part.size, np.bool_)
    if outer.only_name:
        return Evaluated(results[outer.only_name], never, never, "")
    inputs = {name: Input(results[name], kind) for name, kind in result_types(feature, part.features).items()}
    return evaluate_on(part, outer, date_column(date, part.size), results=inputs)


def _add_computed(
    part: Validated, name: str, cells: Cells, date: datetime.date, results: Mapping[str, pa.Array] = {}
) -> None:
    feature = part.features[name]
    result = _result_of(feature, part, date, results)
    part.findings.reject(name, Fault(result.undefined, MISSING))  # Those rows keep the reason of their first fault.
    part.findings.reject(name, Fault(result.failed, Reason("fails in its `sql`", result.remedy)))
    is_count = feature.number_type and pa.types.is_boolean(result.values.type)
    computed = result.values if feature.is_legacy else _without_infinities(result.values)
    part.computed[name] = computed.cast(pa.int64()) if is_count else computed
    _convert(part, name, part.columns_of(name, cells))


def _check_lengths(part: Validated, name: str, partner: str) -> None:
    """Compares two lists, where one that is left out has no length, or two images, where both are there."""
    sizes, present = [], []
    for item in (name, partner):
        feature, rows = part.features[item], part.converted[item]
        present.append(arrow.flags(rows.is_valid()))
        if name in part.files:
            sizes.append(part.files[item].source_sizes)
        else:
            sizes.append(row_shapes(rows, feature)[:, :1] * present[-1][:, None])
    differ = np.any(sizes[0] != sizes[1], axis=1)
    if name in part.files:
        fault = Fault(differ & present[0] & present[1], Reason(f"is not the size of {partner!r}"))
    else:
        fault = Fault(differ, Reason(f"is not as long as {partner!r}"))
    part.findings.reject(name, fault)


def validate(
    cells: Cells,
    rows: int,
    features: spec.Features,
    access: FileAccess,
    date: datetime.date = datetime.date.min,
    unneeded: Flags | None = None,
    alike: AlikeFeatures | None = None,
) -> Iterator[Validated]:
    """Converts and checks the features that need no other row, in several parts if the rows' files are large.

    `date` is what expressions see as `_date`. No file is loaded for the `unneeded` rows, which the caller will drop.
    `alike` lets features that have one definition be validated together.
    """
    start, late = 0, late_features(features)
    while start < rows:
        count, files = _load_files(cells, range(start, rows), features, access, unneeded)
        part = Validated(start, features, Findings(count), files=files)
        for name in files:
            _convert(part, name, [])
        if alike and count == rows:
            part.converted |= alike.convert(cells, part.findings)
        for name, feature in features.items():
            if name in part.converted or feature.expression:
                continue
            if found := spec.media_property(feature, features):
                _convert(part, name, [_property_of(*found, part)])
            else:
                _convert(part, name, part.columns_of(name, cells))
        for name in computed_in_order(features):
            if name not in late:
                _add_computed(part, name, cells, date)
        for name, feature in features.items():
            if feature.same_length_as and late.isdisjoint([name, feature.same_length_as]):
                _check_lengths(part, name, feature.same_length_as)
        yield part
        start += count


def complete(part: Validated, results: Mapping[str, Mapping[str, pa.Array]], date: datetime.date) -> set[str]:
    """Adds the features that `validate` left out, given the results of each one's aggregates. Returns their names."""
    late = late_features(part.features)
    for name in computed_in_order(part.features):
        if name in late:
            _add_computed(part, name, {}, date, results.get(name, {}))
    for name, feature in part.features.items():
        if feature.same_length_as and not late.isdisjoint([name, feature.same_length_as]):
            _check_lengths(part, name, feature.same_length_as)
    return late
