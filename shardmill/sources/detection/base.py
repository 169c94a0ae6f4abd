"""What the detection formats share: an image with its boxes, and the columns that are made of those."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import numpy as np
import pyarrow as pa

from shardmill import messages, storage
from shardmill.errors import ConfigError
from shardmill.media.boxes import to_corners
from shardmill.reasons import Reason
from shardmill.sources.base import Chunk, File, Format, Rows, Unreadable, Wanted
from shardmill.sources.detection.sizes import size_fault
from shardmill.sources.files import KnownFile, ReferredFiles
from shardmill.sources.folders.file_rows import portable
from shardmill.spec.sources import DetectionSource

DetectionT = TypeVar("DetectionT", bound=DetectionSource)

_PER_BOX_TYPES = {
    "boxes": pa.list_(pa.float64()),
    "classes": pa.string(),
    "crowd": pa.int64(),
    "area": pa.float64(),
    "difficult": pa.int64(),
}


class BadAnnotation(Exception):
    """An annotation that rejects its image's row."""

    def __init__(self, text: str, detail: str = "", line: int = 0, remedy: str = "") -> None:
        super().__init__(text)
        self.reason = Reason(text, remedy, messages.shorten(detail, 200))
        self.line = line


def to_number(value: object) -> float | None:
    """Reads a finite number, or its text. Anything else gives None."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def stated_size(width: object, height: object) -> list[int] | None:
    """Reads the size that an annotation gives its image. Tools that do not know it write 0."""
    size = [round(to_number(side) or 0) for side in (width, height)]
    return size if min(size) > 0 else None


@dataclass
class Annotated:
    """One row: an image and its boxes, or annotations that cannot be used."""

    file: str
    """The file that annotates it or, if none does, the image itself."""
    line: int = 0
    image: str = ""
    """The image's path, from the source's `images`."""
    size: list[int] | None = None
    """The width and height that the annotation states."""
    cells: dict[str, Any] = field(default_factory=dict)
    """Its other columns. One that is absent is an empty list."""
    fault: Reason | None = None
    notice: str = ""

    def describe(self) -> bytes:
        cells = json.dumps({"image": self.image, **self.cells}, ensure_ascii=False)
        return messages.shorten(cells, 500).encode(errors="replace")


@dataclass(frozen=True)
class Known:
    """What a scan found that holds for all rows of a chunk."""

    files: Mapping[str, KnownFile] = field(default_factory=dict)
    has_text_ids: bool = False


def chunk_of(rows: Sequence[Annotated], size: int, known: Known) -> Chunk[Known]:
    """Packs rows that were read from about `size` bytes of files."""
    return Chunk(len(rows), size, known, json.dumps([vars(row) for row in rows]).encode())


def _rows_in(chunk: Chunk[Known]) -> list[Annotated]:
    assert chunk.content is not None
    rows = [Annotated(**values) for values in json.loads(bytes(chunk.content))]
    return [dataclasses.replace(row, fault=Reason(*row.fault)) if row.fault else row for row in rows]


def _column(name: str, rows: Sequence[Annotated], known: Known) -> pa.Array:
    if name in ("image", "path"):
        encode = os.fsencode if name == "image" else portable
        return pa.array([encode(row.image) for row in rows], pa.binary())
    if name == "image_id":
        ids = pa.array([row.cells[name] for row in rows], pa.string())
        return ids if known.has_text_ids else ids.cast(pa.int64())
    return pa.array([row.cells.get(name, []) for row in rows], pa.list_(_PER_BOX_TYPES[name]))


class DetectionFormat(Format[DetectionT, Known]):
    """A format whose scan parses the annotations, and hands them out with `chunk_of`."""

    gives_text = True
    other_columns: ClassVar[tuple[str, ...]] = ()

    @functools.cached_property
    def image_folder(self) -> str:
        """Finds the source's `images`. Raises ConfigError if that is no folder."""
        folder = storage.join(self.folder, self.source.images).rstrip("/") or "/"
        if not (storage.is_folder(folder) or storage.is_archive(folder)):
            raise ConfigError(
                f"There is no folder {messages.path(folder)}.\n"
                "Correct `images`, which is the folder of the images, relative to the config file."
            )
        return folder if storage.is_url(folder) or os.pardir in folder else os.path.normpath(folder)

    def describe(self, files: Sequence[File]) -> str:
        return f"The {self.source.format} format"

    def columns(self, detail: Known) -> Sequence[str]:
        return ["image", "path", "boxes", *self.source.per_box_columns, *self.other_columns]

    def _fit_only_turned(self, boxes: list[list[float]], size: list[int]) -> bool:
        """Checks whether some box starts beyond the stated size, and all would fit if that were on its side."""
        if max(box[0] for box in boxes) < size[0] and max(box[1] for box in boxes) < size[1]:
            return False
        corners = to_corners(np.array(boxes), str(self.source.box_format))
        return bool((corners[:, 2:] <= np.add(size[::-1], 1)).all())

    def _check_sizes(self, rows: Sequence[Annotated], exif: str | None, files: ReferredFiles) -> None:
        """Rejects the rows whose boxes were drawn on an image of another size, and notes those images in `files`."""
        for row in rows:
            if row.fault or not row.size or not row.cells.get("boxes"):
                continue
            if row.image.startswith(("/", "~")) or storage.is_url(row.image) or os.pardir in row.image.split("/"):
                continue  # Only a feature may open it, since that keeps to `limits.files_under`.
            are_upright = self.source.stated_size == "stored" or self._fit_only_turned(row.cells["boxes"], row.size)
            row.fault = size_fault(os.path.join(self.image_folder, row.image), row.size, exif, are_upright, self.limits)
            if row.fault:
                files.find(os.fsencode(row.image), self.image_folder, lambda path: None)

    def parse(self, chunk: Chunk[Known], wanted: Wanted) -> Rows:
        rows, files = _rows_in(chunk), ReferredFiles(chunk.detail.files, self.limits)
        if "image" in wanted:
            self._check_sizes(rows, getattr(wanted["image"], "exif", None), files)
        readable = [row for row in rows if not row.fault]
        notices = [row.notice for row in readable if row.notice]
        return Rows(
            columns={name: _column(name, readable, chunk.detail) for name in wanted},
            positions=np.flatnonzero([row.fault is None for row in rows]),
            path=lambda index: rows[index].file,
            lines=np.array([row.line for row in rows], np.int64),
            text=lambda index: rows[index].describe(),
            folder=self.image_folder,
            unreadable=[Unreadable(index, row.fault) for index, row in enumerate(rows) if row.fault],
            notices=[(notice, notices.count(notice)) for notice in sorted(set(notices))],
            known_files=dict(chunk.detail.files),
            seen_files=files.seen,
        )
