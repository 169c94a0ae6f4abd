"""Finds COCO files, and the folder of each one's images."""

from __future__ import annotations

import os
import re

from shardmill import storage
from shardmill.errors import DataError
from shardmill.inference.detection.download import Download, Recognized, nearness, sample, stem
from shardmill.sources.detection.coco import CocoFile, NotCocoError
from shardmill.sources.textual.encodings import TextStream
from shardmill.spec.limits import Limits

_OTHER_TASKS = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info)_")
_ARRAY = re.compile(rb'"(images|annotations|categories|licenses)"\s*:\s*\[')
_OWN_KEY = re.compile(rb'"(file_name|category_id|supercategory)"\s*:')


def _looks_like_coco(path: str) -> bool:
    try:
        with TextStream(path, None) as stream:
            stream.start()
            head = stream.read(1 << 16)
    except (DataError, OSError):
        return False
    is_one_object = head.lstrip().startswith(b"{") and not re.search(rb"\}\s*\n\{", head)
    return bool(is_one_object and _ARRAY.search(head) and _OWN_KEY.search(head))


def _folders_near(path: str) -> set[str]:
    """Lists where the images of a file may be, even if only that file was given."""
    own = os.path.dirname(path)
    name = stem(path).rpartition("_")[2]
    ends = ("", "images", "data", name, f"images/{name}")
    return {os.path.join(start, end).rstrip("/") for start in (own, os.path.dirname(own)) for end in ends}


def _image_folder(coco: CocoFile, download: Download) -> str | None:
    """Chooses the folder that has most of the images. Splits may use the same names, so the file's own comes first."""
    names = sample([image.name for image in coco.images if image.name])
    holding = {folder for folder, stems in download.images.items() if not stems.isdisjoint(map(stem, names))}
    tops = {folder.removesuffix(f"/{os.path.dirname(name)}") for folder in holding for name in names}
    split, ranks = download.split_of(coco.path), {}
    for folder in sorted(filter(storage.is_folder, tops | _folders_near(coco.path))):
        if found := sum(storage.is_file(storage.join(folder, name)) for name in sample(coco.names_under(folder))):
            shared = nearness(folder, coco.path)
            is_named = os.path.basename(folder) in stem(coco.path)
            ranks[folder] = download.split_of(folder) in (split, None), found, shared, is_named
    return max(ranks, key=lambda folder: ranks[folder], default=None)


def recognize(download: Download) -> Recognized:
    found = Recognized()
    documents = download.ending(".json", ".json.gz")
    if not any(map(_looks_like_coco, sample(documents))):
        return found
    paths = list(filter(_looks_like_coco, documents))
    of_boxes = [path for path in paths if not _OTHER_TASKS.match(os.path.basename(path))] or paths
    classes: dict[str, str] = {}
    without_boxes = 0
    for path in paths:
        if path not in of_boxes:
            found.leave_out(path, "it is for another task than detection")
            without_boxes += 1
            continue
        try:
            coco = CocoFile(path, Limits())
        except DataError as error:
            found.notes.append(f"Left out a file: {str(error).splitlines()[0]}")
            without_boxes += isinstance(error, NotCocoError)
            continue
        if not coco.has_boxes:
            found.leave_out(path, "it has no boxes")
            without_boxes += 1
        elif (folder := _image_folder(coco, download)) is None:
            found.leave_out(path, "its images were not found. Add it with `format: coco`, and their folder as `images`")
        else:
            found.add({"format": "coco", "paths": path, "images": folder}, download.split_of(path))
            classes = coco.categories | classes
    if without_boxes == len(paths):  # Such as captions, which other formats can read.
        return Recognized()
    found.classes = [classes[number] for number in sorted(classes, key=lambda number: (len(number), number))]
    return found
