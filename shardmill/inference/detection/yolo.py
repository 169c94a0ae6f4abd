"""Finds folders of YOLO labels, their images and names, and the splits of a data.yaml."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from shardmill import messages, storage
from shardmill.errors import DataError
from shardmill.inference.detection.download import Download, Recognized, by_folder, sample, stem
from shardmill.inference.layout import Source
from shardmill.sources.detection.paired import is_image, read_text
from shardmill.sources.detection.yolo_names import is_yaml, read_data_yaml, read_names
from shardmill.sources.files import read_start

_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\s*\d+(?:\.0*)?(?:[ \t]+-?[01]?\.?\d+(?:[eE]-?\d+)?){4}")
_SPLITS = {"train": "train", "val": "validation", "valid": "validation", "validation": "validation", "test": "test"}


def _swapped(path: str, old: str, new: str) -> str:
    """Renames the last folder that is called `old`, which is how YOLO's tools go between images and labels."""
    start, match, end = f"{path}/".rpartition(f"/{old}/")
    return f"{start}/{new}/{end}".rstrip("/") if match else path


def starts_with_a_box(text: bytes) -> bool:
    return _LINE.match(text) is not None


def _looks_like_labels(path: str) -> bool:
    return starts_with_a_box(read_start(path, 256) or b"")


def _labelled_folders(download: Download) -> dict[str, str]:
    """Finds each folder of labels, and gives the folder of its images."""
    folders = {}
    for folder, files in by_folder(download.ending(".txt")).items():
        usual = _swapped(folder, "labels", "images")
        for images in (usual, folder, os.path.join(os.path.dirname(folder), "images")):
            stems = download.images.get(images, set())
            if not stems and images == usual != folder:  # `init` may have been given only the labels.
                stems = {stem(name) for name in storage.names_in(images) if is_image(name)}
            paired = [file for file in files if stem(file) in stems]
            if any(map(_looks_like_labels, sample(paired))):
                folders[folder] = images
                break
    return folders


def _is_data_yaml(path: str) -> bool:
    try:
        return is_yaml(path) and not {"names", "nc"}.isdisjoint(read_data_yaml(path))
    except DataError:
        if stem(path) in ("data", "dataset"):
            raise
        return False


def _names_files(download: Download) -> list[str]:
    """Lists the files that may name the classes, the likeliest first."""
    documents = sorted(filter(_is_data_yaml, download.files), key=lambda file: (stem(file) != "data", len(file)))
    return documents or [file for file in download.files if file.endswith(("/classes.txt", ".names"))]


def _locate(written: str, top: str) -> str | None:
    """Finds a path by its longest end that is under `top`, since its start is often that of another machine."""
    parts = [part for part in written.strip().replace("\\", "/").split("/") if part not in ("", ".", "..")]
    ends = (os.path.join(top, *parts[start:]) for start in range(len(parts)))
    return next((path for path in ends if storage.stat(path)), None)


def _source_of(path: str, top: str) -> Source | None:
    """Makes a source of a split in a data.yaml, which is a folder of images or a file that lists them."""
    listed = {}
    if not storage.is_folder(path):
        listed = {"image_list": path}
        first = _locate(read_text(path, "image_list").strip().partition("\n")[0], top)
        if first is None:
            return None
        start, match, _ = first[len(top) :].rpartition("/images/")
        path = f"{top}{start}/images" if match else os.path.dirname(first)
    elif storage.is_folder(os.path.join(path, "images")):
        path = os.path.join(path, "images")
    labels = _swapped(path, "images", "labels")
    return {"format": "yolo", "paths": labels if storage.is_folder(labels) else path, "images": path} | listed


def _declared(path: str, found: Recognized) -> Iterator[tuple[Source, str]]:
    """Yields the sources that a data.yaml declares, each with its split."""
    data, top = read_data_yaml(path), os.path.dirname(path)
    if isinstance(data.get("path"), str) and not storage.is_folder(os.path.join(top, "images")):
        top = _locate(data["path"], top) or top
    for key, split in _SPLITS.items():
        entries = data.get(key, [])
        for entry in entries if isinstance(entries, list) else [entries]:
            if isinstance(entry, str) and entry not in ("", "null", "~"):
                located = _locate(entry, top)
                if source := located and _source_of(located, top):
                    yield source, split
                else:
                    found.leave_out(path, f"only its `{key}`, since {messages.quote(entry)} was not found")


def _listed(download: Download) -> list[tuple[Source, str]]:
    """Makes a source of each of Darknet's lists, such as valid.txt, if any of them holds images out."""
    lists = [path for path in download.ending(".txt") if stem(path).lower() in _SPLITS]
    lists = [path for path in lists if is_image(os.fsdecode(read_start(path, 1024) or b"").partition("\n")[0].strip())]
    found = [(_source_of(path, os.path.dirname(path)), _SPLITS[stem(path).lower()]) for path in lists]
    return [(source, split) for source, split in found if source] if {split for _, split in found} - {"train"} else []


def _numbers_as_names(folders: dict[str, str], download: Download) -> list[str]:
    labels = (file for file in download.ending(".txt") if os.path.dirname(file) in folders)
    texts = (read_start(file, storage.entry_of(file).size) or b"" for file in filter(storage.is_file, labels))
    ids = (int(number) for text in texts for number in re.findall(rb"(?m)^\s*(\d{1,4})[ \t.]", text))
    return [str(number) for number in range(max(ids, default=0) + 1)]


def recognize(download: Download) -> Recognized:
    found, folders = Recognized(), _labelled_folders(download)
    if not folders:
        return found
    files = _names_files(download)
    names: str | list[str]
    if files:
        names, found.classes = files[0], list(read_names(files[0]).by_id.values())
        if others := [file for file in files[1:] if storage.read(file) != storage.read(files[0])]:
            found.notes.append(f"The classes are those of {messages.path(names)}, and not {messages.paths(others)}.")
    else:
        names = found.classes = _numbers_as_names(folders, download)
        found.notes.append("No data.yaml or classes.txt names the classes. Write them in `names` and `classes`.")
    for source, split in _declared(files[0], found) if files and is_yaml(files[0]) else _listed(download):
        found.add(source | {"names": names}, split)
    declared = [f"{source['paths']}/" for source in found.sources]
    for folder, images in folders.items():
        if not declared:
            found.add({"format": "yolo", "paths": folder, "images": images, "names": names}, download.split_of(folder))
        elif not f"{folder}/".startswith(tuple(declared)):
            found.leave_out(folder, "no split has it")
    return found
