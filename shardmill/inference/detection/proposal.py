"""Reads the annotations of a recognized set, and proposes its sources and features."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from shardmill import messages, storage
from shardmill.errors import DataError, ShardmillError
from shardmill.inference.detection import coco, voc, yolo
from shardmill.inference.detection.download import Download, Recognized, sample
from shardmill.inference.detection.edges import Fit, fit_of
from shardmill.inference.layout import Source, format_for
from shardmill.inference.proposal import Proposal
from shardmill.inference.table import TableProfile
from shardmill.sources.detection.base import Annotated
from shardmill.sources.detection.coco import CocoFile
from shardmill.sources.detection.paired import PairedFormat
from shardmill.sources.detection.yolo import MAY_BE_A_POSE
from shardmill.sources.files import read_start
from shardmill.sources.listing import list_files
from shardmill.storage.globbing import Walker

_RECOGNIZERS = {"COCO": coco.recognize, "VOC": voc.recognize, "YOLO": yolo.recognize}
_OTHER_TOOLS = {
    "LabelMe": (".json", rb'(?s)"shapes"\s*:\s*\[.*"(shape_type|imagePath)"'),
    "CVAT": (".xml", rb"(?s)<annotations>.*<(meta|image |track )"),
}
_PATH_KEYS = ("paths", "images", "names", "image_list")
_SPLITS = ["train", "validation", "test"]
_PER_BOX = {
    "crowd": Proposal("crowd", {"type": "int64", "shape": [None]}, "1 where a box is around a crowd."),
    "area": Proposal("area", {"type": "float32", "shape": [None]}, "In pixels of the source's image."),
    "difficult": Proposal("difficult", {"type": "int64", "shape": [None]}),
}


def _options_shown_by(rows: list[Annotated], source: Source) -> Source:
    """Finds the options that a source needs, from its rows as they are read without any."""
    if source["format"] == "voc" and any(-1 in box[:2] for row in rows for box in row.cells.get("boxes", ())):
        return {"first_pixel": 0}
    doubtful = [row for row in rows if row.fault and row.fault.text == MAY_BE_A_POSE]
    if doubtful and 4 * len(doubtful) > sum(bool(row.notice) for row in rows):
        raise DataError(f"{messages.path(doubtful[0].file)} {MAY_BE_A_POSE}. Add a data.yaml with `kpt_shape`.")
    return {"polygons": True} if doubtful else {}


def _without_repeats(names: list[str]) -> Iterator[str]:
    """Gives a name that comes again a spare class, so that the later ones keep their ids.

    >>> list(_without_repeats(["cat", "cat", "dog"]))
    ['cat', 'cat (1)', 'dog']
    """
    firsts = {name: number for number, name in reversed(list(enumerate(names)))}
    return (name if firsts[name] == number else f"{name} ({number})" for number, name in enumerate(names))


@dataclass
class DetectionSet:
    """The sources that can be read together, and what their annotations hold."""

    notes: list[str]
    listed_classes: list[str]
    sources: list[Source] = field(default_factory=list)
    table: TableProfile = field(default_factory=TableProfile)
    _classes: set[str] = field(default_factory=set)
    _images: set[str] = field(default_factory=set)
    _has_text_ids: bool = False
    _crossing: int = 0
    """The rows that have a box which crosses an edge of its image."""

    def _rows(self, source: Source) -> Iterator[Annotated]:
        format = format_for(source)
        if not isinstance(format, PairedFormat):
            file = CocoFile(source["paths"], format.limits)
            self._has_text_ids |= file.has_text_ids
            yield from file.rows(source["images"])
            return
        for pair in format.pairs(list_files(format, os.getcwd(), os.devnull).files).values():
            yield from format.rows_of(pair)

    def add(self, source: Source) -> None:
        """Takes in a source, unless it cannot be read, or would put an image in the dataset twice."""
        name = f"{messages.path(source.get('image_list') or source['paths'])} as {source.get('split', 'a source')}"
        try:
            rows = list(self._rows(source))
            if options := _options_shown_by(rows, source):
                source = source | options
                rows = list(self._rows(source))
        except ShardmillError as error:
            self.notes.append(f"Left out {name}: {str(error).splitlines()[0]}")
            return
        images = {os.path.join(source["images"], row.image) for row in rows if row.image}
        if repeated := images & self._images:
            self.notes.append(f"Left out {name}: an earlier source has {len(repeated):,} of its images.")
            return
        self._images |= images
        self.sources.append(source)
        self.table.rows += len(rows)
        spec = format_for(source).source
        for row in rows:
            self._classes.update(row.cells.get("classes", ()))
            fit = fit_of(row, spec)
            self._crossing += fit is Fit.CROSSES
            problem = "has a box that is empty, or outside its image" if fit is Fit.UNUSABLE else None
            if problem := row.fault.text if row.fault else problem:
                place = messages.path(row.file) + (f":{row.line}" if row.line else "")
                self.table.first_unreadable = self.table.first_unreadable or f"{place} {problem}"
                self.table.unreadable += 1

    def features(self) -> Iterator[Proposal]:
        yield Proposal("image", {"type": "image"}, "Add resize: {longer: 1024} to shrink them. The boxes follow.")
        if self._crossing:
            why = f"Boxes cross an edge in {messages.count(self._crossing, 'image')}. Without clip, those are rejected."
            yield Proposal("boxes", {"type": "boxes", "clip": True}, f"xyxy, in pixels. {why}")
        else:
            yield Proposal("boxes", {"type": "boxes"}, "xyxy, in pixels.")
        classes = list(dict.fromkeys([*_without_repeats(self.listed_classes), *sorted(self._classes)]))
        label: dict[str, Any] = {"type": "label", "shape": [None]}
        yield Proposal("classes", label | {"classes": classes} if classes else label)
        spec = format_for(self.sources[0]).source
        yield from (_PER_BOX[name] for name in spec.per_box_columns if name in _PER_BOX)
        if spec.format == "coco":
            yield Proposal("image_id", {"type": "string" if self._has_text_ids else "int64"})
        yield Proposal("path", {"type": "string"})


def _in_splits(found: Recognized) -> list[Source]:
    """Orders the sources by split. Where some name a split, the one that names none is for training."""
    named = {source["split"] for source in found.sources if "split" in source}
    if not named:
        return found.sources
    for source in found.sources:
        if "split" not in source and "train" in named:
            found.leave_out(source["paths"], "no split is named")
        else:
            source.setdefault("split", "train")
    return sorted((item for item in found.sources if "split" in item), key=lambda item: _SPLITS.index(item["split"]))


def _as_written(source: Source, is_relative: bool, has_splits: bool) -> Source:
    paths = {key: source[key] for key in _PATH_KEYS if is_relative and isinstance(source.get(key), str)}
    written = source | {key: storage.relative(path, os.getcwd()) for key, path in paths.items()}
    return {key: value for key, value in written.items() if key != "split" or has_splits}


def find_detection_set(paths: list[str], walker: Walker) -> DetectionSet | None:
    """Recognizes a detection set at some paths. A data.yaml stands for its folder."""
    tops = [os.path.dirname(path) or "." if path.endswith("data.yaml") else path for path in paths]
    download = Download(tops, walker)
    kinds = {kind: recognize(download) for kind, recognize in _RECOGNIZERS.items()}
    usable = [kind for kind, found in kinds.items() if found.sources]
    notes = [note for found in kinds.values() for note in found.notes]
    if usable:
        found = kinds[usable[0]]
        sources = _in_splits(found)
        notes = found.notes + [f"Left out the {kind} annotations, for the {usable[0]} ones." for kind in usable[1:]]
        chosen = DetectionSet(notes, found.classes)
        for source in sources:
            chosen.add(source)
        has_splits = len({source.get("split") for source in chosen.sources}) > 1
        for key in {"first_pixel", "polygons"}.intersection(key for source in chosen.sources for key in source):
            shown = next(source[key] for source in chosen.sources if key in source)  # One tool wrote every split.
            chosen.sources = [source | {key: shown} for source in chosen.sources]
        chosen.sources = [_as_written(source, not os.path.isabs(paths[0]), has_splits) for source in chosen.sources]
        if chosen.sources:
            return chosen
    for tool, (extension, signature) in _OTHER_TOOLS.items() if download.images else ():
        for path in sample(download.ending(extension)):
            if re.search(signature, read_start(path, 1 << 16) or b""):
                notes.append(f"{messages.path(path)} is in {tool}'s own format. Export it as COCO, VOC or YOLO.")
                break
    if notes:
        raise DataError("\n".join(["These look like annotations of images, but no source could be made.", *notes]))
    return None
