"""The handler of boxes: checks them against their image, and moves them onto the image that is stored."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.data import Array, Integers, offsets_of
from shardmill.media import boxes
from shardmill.reasons import Reason
from shardmill.spec.features import Boxes
from shardmill.validation.files.loading import FileColumn
from shardmill.validation.findings import Fault, Findings, Notice
from shardmill.validation.handlers.values import Scalars, ValueHandler
from shardmill.validation.lists import Items
from shardmill.validation.numbers import narrow, parse_numbers
from shardmill.validation.validated import Validated

_ROUNDING = 1 + 1e-6
"""The pixels by which a box may pass its image's edge, since tools round, and count from either 0 or 1."""
_LAST_DIGIT = 0.05
"""The pixels that are lost when a box is written with few decimals. So small a trim needs no warning."""

_CHECK = "Check `source_box_format` and `source_normalized`."
_EXIF = "If the boxes were drawn on rotated photos as they are stored, set `exif: ignore` on the image."
_NO_IMAGE = Reason("has boxes, but no image")
_INFINITE = Reason("has a box that is not finite")
_EMPTY = Reason("has a box with no width or no height", _CHECK)
_WHOLLY_OUTSIDE = Reason("has a box that is wholly outside its image", f"{_CHECK} {_EXIF}")
_OUTSIDE = Reason("has a box that is partly outside its image", f"To cut it to the image, set `clip: true`. {_EXIF}")
_CLIPPED = "boxes in {count} were clipped to their images."
_TRIMMED = "boxes in {count} passed their images' edges by up to a pixel, and were clipped."


def _unpack(rows: pa.Array) -> tuple[Array, Integers]:
    """Gives all boxes as [n, 4], and how many each row has. A row whose numbers make no whole boxes has none."""
    values, splits = arrow.unpack_lists(rows)
    lengths = np.diff(splits)
    is_whole = lengths % 4 == 0
    numbers = arrow.numbers(values)[np.repeat(is_whole, lengths)]
    return numbers.reshape(-1, 4), np.where(is_whole, lengths // 4, 0)


def _is_empty(corners: Array) -> Array:
    return np.any(corners[:, 2:] <= corners[:, :2], axis=1)


@np.errstate(all="ignore")  # A rejected row has arbitrary numbers, and may have an image of no size.
def _place_boxes(name: str, feature: Boxes, rows: pa.Array, image: FileColumn, findings: Findings) -> pa.Array:
    """Turns rows of the source's numbers into rows of stored boxes, and tells `findings` what is wrong with them."""
    assert feature.image and feature.source_box_format, "the config has been checked"
    written, counts = _unpack(rows)
    in_rows = Items(rows, offsets_of(counts), []).any_in_row
    source_extents = boxes.extents(np.repeat(image.source_sizes[:, ::-1], counts, axis=0))
    corners = boxes.to_corners(written, feature.source_box_format)
    if feature.source_normalized:
        corners = corners * source_extents
    clipped = corners.clip(0, source_extents)
    overhang = np.abs(corners - clipped).max(axis=1)

    # A row whose image has a fault keeps that reason.
    findings.reject(name, Fault(arrow.flags(image.stored.is_null()) & (counts > 0), _NO_IMAGE))
    findings.reject(name, Fault(in_rows(np.any(~np.isfinite(written), axis=1)), _INFINITE))
    findings.reject(name, Fault(in_rows(_is_empty(corners)), _EMPTY))
    findings.reject(name, Fault(in_rows(_is_empty(clipped)), _WHOLLY_OUTSIDE))
    if not feature.clip:
        findings.reject(name, Fault(in_rows(overhang > _ROUNDING), _OUTSIDE))
    findings.notice(Notice(name, _CLIPPED if feature.clip else _TRIMMED), in_rows(overhang > _LAST_DIGIT))

    stored_extents = 1 if feature.normalized else boxes.extents(np.repeat(image.shapes, counts, axis=0))
    stored = boxes.from_corners(clipped * stored_extents / source_extents, feature.box_format)
    numbers = stored.astype(np.float32).ravel() + np.float32(0)  # Adding zero turns -0.0 into 0.0.
    lists = arrow.list_array(arrow.number_array(numbers), offsets_of(counts * 4))
    return arrow.with_nulls(lists, arrow.flags(rows.is_null())) if feature.optional else lists


class BoxesHandler(ValueHandler[Boxes]):
    is_list_of_items = True

    def parse(self, cells: pa.Array) -> Scalars:
        dtype = np.dtype(np.float64)
        values, missing, faults = narrow(parse_numbers(cells, dtype), dtype)
        return Scalars(arrow.number_array(values), missing, faults)

    def convert(self, columns: Sequence[pa.Array], part: Validated) -> pa.Array:
        image = part.files[str(self.feature.image)]
        return _place_boxes(self.name, self.feature, super().convert(columns, part), image, part.findings)

    def for_sql(self, rows: pa.Array) -> pa.Array:
        numbers, splits = arrow.unpack_lists(rows)
        boxes = arrow.list_array(numbers, np.arange(0, len(numbers) + 1, 4))
        return arrow.with_nulls(arrow.list_array(boxes, splits // 4), arrow.flags(rows.is_null()))
