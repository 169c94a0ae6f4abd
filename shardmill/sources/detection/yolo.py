"""YOLO: a text file for each image, with a line for each box."""

from __future__ import annotations

import dataclasses
import functools
import math
import os
import re
from collections.abc import Iterator, Sequence

from shardmill import messages, storage
from shardmill.errors import ConfigError, DataError
from shardmill.sources.base import File
from shardmill.sources.detection.base import Annotated, BadAnnotation, to_number
from shardmill.sources.detection.paired import NO_IMAGE, Pair, PairedFormat, files_in, name_of
from shardmill.sources.detection.yolo_names import Names, read_names
from shardmill.spec.sources import YoloSource
from shardmill.storage.globbing import Walker

_NO_LABELS = re.compile(r"(?i)(classes|labels|readme.*|licen[cs]e|train|val|valid|test)\.txt")
"""The text files that tools leave among the labels."""
MAY_BE_A_POSE = "has a line that may be a polygon, or a box and its keypoints"
_POLYGONS = "polygons were read as their bounding boxes in {count}."


def _around(polygon: list[float]) -> list[float]:
    xs, ys = polygon[0::2], polygon[1::2]
    return [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)]


def _has_visibilities(points: list[float]) -> bool:
    """Checks for a box and then keypoints that each end in 0, 1 or 2. No polygon has a 2."""
    return len(points) % 3 == 1 and 2 in points[6::3] and set(points[6::3]) <= {0, 1, 2}


def _may_be_a_pose(points: list[float]) -> bool:
    """Checks whether the first four numbers make a box around all later points, but not around the second of them."""
    x, y, width, height = points[:4]

    def is_inside(point: Sequence[float]) -> bool:
        return abs(point[0] - x) <= width / 2 and abs(point[1] - y) <= height / 2

    keypoints = [point for point in zip(points[4::2], points[5::2], strict=True) if any(point)]
    is_in_image = min(x - width / 2, y - height / 2) > -0.01 and max(x + width / 2, y + height / 2) < 1.01
    return is_in_image and all(map(is_inside, keypoints)) and not is_inside((width, height))


def _read_labels(data: bytes, names: Names, has_polygons: bool, row: Annotated) -> None:
    """Adds the boxes of a label file to its row."""
    if b"\0" in data:
        raise BadAnnotation("is not UTF-8 text", remedy="Save it as UTF-8, and not as UTF-16.")
    for number, line in enumerate(data.decode("utf-8-sig", "replace").splitlines(), 1):
        if not (words := line.split()):
            continue
        values = [value for value in map(to_number, words) if value is not None]
        if len(values) < len(words):
            remedy = "Put spaces between the numbers, and write decimals with a point."
            raise BadAnnotation("has a line that is not all numbers", line, number, remedy)
        class_id, *points = values
        if len(points) in (4, 4 + names.keypoint_numbers) or _has_visibilities(points):
            box = points[:4]
        elif len(points) >= 6 and len(points) % 2 == 0 and not names.keypoint_numbers:
            if not has_polygons and _may_be_a_pose(points):
                remedy = "Set `polygons: true` on the source or, for poses, `kpt_shape: [KEYPOINTS, 2]`."
                raise BadAnnotation(MAY_BE_A_POSE, line, number, remedy)
            box, row.notice = _around(points), _POLYGONS
        else:
            remedy = "Write `class cx cy width height`, with no score. For poses, set `kpt_shape` on the source."
            raise BadAnnotation("has a line that is neither a box nor a polygon", line, number, remedy)
        if class_id not in names.by_id:
            remedy = "Add the class to `names`, whose ids count from 0."
            raise BadAnnotation("has a class id that is not in `names`", line, number, remedy)
        if max(box) >= 2:
            remedy = "Divide the numbers by the image's width and height."
            raise BadAnnotation("has a box in pixels, and not from 0 to 1", line, number, remedy)
        row.cells.setdefault("boxes", []).append(box)
        row.cells.setdefault("classes", []).append(names.by_id[int(class_id)])


class YoloFormat(PairedFormat[YoloSource]):
    extensions = (".txt",)

    @functools.cached_property
    def names(self) -> Names:
        if isinstance(self.source.names, str):
            names = read_names(self.shared_files()[0].path)
        else:
            names = Names(dict(enumerate(map(str, self.source.names))))
        return names._replace(keypoint_numbers=math.prod(self.source.kpt_shape)) if self.source.kpt_shape else names

    def shared_files(self) -> list[File]:
        if not isinstance(self.source.names, str):
            return []
        path = storage.join(self.folder, self.source.names)
        path = path if storage.is_url(path) or os.pardir in path else os.path.normpath(path)
        entry = storage.stat(path)
        if entry is None or entry.is_folder:
            raise ConfigError(
                f"There is no file {messages.path(path)}.\n"
                "Correct `names`, which is a data.yaml, a text file of names, or a list such as [cat, dog]."
            )
        return [File(path, os.path.dirname(path), entry.size, entry.stamp)]

    def choose(self, pairs: dict[str, Pair], walker: Walker) -> dict[str, Pair]:
        """Keeps the images that have no label file, but not those whose label file `paths` leaves out."""
        pairs = {
            name: pair
            for name, pair in pairs.items()
            if pair.images or not _NO_LABELS.fullmatch(os.path.basename(pair.annotations[0].path))
        }
        labels = [file for pair in pairs.values() for file in pair.annotations]
        if not any(pair.annotations and pair.images for pair in pairs.values()):
            example = f", such as {messages.path(labels[0].path)}," if labels else ""
            raise DataError(
                f"No label file{example} has an image of the same name in {messages.path(self.image_folder)}.\n"
                "Let `paths` and `images` start at the same level, as labels/train and images/train do."
            )
        beside = (file for root in {file.root for file in labels} for file in files_in(root, walker))
        labelled = {name_of(file) for file in beside if file.path.lower().endswith(self.extensions)}
        return {name: pair for name, pair in pairs.items() if pair.annotations or name not in labelled}

    def rows_of(self, pair: Pair) -> Iterator[Annotated]:
        if not pair.annotations:
            yield from (Annotated(image.path, image=image.relative_path) for image in pair.images)
        for file in pair.annotations:
            row = Annotated(file.path)
            try:
                _read_labels(self.read_annotations(file), self.names, self.source.polygons, row)
            except BadAnnotation as error:
                row.fault, row.line = error.reason, error.line
            if not pair.images:
                yield dataclasses.replace(row, fault=NO_IMAGE, line=0)
            yield from (dataclasses.replace(row, image=image.relative_path) for image in pair.images)
