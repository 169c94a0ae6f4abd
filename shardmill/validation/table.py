"""Validates every feature of a table."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.data import Flags
from shardmill.reasons import MISSING, Reason
from shardmill.spec import features as spec
from shardmill.spec.choosing.dependencies import computed_in_order
from shardmill.spec.features.base import ValueFeature
from shardmill.validation import values
from shardmill.validation.alike import AlikeFeatures
from shardmill.validation.boxes import place_boxes
from shardmill.validation.expressions import date_column, evaluate_on
from shardmill.validation.files.images import load_image
from shardmill.validation.files.loading import FileAccess, FileColumn, Loaded, fill_template, load_bytes
from shardmill.validation.findings import Fault, Findings
from shardmill.validation.lists import flatten_levels
from shardmill.validation.tokens.texts import validate_texts
from shardmill.validation.validated import Validated

Cells = dict[str, list[pa.Array]]
"""The columns that each feature reads."""
Files = dict[str, FileColumn]

FILE_LOADERS: dict[str, Callable[[str, pa.Array, int, Any, FileAccess], Loaded]] = {
    "bytes": load_bytes,
    "image": load_image,
    "mask": load_image,
}
"""By feature type, for a feature that `reads_files`. Any other has a converter."""


def with_paths(cells: Cells, features: spec.Features) -> Cells:
    """Fills in each `path` template, which then is its feature's one column."""
    templates = {name: template for name in cells if (template := features[name].template)}
    return {**cells, **{name: [fill_template(template, cells[name])] for name, template in templates.items()}}


def _load_files(
    cells: Cells, rows: range, features: spec.Features, access: FileAccess, unneeded: Flags | None
) -> tuple[int, Files]:
    """Loads the files of rows until they fill a part, and says how many rows that was."""
    loaded: dict[str, list[Loaded]] = {name: [] for name, feature in features.items() if feature.reads_files}
    if not loaded:
        return len(rows), {}
    count = held = 0
    while count < len(rows) and held < access.part_bytes:
        row = rows[count]
        for name, column in loaded.items():
            if unneeded is not None and unneeded[row]:
                column.append(Loaded())
            else:
                column.append(FILE_LOADERS[features[name].type](name, cells[name][0], row, features[name], access))
            held += len(column[-1].stored or b"")
        count += 1
    return count, {name: FileColumn(column) for name, column in loaded.items()}


def _add_files(part: Validated, name: str, column: FileColumn) -> None:
    column.report(name, part.findings)
    part.converted[name], part.digests[name] = column.stored, column.digests
    if part.features[name].stores_shape:
        part.shapes[name] = values.shapes_array(column.shapes, column.stored)


def _add_values(part: Validated, name: str, feature: ValueFeature, columns: Sequence[pa.Array], files: Files) -> None:
    if isinstance(feature, spec.Tokens):
        part.converted[name] = validate_texts(name, feature, columns, part.findings)
        return
    rows = part.converted[name] = values.validate_values(name, feature, columns, part.findings)
    if isinstance(feature, spec.Boxes):
        assert feature.image, "the config has been checked"
        part.converted[name] = place_boxes(name, feature, rows, files[feature.image], part.findings)
    if feature.stores_shape:
        part.shapes[name] = values.shapes_array(values.row_shapes(rows, feature), rows)


def _dimension_of(image: FileColumn, axis: int) -> pa.Array:
    return arrow.with_nulls(arrow.number_array(image.shapes[:, axis].copy()), arrow.flags(image.stored.is_null()))


def _without_infinities(column: pa.Array) -> pa.Array:
    """Takes an infinite result, as of a division by 0, for a missing one."""
    if not pa.types.is_floating(flatten_levels(column.slice(0, 0))[0].type):
        return column
    if arrow.is_list(column.type):
        values, splits = arrow.unpack_lists(column)
        return arrow.with_nulls(arrow.list_array(_without_infinities(values), splits), arrow.flags(column.is_null()))
    return arrow.with_nulls(column, np.isinf(arrow.numbers(column)))


def _add_computed(part: Validated, name: str, cells: Cells, files: Files, date: datetime.date) -> None:
    feature = part.features[name]
    assert feature.expression and not feature.is_image
    result = evaluate_on(part, feature.expression, date_column(date, part.size), as_written=feature.is_legacy)
    part.findings.reject(name, Fault(result.undefined, MISSING))  # Those rows keep the reason of their first fault.
    part.findings.reject(name, Fault(result.failed, Reason("fails in its `sql`", result.remedy)))
    is_count = feature.number_type and pa.types.is_boolean(result.values.type)
    computed = result.values if feature.is_legacy else _without_infinities(result.values)
    part.computed[name] = computed.cast(pa.int64()) if is_count else computed
    _add_values(part, name, feature, part.columns_of(name, cells), files)


def _check_lengths(part: Validated, files: Files, name: str, partner: str) -> None:
    """Compares two lists, where one that is left out has no length, or two images, where both are there."""
    sizes, present = [], []
    for item in (name, partner):
        feature, rows = part.features[item], part.converted[item]
        present.append(arrow.flags(rows.is_valid()))
        if feature.is_image:
            sizes.append(files[item].source_sizes)
        else:
            sizes.append(values.row_shapes(rows, feature)[:, :1] * present[-1][:, None])
    differ = np.any(sizes[0] != sizes[1], axis=1)
    if name in files:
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
    """Converts and checks every feature of some rows: all at once, or in several parts if their files are large.

    `date` is what expressions see as `_date`. No file is loaded for the `unneeded` rows, which the caller will drop.
    `alike` lets features that have one definition be validated together.
    """
    start = 0
    while start < rows:
        count, files = _load_files(cells, range(start, rows), features, access, unneeded)
        part = Validated(start, features, Findings(count))
        for name, column in files.items():
            _add_files(part, name, column)
        if alike and count == rows:
            part.converted |= alike.convert(cells, part.findings)
        for name, feature in features.items():
            if name in part.converted or feature.is_image or feature.expression:
                continue
            if dimension := spec.image_dimension(feature, features):
                _add_values(part, name, feature, [_dimension_of(files[dimension[0]], dimension[1])], files)
            else:
                _add_values(part, name, feature, [column.slice(start, count) for column in cells.get(name, ())], files)
        for name in computed_in_order(features):
            _add_computed(part, name, cells, files, date)
        for name, feature in features.items():
            if feature.same_length_as:
                _check_lengths(part, files, name, feature.same_length_as)
        yield part
        start += count
