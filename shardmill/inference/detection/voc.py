"""Finds folders of VOC files, their images, and the lists that divide them into splits."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from shardmill import messages, storage
from shardmill.inference.detection.download import Download, Recognized, by_folder, nearness, sample, stem
from shardmill.sources.detection.paired import read_text
from shardmill.sources.files import read_start

_LISTS = {
    "train": ("train", "training", "trainval"),
    "validation": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}
"""The files of ImageSets/Main that may list each split, the best first."""
_CLASS_FILES = ("classes.txt", "labels.txt", "label_list.txt")


def _looks_like_voc(path: str) -> bool:
    head = (read_start(path, 4096) or b"").replace(b"\0", b"")
    return bool(re.search(rb"<annotation[\s>]", head) and re.search(rb"<(size|filename|bndbox)>", head))


def _image_folder(folder: str, files: list[str], download: Download) -> str | None:
    """Chooses the nearest folder that has images of the files' names. Masks have those names too."""
    stems, split, ranks = set(map(stem, files)), download.split_of(folder), {}
    for other, images in download.images.items():
        if found := len(stems & images):
            is_of_masks = re.search(r"(?i)segmentation|mask", os.path.basename(other))
            shared = nearness(other, folder)
            ranks[other] = not is_of_masks, shared, download.split_of(other) == split, found
    usual = os.path.join(os.path.dirname(folder), "JPEGImages")
    fallback = usual if storage.is_folder(usual) else folder if folder in download.images else None
    is_nested = any(os.path.dirname(file) != folder for file in files)
    return usual if is_nested else max(ranks, key=lambda other: ranks[other], default=fallback)


def _image_lists(top: str) -> dict[str, str]:
    folder, lists = os.path.join(top, "ImageSets", "Main"), {}
    present = {name.lower(): name for name in storage.names_in(folder)}
    for split, names in _LISTS.items():
        if name := next((present[f"{name}.txt"] for name in names if f"{name}.txt" in present), None):
            lists[split] = os.path.join(folder, name)
    return lists


def _by_annotation_folder(files: list[str]) -> dict[str, list[str]]:
    """Groups files by folder. Those at any depth in an `Annotations` that has lists and images beside it are one."""
    groups: dict[str, list[str]] = {}
    for folder, own in by_folder(files).items():
        top, found, _ = folder.rpartition("/Annotations/")
        is_nested = found and _image_lists(top) and storage.is_folder(f"{top}/JPEGImages")
        groups.setdefault(f"{top}/Annotations" if is_nested else folder, []).extend(own)
    return groups


def _unlisted(files: list[str], lists: Iterable[str]) -> list[str]:
    lines = {line.strip() for path in lists for line in read_text(path, "image_list").splitlines()}
    names = {*map(os.path.basename, lines), *map(stem, lines)}
    return [file for file in files if stem(file) not in names]


def recognize(download: Download) -> Recognized:
    found = Recognized()
    for folder, files in _by_annotation_folder(download.ending(".xml")).items():
        if not any(map(_looks_like_voc, sample(files))):
            continue
        images = _image_folder(folder, files, download)
        if images is None:
            found.leave_out(
                folder, "its images were not found. Add it with `format: voc`, and their folder as `images`"
            )
            continue
        source = {"format": "voc", "paths": folder, "images": images}
        lists = _image_lists(os.path.dirname(folder))
        for split, path in lists.items():
            found.add(source | {"image_list": path}, split)
        if not lists:
            found.add(source, download.split_of(folder))
        elif unlisted := _unlisted(files, lists.values()):
            found.notes.append(f"Left out {messages.paths(unlisted)}: in no split of ImageSets/Main.")
    if found.sources and (listed := [file for file in download.files if os.path.basename(file) in _CLASS_FILES]):
        found.classes = [line.strip() for line in read_text(listed[0], "paths").splitlines() if line.strip()]
    return found
