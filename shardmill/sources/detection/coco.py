"""COCO: one JSON file of images, annotations and categories, which ids join."""

from __future__ import annotations

import itertools
import json
import os
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from shardmill import messages, storage
from shardmill.errors import DataError
from shardmill.reasons import Reason
from shardmill.sources.base import Chunk, ChunkSize, File, Scanned
from shardmill.sources.detection.base import Annotated, DetectionFormat, Known, chunk_of, stated_size, to_number
from shardmill.sources.textual.documents import Document
from shardmill.sources.textual.encodings import TextStream
from shardmill.spec.limits import Limits
from shardmill.spec.sources import CocoSource

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_CROWD = {None: 0, "0": 0, "1": 1, "False": 0, "True": 1}
_SHOWN = ("id", "bbox", "iscrowd", "area")
_NUMBERS = 7
"""How many numbers are kept of an annotation: its box, area, crowd flag, and the slot of its category."""


class NotCocoError(DataError):
    """A file is sound JSON, but holds something other than COCO's boxes."""


class _Image(NamedTuple):
    line: int
    id: str | None
    name: str
    size: list[int] | None


def _as_text(value: Any) -> str | None:
    """Spells an id or a name as text, so that 7, 7.0 and "7" are one."""
    if value is None or isinstance(value, list | dict):
        return None
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return text if text.isascii() else text.encode(errors="replace").decode()


def _fault(text: str, place: str, value: Any) -> Reason:
    return Reason(text, detail=messages.shorten(f"{place}: {json.dumps(value, ensure_ascii=False)}", 200))


