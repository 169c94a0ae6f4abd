"""Lists the files of detected sources, and divides the sources by split."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pydantic

from shardmill import messages, storage
from shardmill.errors import ShardmillError
from shardmill.inference.splits import Layout, find_layout
from shardmill.sources import FORMATS
from shardmill.sources.base import File, Format
from shardmill.sources.listing import Listing, list_files
from shardmill.spec.sources import Source as SourceSpec
from shardmill.storage.globbing import Listings, is_hidden

Source = dict[str, Any]


class SourceFiles(NamedTuple):
    """A source as a config would have it, and the files that a build would read for it."""

    options: Source
    files: list[File]

    @property
    def paths(self) -> list[str]:
        """The files, spelt as the source's own `paths` are: relative to the current folder, or whole."""
        if self.files and self.files[0].view:  # A table cannot be divided by its files.
            return [self.options["paths"]]
        first = self.options["paths"] if isinstance(self.options["paths"], str) else self.options["paths"][0]
        return [file.path if os.path.isabs(first) else storage.relative(file.path, os.getcwd()) for file in self.files]


def format_for(source: Source) -> Format[Any, Any]:
    return FORMATS[source["format"]](pydantic.TypeAdapter(SourceSpec).validate_python(source), folder=os.getcwd())


def _list(source: Source, known: Listings | None = None) -> Listing:
    return list_files(format_for(source), os.getcwd(), os.devnull, known=known)


def with_files(source: Source, known: Listings) -> SourceFiles:
    """Lists a source's files, and warns of what it passes over in plain sight."""
    listing = _list(source, known)
    visible = [path for path in listing.skipped if not is_hidden(os.path.basename(path))]
    if source["format"] != "idx":  # Its labels would be among them.
        for warning in listing._replace(skipped=visible).warnings(source["format"]):
            warnings.warn(warning, stacklevel=1)
    return SourceFiles(source, listing.files)


def _narrowed(source: SourceFiles, paths: list[str], layout: Layout) -> SourceFiles:
    """Makes a source of some of another's files: by globs where those match no others, and else by name."""

    def with_paths(patterns: list[str]) -> SourceFiles:
        options = source.options | {"paths": patterns[0] if len(patterns) == 1 else patterns}
        return SourceFiles(options, _list(options).files)

    try:
        short = with_paths(layout.patterns(paths, source.paths))
    except ShardmillError:  # A name held one of a glob's own signs.
        return with_paths(paths)
    return short if short.paths == paths else with_paths(paths)


def _divide(source: SourceFiles, layout: Layout) -> Iterator[SourceFiles]:
    by_split: dict[str | None, list[str]] = {}
    for path in source.paths:
        by_split.setdefault(layout.splits.get(path), []).append(path)
    for split, paths in by_split.items():
        if split is None and len(by_split) == 1:
            yield source
        elif split:
            part = source if len(by_split) == 1 else _narrowed(source, paths, layout)
            yield part._replace(options=part.options | {"split": split})


def by_split(sources: Sequence[SourceFiles]) -> tuple[list[SourceFiles], list[str]]:
    """Makes a source for each split that the files' paths name. Also returns notes on what that leaves out."""
    files_are_rows = all(source.options["format"] in ("images", "files") for source in sources)
    every = [path for source in sources for path in source.paths]
    layout = find_layout(every, files_are_rows)
    parts = [part for source in sources for part in _divide(source, layout)]
    parts.sort(key=lambda part: ["train", "validation", "test"].index(part.options.get("split", "train")))
    left_out = sorted(set(every).difference(*(part.paths for part in parts)))
    return parts, [f"Left out {messages.paths(left_out, 3)}: no split is named."] if left_out else []
