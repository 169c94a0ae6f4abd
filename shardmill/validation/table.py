"""Validates every feature of a table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.reasons import Reason
from shardmill.spec import features as spec
from shardmill.spec.features.base import ValueFeature
from shardmill.validation import values
from shardmill.validation.converters import converter_of
from shardmill.validation.files import FileAccess, FileColumn, Loaded, fill_template, load_bytes
from shardmill.validation.findings import Fault, Findings
from shardmill.validation.images import load_image

Cells = dict[str, list[pa.Array]]
"""The columns that each feature reads."""

FILE_LOADERS: dict[str, Callable[[str, pa.Array, int, Any, FileAccess], Loaded]] = {
    "bytes": load_bytes,
    "image": load_image,
    "mask": load_image,
}
"""By feature type, for a feature that `reads_files`. Any other has a converter."""


@dataclass
class Validated:
    """Consecutive rows of a table. Rejected rows keep their places, with arbitrary values."""

    start: int
    features: spec.Features
    findings: Findings
    files: dict[str, FileColumn]
    converted: dict[str, pa.Array] = field(default_factory=dict)
    """The rows of each feature that is not a file, as its converter gave them."""
    stored: dict[str, pa.Array] = field(default_factory=dict)
    """What goes into the records, `NAME_shape` included."""

    @property
    def size(self) -> int:
        return len(self.findings.accepted)

    def identity(self, name: str) -> pa.Array:
        """Gives a feature's values as keys and splits compare them, whatever its ids, buckets or image options."""
        feature = self.features[name]
        if feature.is_image or feature.reads_files:
            return self.files[name].digests
        return converter_of(feature).identity(self.converted[name])


def with_paths(cells: Cells, features: spec.Features) -> Cells:
    """Fills in each `path` template, which then is its feature's one column."""
    templates = {name: template for name in cells if (template := features[name].template)}
    return {**cells, **{name: [fill_template(template, cells[name])] for name, template in templates.items()}}


def _load_files(
    cells: Cells, rows: range, features: spec.Features, access: FileAccess
) -> tuple[int, dict[str, FileColumn]]:
    """Loads the files of rows until they fill a part, and says how many rows that was."""
    loaded: dict[str, list[Loaded]] = {name: [] for name, feature in features.items() if feature.reads_files}
    if not loaded:
        return len(rows), {}
    count = held = 0
    while count < len(rows) and held < access.part_bytes:
        for name, column in loaded.items():
            load = FILE_LOADERS[features[name].type]
            column.append(load(name, cells[name][0], rows[count], features[name], access))
            held += len(column[-1].stored or b"")
        count += 1
    return count, {name: FileColumn(column) for name, column in loaded.items()}


def _add_values(part: Validated, name: str, feature: ValueFeature, columns: Sequence[pa.Array]) -> None:
    if dimension := spec.image_dimension(part.features[name], part.features):
        image = part.files[dimension[0]]
        sizes = arrow.number_array(image.shapes[:, dimension[1]].copy())
        columns = [arrow.with_nulls(sizes, arrow.flags(image.stored.is_null()))]
    rows = part.converted[name] = values.validate_values(name, feature, columns, part.findings)
    part.stored[name] = converter_of(feature).stored(rows)
    if feature.stores_shape:
        part.stored[spec.shape_name(name)] = values.shapes_array(values.row_shapes(rows, feature), rows)


def _check_lengths(part: Validated, name: str, partner: str) -> None:
    """Compares two lists, where one that is left out has no length, or two images, where both are there."""
    sizes, present = [], []
    for item in (name, partner):
        feature, rows = part.features[item], part.stored[item]
        present.append(arrow.flags(rows.is_valid()))
        if feature.is_image:
            sizes.append(part.files[item].source_sizes)
        else:
            sizes.append(values.row_shapes(rows, feature)[:, :1] * present[-1][:, None])
    differ = np.any(sizes[0] != sizes[1], axis=1)
    if name in part.files:
        fault = Fault(differ & present[0] & present[1], Reason(f"is not the size of {partner!r}"))
    else:
        fault = Fault(differ, Reason(f"is not as long as {partner!r}"))
    part.findings.reject(name, fault)


def validate(cells: Cells, rows: int, features: spec.Features, access: FileAccess) -> Iterator[Validated]:
    """Converts and checks every feature of some rows: all at once, or in several parts if their files are large."""
    start = 0
    while start < rows:
        count, files = _load_files(cells, range(start, rows), features, access)
        part = Validated(start, features, Findings(count), files)
        for name, column in files.items():
            column.report(name, part.findings)
            part.stored[name] = column.stored
            if features[name].stores_shape:
                part.stored[spec.shape_name(name)] = values.shapes_array(column.shapes, column.stored)
        for name, feature in features.items():
            if not feature.is_image and not feature.reads_files:
                _add_values(part, name, feature, [column.slice(start, count) for column in cells.get(name, ())])
        for name, feature in features.items():
            if feature.same_length_as:
                _check_lengths(part, name, feature.same_length_as)
        yield part
        start += count
