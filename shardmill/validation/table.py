"""Validates every feature of a table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from shardmill.codec import arrow
from shardmill.spec import features as spec
from shardmill.spec.limits import Limits
from shardmill.validation import scalars
from shardmill.validation.findings import Findings
from shardmill.validation.images import ImageColumn, LoadedImage, load_image
from shardmill.validation.values import shapes_array, shapes_of, validate_values
from shardmill.validation.vectors import items_of

Cells = Mapping[str, Sequence[pa.Array]]
"""The columns that each feature reads."""


@dataclass
class Validated:
    """Consecutive rows of a table. Rejected rows keep their places, with arbitrary values."""

    start: int
    features: spec.Features
    findings: Findings
    stored: dict[str, pa.Array] = field(default_factory=dict)
    """What goes into the records, `NAME_shape` included."""
    images: dict[str, ImageColumn] = field(default_factory=dict)

    def identity(self, name: str) -> pa.Array:
        """A feature's values before encoding, which depend on neither class ids nor image options."""
        feature, stored = self.features[name], self.stored[name]
        if not isinstance(feature, spec.Label):
            return self.images[name].digests if name in self.images else stored
        # The spare name serves rejected rows, whose id is 0 even if there are no classes.
        names = pa.concat_arrays([scalars.classes_array(feature), pa.array([b""], pa.large_binary())])
        if not feature.shape:
            return names.take(stored)
        lists = arrow.list_array(names.take(stored.values), arrow.offsets(stored))
        return arrow.with_nulls(lists, arrow.flags(stored.is_null()))


def _load_images(
    cells: Cells, rows: range, features: spec.Features, folder: str, block_bytes: int, limits: Limits
) -> tuple[int, dict[str, ImageColumn]]:
    """Loads rows until they fill a block, and says how many that was."""
    wanted = {name: feature for name, feature in features.items() if isinstance(feature, spec.Image)}
    if not wanted:
        return len(rows), {}
    loaded: dict[str, list[LoadedImage]] = {name: [] for name in wanted}
    count = held = 0
    while count < len(rows) and held < block_bytes:
        for name, feature in wanted.items():
            loaded[name].append(load_image(cells[name][0], rows[count], folder, feature, limits))
            held += len(loaded[name][-1].stored or b"")
        count += 1
    return count, {name: ImageColumn(column) for name, column in loaded.items()}


def _dimension_cells(image: ImageColumn, axis: int) -> pa.Array:
    return arrow.with_nulls(arrow.number_array(image.shapes[:, axis].copy()), arrow.flags(image.stored.is_null()))


def validate(
    cells: Cells, rows: int, features: spec.Features, folder: str, block_bytes: int, limits: Limits
) -> Iterator[Validated]:
    """All the rows at once, or in several parts where their images come to more than `block_bytes`."""
    start = 0
    while start < rows:
        count, images = _load_images(cells, range(start, rows), features, folder, block_bytes, limits)
        part = Validated(start, features, Findings(count), images=images)
        for name, image in images.items():
            image.report(name, part.findings)
        for name, feature in features.items():
            if isinstance(feature, spec.Image):
                part.stored[name] = images[name].stored
                if feature.stores_shape:
                    part.stored[spec.shape_name(name)] = shapes_array(images[name].shapes, images[name].stored)
                continue
            columns = [column.slice(start, count) for column in cells.get(name, ())]
            if dimension := spec.image_dimension(feature, features):
                columns = [_dimension_cells(images[dimension[0]], dimension[1])]
            part.stored[name] = validate_values(name, feature, columns, part.findings)
            if feature.stores_shape:
                part.stored[spec.shape_name(name)] = shapes_of(part.stored[name], feature)
        yield part
        start += count


def find_classes(columns: Sequence[pa.Array], feature: spec.Label) -> set[str]:
    """The class names that occur in a label's columns."""
    names, missing, (not_utf8,), _ = scalars.class_names(
        scalars.without_missing(items_of(columns, feature).values, feature)
    )
    return {name.decode() for name in names.filter(~missing & ~not_utf8.where).unique().to_pylist()}
