"""Recognizes WebDataset's tars, and finds where in any other archive the data starts."""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import re

from shardmill import storage
from shardmill.errors import DataError
from shardmill.inference.detection.yolo import starts_with_a_box
from shardmill.inference.layout import Source
from shardmill.sources.files import SourceStream
from shardmill.sources.records.webdataset import Sample, TarStream, WebdatasetFormat, samples_of
from shardmill.spec.limits import Limits
from shardmill.spec.sources import WebdatasetSource
from shardmill.storage.globbing import Walker

_WEBDATASET = WebdatasetFormat(WebdatasetSource(format="webdataset", paths=(".",)))
_MOST_MEMBERS, _FEWEST_WHOLE = 100, 0.8
_OF_OTHER_FORMATS = re.compile(r"\b(xml|csv|tsv|jsonl|parquet|tfrecords?)\b")
"""Extensions that make neighbours a VOC set, or tables with notes beside them."""


def _first_samples(path: str) -> list[Sample]:
    """Reads the start of a tar. There are no samples in anything else."""
    members = []
    with contextlib.suppress(DataError), SourceStream(path) as stream:
        for member in itertools.islice(TarStream(stream, Limits()).members(), _MOST_MEMBERS):
            members.append(member)  # Those before a fault still count.
    return list(samples_of(members))


def _holds_samples(path: str) -> bool:
    """Checks whether nearly every member of a tar shares its stem with a neighbour."""
    samples = _first_samples(path)
    whole = [sample for sample in samples if len(sample.members) > 1]
    extensions = " ".join(extension for sample in whole for extension in sample.members)
    return bool(whole) and len(whole) >= _FEWEST_WHOLE * (len(samples) - 1) and not _OF_OTHER_FORMATS.search(extensions)


def _first_tar(path: str, walker: Walker) -> str | None:
    """Finds the first of the tars at a path. They may be in a zip."""
    found = walker.find(path, os.getcwd())
    if not found.rest and found.root.path.lower().endswith(".zip") and storage.is_archive(found.root.path):
        found = walker.with_members(found, [found.root.path])
    paths = (entry.path for entry in found.named + found.in_folders)
    return min(filter(_WEBDATASET.has_extension, paths), default=None)


def webdataset_source(path: str, walker: Walker) -> Source | None:
    """Makes a source of a path whose tars are WebDataset's."""
    tar = _first_tar(path, walker)
    return {"format": "webdataset", "paths": path} if tar and _holds_samples(tar) else None


def _has_yolo_labels(path: str) -> bool:
    with contextlib.suppress(DataError), SourceStream(path) as stream:
        tar = TarStream(stream, Limits())
        for member in itertools.islice(tar.members(), _MOST_MEMBERS):
            tar.take(member.offset)
            if member.name.lower().endswith(".txt") and starts_with_a_box(tar.take(member.offset + member.size)):
                return True
    return False


def is_only_webdataset(path: str, walker: Walker) -> bool:
    """Checks that a path has WebDataset's tars, and not YOLO labels beside their images, which look like samples."""
    tar = _first_tar(path, walker)
    return tar is not None and _holds_samples(tar) and not _has_yolo_labels(tar)


def _is_npz(names: list[str]) -> bool:
    """Checks whether a zip's arrays are columns, as `numpy.savez` names them, and not numbered parts."""
    kinds = {re.sub(r"\d+", "", name) for name in names}
    return all(name.endswith(".npy") for name in names) and (len(kinds) == len(names) or kinds == {"arr_.npy"})


def into_archive(path: str) -> str:
    """Spells an archive's path as that of the folder which it unpacks to. Any other path stays as it is."""
    whole = storage.absolute(path)
    if not storage.is_archive(whole):
        return path
    children = list(Walker().children(whole, "*"))
    names = [os.path.basename(child.path) for child in children]
    if len(children) == 1 and children[0].is_folder and not glob.has_magic(names[0]):
        return f"{path.rstrip('/')}/{names[0]}"
    found = Walker().below(storage.Entry(whole, is_folder=True), [])
    has_arrays = any(entry.path.endswith(".npy") for entry in found.in_folders)
    return f"{path.rstrip('/')}/**" if has_arrays and not _is_npz(names) else path