class CocoFile:
    """What one file says of boxes. Its arrays may come in any order, so it is read whole, into packed numbers."""

    def __init__(self, path: str, limits: Limits) -> None:
        self.path = path
        self.images: list[_Image] = []
        self.categories: dict[str, str] = {}
        """The name of each id."""
        self._numbers = array("d")
        self._category_slots: dict[str | None, int] = {}
        self._by_image: defaultdict[str | None, array[int]] = defaultdict(lambda: array("q"))
        """The indices of each image id's annotations."""
        self._faults: dict[int, Reason] = {}
        self._lines = array("q")
        """The line of each annotation."""
        add = {"images": self._add_image, "annotations": self._add_annotation, "categories": self._add_category}
        arrays: set[str] = set()
        with TextStream(path, None) as stream:
            for keys, items in Document(stream, limits).arrays():
                if len(keys) != 1 or keys[0] not in add:
                    continue
                if keys[0] in arrays:
                    raise DataError(f"{messages.path(path)} has two `{keys[0]}` arrays.\nGive each set its own file.")
                arrays.add(keys[0])
                for index, item in enumerate(items):
                    add[keys[0]](index, item.line, item.value if isinstance(item.value, dict) else {})
            self.scanned = Scanned(path, stream.checksum)
        if lacking := sorted({"images", "categories"} - arrays):
            if not storage.entry_of(path).size:
                raise DataError(f"{messages.path(path)} is empty.\nCopy or export it again.")
            raise NotCocoError(
                f"{messages.path(path)} is not a COCO file of boxes: it has no `{lacking[-1]}` array.\n"
                "Name a file such as instances_train2017.json in `paths`, and not one of captions or of results."
            )

    def _add_image(self, index: int, line: int, fields: dict[str, Any]) -> None:
        name = (_as_text(fields.get("file_name")) or "").replace("\\", "/")
        size = stated_size(fields.get("width"), fields.get("height"))
        self.images.append(_Image(line, _as_text(fields.get("id")), name, size))

    def _add_category(self, index: int, line: int, fields: dict[str, Any]) -> None:
        number, name = _as_text(fields.get("id")), (_as_text(fields.get("name")) or "").strip()
        place = f"{messages.path(self.path)}:{line}: categories[{index}]"
        if number is None or not name:
            raise DataError(f"{place} lacks its `id` or its `name`.\nGive it both.")
        if self.categories.setdefault(number, name) != name:
            earlier = messages.quote(self.categories[number])
            raise DataError(f"{place} has the same id as {earlier}.\nGive each category an id of its own.")

    def _add_annotation(self, index: int, line: int, fields: dict[str, Any]) -> None:
        self._by_image[_as_text(fields.get("image_id"))].append(index)
        self._lines.append(line)
        slot = self._category_slots.setdefault(_as_text(fields.get("category_id")), len(self._category_slots))
        written = fields.get("bbox")
        box = [to_number(value) for value in written] if isinstance(written, list) else []
        numbers = [number for number in box if number is not None]
        crowd, area = _CROWD.get(_as_text(fields.get("iscrowd"))), to_number(fields.get("area"))
        if not len(box) == len(numbers) == 4:
            problem = "has an annotation whose `bbox` is not four numbers"
        elif crowd is None:
            problem = "has an annotation whose `iscrowd` is not 0 or 1"
        elif area is None and fields.get("area") is not None:
            problem = "has an annotation whose `area` is not a number"
        else:
            self._numbers.extend([*numbers, numbers[2] * numbers[3] if area is None else area, crowd, slot])
            return
        self._faults[index] = _fault(problem, f"annotations[{index}]", {key: fields.get(key) for key in _SHOWN})
        self._numbers.extend([0] * _NUMBERS)

    @property
    def has_boxes(self) -> bool:
        return len(self._numbers) // _NUMBERS > len(self._faults)

    @property
    def has_text_ids(self) -> bool:
        return not all(image.id is None or _WHOLE_NUMBER.fullmatch(image.id) for image in self.images)

    def names_under(self, folder: str) -> list[str]:
        """Gives the images' paths from a folder. Some tools name them by their own store, and export them flat."""
        names = [image.name for image in self.images]
        flat = [name.rpartition("/")[2] for name in names]
        if flat == names or len(set(flat)) < len(set(names)) or "\0" in names[0]:
            return names
        is_there = not storage.is_url(names[0]) and storage.is_file(os.path.join(folder, names[0]))
        return flat if not is_there and storage.is_file(os.path.join(folder, flat[0])) else names

    def _add_boxes(self, row: Annotated, indices: Sequence[int], category_ids: Sequence[str | None]) -> None:
        for index in indices:
            *box, area, crowd, slot = self._numbers[index * _NUMBERS : (index + 1) * _NUMBERS]
            category = category_ids[int(slot)]
            row.fault = self._faults.get(index)
            if not row.fault and category not in self.categories:
                problem = "has an annotation whose `category_id` is not in `categories`"
                row.fault = Reason(problem, detail=f"annotations[{index}]: {messages.shorten(str(category))}")
            if row.fault:
                row.line = self._lines[index]
                return
            values = {"boxes": box, "classes": self.categories[str(category)], "crowd": int(crowd), "area": area}
            for name, value in values.items():
                row.cells.setdefault(name, []).append(value)

    def rows(self, folder: str) -> Iterator[Annotated]:
        """Yields each image, and then a rejected row for each annotation that is of none of them."""
        counts, category_ids = Counter(image.id for image in self.images), list(self._category_slots)
        for index, (image, name) in enumerate(zip(self.images, self.names_under(folder), strict=True)):
            row = Annotated(self.path, image.line, name, image.size, {"image_id": image.id})
            if image.id is None or not image.name:
                row.fault = Reason("is an image that lacks its `id` or its `file_name`", detail=f"images[{index}]")
            elif counts[image.id] > 1:
                row.fault = Reason("is an image whose `id` another has too", detail=f"images[{index}]: {image.id}")
            else:
                self._add_boxes(row, self._by_image.get(image.id, ()), category_ids)
            yield row
        for image_id, indices in self._by_image.items():
            if image_id is None or image_id not in counts:
                for index in indices:
                    detail = f"annotations[{index}]: {messages.shorten(str(image_id))}"
                    fault = Reason("is an annotation whose `image_id` is not in `images`", detail=detail)
                    yield Annotated(self.path, self._lines[index], cells={"image_id": image_id}, fault=fault)


class CocoFormat(DetectionFormat[CocoSource]):
    extensions = (".json",)
    other_columns = ("image_id",)

    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[Known] | Scanned]:
        folder = self.image_folder  # A wrong folder is reported before a large file is read.
        coco = CocoFile(files[0].path, self.limits)
        rows, known = coco.rows(folder), Known(has_text_ids=coco.has_text_ids)
        row_bytes = files[0].size // max(len(coco.images), 1)
        while some := list(itertools.islice(rows, size.rows_of(row_bytes))):
            yield chunk_of(some, len(some) * row_bytes, known)
        yield coco.scanned
