"""Finds which folder of an image, or of any file that is a row, names its class."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from shardmill.inference.layout import SourceFiles
from shardmill.inference.splits import split_named

_COLUMNS = {"label": -2, "grandparent": -3}
"""The part of a path that each column of the images and files formats holds."""


def classes_in(source: SourceFiles, column: str) -> set[str]:
    """Collects the names that a column would give as classes. The folder of the source's own split is none."""
    names = set(folder_names(source, column))
    return {name for name in names if "split" not in source.options or split_named(name) != source.options["split"]}


def folder_names(source: SourceFiles, column: str) -> Iterator[str]:
    in_folders = [file for file in source.files if file.path.rpartition("/")[0] != file.root]
    for file in in_folders or source.files:  # A stray picture beside the folders decides nothing.
        parts = file.path.split("/")
        if len(parts) > -_COLUMNS[column]:
            yield parts[_COLUMNS[column]]


def class_column(sources: Sequence[SourceFiles]) -> str | None:
    """Chooses the column that tells the files apart. It is None if they all lie in the folders that were named."""
    found = {column: {name.lower() for s in sources for name in classes_in(s, column)} for column in _COLUMNS}
    for column, classes in found.items():
        if len(classes) > 1:
            return column
    has_folders = any(file.path.rpartition("/")[0] != file.root for source in sources for file in source.files)
    return "label" if has_folders and found["label"] else None
