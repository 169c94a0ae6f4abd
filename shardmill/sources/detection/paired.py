"""The base of formats that annotate each image in a file of its own, which has the image's name."""

from __future__ import annotations

import abc
import functools
import os
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from shardmill import messages, storage
from shardmill.errors import ConfigError, DataError
from shardmill.reasons import Reason
from shardmill.sources.base import Chunk, ChunkSize, File, Scanned
from shardmill.sources.detection.base import Annotated, BadAnnotation, DetectionFormat, Known, chunk_of
from shardmill.sources.files import fault_of_file
from shardmill.sources.folders.file_rows import scan_file, summarize
from shardmill.sources.folders.images import ImagesFormat
from shardmill.sources.textual.encodings import TextStream
from shardmill.spec.sources import VocSource, YoloSource
from shardmill.storage.globbing import Walker

PairedT = TypeVar("PairedT", VocSource, YoloSource)

NO_IMAGE = Reason("has no image of the same name", "Add the image, remove this file, or correct `images`.")


@dataclass
class Pair:
    """The files that have one name. There is mostly one of each kind."""

    annotations: list[File] = field(default_factory=list)
    images: list[File] = field(default_factory=list)

    @property
    def files(self) -> list[File]:
        return self.annotations + self.images


def is_image(path: str) -> bool:
    return path.lower().endswith(ImagesFormat.extensions)


def name_of(file: File) -> str:
    """Gives what an image and its annotations have in common: their path in their folder, without its extension."""
    return unicodedata.normalize("NFC", os.path.splitext(file.relative_path)[0])


def read_text(path: str, key: str) -> str:
    """Reads the file that a key of the source names."""
    if not storage.is_file(path):
        raise ConfigError(
            f"There is no file {messages.path(path)}.\nCorrect `{key}`, which is relative to the config file."
        )
    with TextStream(path, None) as stream:
        stream.start()
        return b"".join(iter(lambda: stream.read(1 << 20), b"")).decode(errors="replace")


def _listed_name(line: str, names: Collection[str]) -> str | None:
    """Finds the name that a line of a list means. It may be a path on another machine, so its end decides."""
    parts = unicodedata.normalize("NFC", line).replace("\\", "/").split("/")
    ends = ("/".join(parts[start:]) for start in range(len(parts)))
    return next((name for end in ends for name in (end, os.path.splitext(end)[0]) if name in names), None)


def files_in(folder: str, walker: Walker) -> list[File]:
    entries = walker.below(storage.Entry(folder, is_folder=True), []).in_folders
    return [File(entry.path, folder, entry.size, entry.stamp) for entry in entries]


class PairedFormat(DetectionFormat[PairedT]):
    """Lists the images among the source's files, so that a nightly build sees one come or go.

    A subclass defines `choose` and `rows_of`.
    """

    @abc.abstractmethod
    def choose(self, pairs: dict[str, Pair], walker: Walker) -> dict[str, Pair]:
        """Leaves out the images that are no rows."""

    @abc.abstractmethod
    def rows_of(self, pair: Pair) -> Iterator[Annotated]:
        """Makes the rows of some files that have one name."""

    def shared_files(self) -> list[File]:
        """Lists the other files that all rows depend on."""
        return []

    def pick(self, named: list[str], in_folders: list[str]) -> list[str]:
        return [path for path in named + in_folders if path.lower().endswith(self.extensions)]

    def pairs(self, files: Iterable[File]) -> dict[str, Pair]:
        """Pairs files by name, in source order."""
        pairs: dict[str, Pair] = {}
        for file in files:
            if file.path not in self._shared_paths:
                pair = pairs.setdefault(name_of(file), Pair())
                (pair.images if is_image(file.path) else pair.annotations).append(file)
        return {name: pairs[name] for name in sorted(pairs, key=os.fsencode)}

    @functools.cached_property
    def _shared_paths(self) -> set[str]:
        return {file.path for file in self.shared_files()}

    def _listed(self, pairs: dict[str, Pair], image_list: str) -> dict[str, Pair]:
        path, listed = storage.join(self.folder, image_list), {}
        for number, line in enumerate(read_text(path, "image_list").splitlines(), 1):
            if not line.strip():
                continue
            name = _listed_name(line.strip(), pairs)
            if name is None:
                raise DataError(
                    f"{messages.path(path)}:{number} lists {messages.quote(line.strip())}, and the source has no "
                    "file for it.\nRemove the line, or correct `paths` or `images`."
                )
            listed[name] = pairs[name]
        if not listed:
            raise DataError(f"{messages.path(path)} lists no images.\nAdd some, or correct `image_list`.")
        return listed

    def complete(self, files: list[File], walker: Walker) -> list[File]:
        images = sorted(file for file in files_in(self.image_folder, walker) if is_image(file.path))
        walker.skipped.difference_update(file.path for file in files + images)
        pairs = self.choose(self.pairs(files + images), walker)
        if self.source.image_list:
            walker.skipped.difference_update(file.path for file in images)
            pairs = self._listed(pairs, self.source.image_list)
        return self.shared_files() + [file for pair in pairs.values() for file in pair.files]

    def identify(self, path: str) -> str:
        """Follows links to folders alone, as `images` does. Any number of sources may have the same shared file."""
        if path in self._shared_paths:
            return f"{path} for {self.source!r}"
        return self.in_real_folder(path)

    def group(self, files: Sequence[File], size: ChunkSize) -> Iterator[Sequence[File]]:
        group = [file for file in files if file.path in self._shared_paths]
        rows = held = 0
        for pair in self.pairs(files).values():
            if held >= size.bytes or rows >= size.rows:
                yield group
                group, rows, held = [], 0, 0
            group += pair.files
            rows += 1
            held += sum(file.size for file in pair.files)
        yield group

    def read_annotations(self, file: File) -> bytes:
        """Raises BadAnnotation for a file that cannot be read."""
        if file.size > self.limits.row_bytes:
            raise BadAnnotation(f"is too large: {self.limits.exceeded('row_bytes')}")
        try:
            return storage.read(file.path)
        except OSError as error:
            if fault := fault_of_file(file.path, error):
                raise BadAnnotation(fault.text, remedy=fault.remedy) from None
            raise

    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[Known] | Scanned]:
        found = {file: scan_file(file, self.limits) for file in files}
        if rows := [row for pair in self.pairs(files).values() for row in self.rows_of(pair)]:
            images = {file.path: known for file, known in found.items() if is_image(file.path)}
            yield chunk_of(rows, sum(file.size for file in files), Known(images))
        yield summarize(self.image_folder, found)
