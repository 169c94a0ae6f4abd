"""Validates every feature of a table."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.spec import features as spec
from shardmill.validation import scalars, values
from shardmill.validation.files import NOT_THERE, FileAccess, FileColumn, Loaded, fill_template
from shardmill.validation.findings import Fault, Findings
from shardmill.validation.images import load_image
from shardmill.validation.vectors import items_of

Cells = dict[str, list[pa.Array]]
"""The columns that each feature reads."""


@dataclass
class Validated:
    """Consecutive rows of a table. Rejected rows keep their places, with arbitrary values."""

    start: int
    features: spec.Features
    findings: Findings
    files: dict[str, FileColumn]
    stored: dict[str, pa.Array] = field(default_factory=dict)
    """What goes into the records, `NAME_shape` included."""
    unhashed: dict[str, pa.Array] = field(default_factory=dict)

    def identity(self, name: str) -> pa.Array:
        """A feature's values before encoding, which depend on no class ids, buckets or image options."""
        feature = self.features[name]
        if not isinstance(feature, spec.Label):
            return self.files[name].digests if name in self.files else self.unhashed.get(name, self.stored[name])
        # The spare name serves rejected rows, whose ids are arbitrary.
        names = pa.concat_arrays([scalars.classes_array(feature), pa.array([b""], pa.large_binary())])
        return values.map_values(
            self.stored[name], lambda ids: names.take((arrow.numbers(ids) - feature.first_id).clip(0, len(names) - 1))
        )


def reads_files(feature: spec.AnyFeature) -> bool:
    return isinstance(feature, spec.Image) or feature.template is not None


def with_paths(cells: Cells, features: spec.Features) -> Cells:
    """Each `path` template filled in, as the feature's one column."""
    templates = {name: template for name in cells if (template := features[name].template)}
    return {**cells, **{name: [fill_template(template, cells[name])] for name, template in templates.items()}}


def _load(name: str, column: pa.Array, row: int, feature: spec.AnyFeature, access: FileAccess) -> Loaded:
    if isinstance(feature, spec.Image):
        return load_image(name, column, row, feature, access)
    if (path := column[row].as_py()) is None:
        return Loaded(fault=None if feature.optional else values.MISSING)
    found = access.find(path, feature)
    return Loaded(found[1](), digest=found[0]) if found else Loaded(fault=NOT_THERE)


def _load_files(
    cells: Cells, rows: range, features: spec.Features, access: FileAccess
) -> tuple[int, dict[str, FileColumn]]:
    """Loads rows until they fill a block, and says how many that was."""
    loaded: dict[str, list[Loaded]] = {name: [] for name, feature in features.items() if reads_files(feature)}
    if not loaded:
        return len(rows), {}
    count = held = 0
    while count < len(rows) and held < access.block_bytes:
        for name, column in loaded.items():
            column.append(_load(name, cells[name][0], rows[count], features[name], access))
            held += len(column[-1].stored or b"")
        count += 1
    return count, {name: FileColumn(column) for name, column in loaded.items()}


def _add_values(part: Validated, name: str, feature: spec.ValueFeature, columns: Sequence[pa.Array]) -> None:
    if dimension := spec.image_dimension(feature, part.features):
        image = part.files[dimension[0]]
        sizes = arrow.number_array(image.shapes[:, dimension[1]].copy())
        columns = [arrow.with_nulls(sizes, arrow.flags(image.stored.is_null()))]
    rows = part.stored[name] = values.validate_values(name, feature, columns, part.findings)
    if feature.stores_shape:
        part.stored[spec.shape_name(name)] = values.shapes_array(values.row_shapes(rows, feature), rows)
    if isinstance(feature, spec.String) and feature.hash_buckets:
        part.unhashed[name] = rows
        part.stored[name] = values.map_values(
            rows, functools.partial(values.hash_strings, buckets=feature.hash_buckets)
        )


def _check_lengths(part: Validated, name: str, partner: str) -> None:
    """Of lists, where one that is left out has none, or of images that are both there."""
    sizes, present = [], []
    for item in (name, partner):
        feature, rows = part.features[item], part.stored[item]
        present.append(arrow.flags(rows.is_valid()))
        if isinstance(feature, spec.Image):
            sizes.append(part.files[item].source_sizes)
        else:
            sizes.append(values.row_shapes(rows, feature)[:, :1] * present[-1][:, None])
    differ = np.any(sizes[0] != sizes[1], axis=1)
    if name in part.files:
        part.findings.reject(name, Fault(differ & present[0] & present[1], f"is not the size of {partner!r}"))
    else:
        part.findings.reject(name, Fault(differ, f"is not as long as {partner!r}"))


def validate(cells: Cells, rows: int, features: spec.Features, access: FileAccess) -> Iterator[Validated]:
    """All the rows at once, or in several parts where their files fill more than a block."""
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
            if name not in files and isinstance(feature, spec.ValueFeature):
                _add_values(part, name, feature, [column.slice(start, count) for column in cells.get(name, ())])
        for name, feature in features.items():
            if feature.same_length_as:
                _check_lengths(part, name, feature.same_length_as)
        yield part
        start += count


def find_classes(columns: Sequence[pa.Array], feature: spec.Label) -> set[str]:
    """The class names that occur in a label's columns."""
    names, missing, (not_utf8,), _ = scalars.class_names(
        scalars.without_missing(items_of(columns, feature).values, feature)
    )
    return {name.decode() for name in names.filter(~missing & ~not_utf8.where).unique().to_pylist()}
