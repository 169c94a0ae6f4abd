"""Finds the files that a source's `paths` name."""

from __future__ import annotations

import datetime
import glob
import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from shardmill import messages, storage
from shardmill.errors import ConfigError, DataError
from shardmill.sources.base import File, Format
from shardmill.sources.commits import Commits
from shardmill.spec.sources import BaseSource
from shardmill.storage.globbing import Found, Listings, Walker, split_glob

_DESCRIPTIONS = ("/dataset_info.json", "/dataset_infos.json", "/dataset_dict.json", "/dataset-metadata.json")
"""What Hugging Face, TensorFlow Datasets and Kaggle write about the data beside it."""
_NOTES = re.compile(r"(?i)^(readme|licen[cs]e|copying|notice|(md5|sha\d+|check)sums?)\b|\.(md|pdf|html?|md5|sha\d+)$")


class Listing(NamedTuple):
    """The files of one source, and what was passed over."""

    files: list[File]
    skipped: list[str]
    """Hidden files and folders, writers' bookkeeping, and files of other kinds."""
    stale: list[str]
    """Files that their writer has not committed, or has replaced."""
    empty_days: set[str]
    """The patterns of a window that match no data."""

    def warnings(self, format: str) -> Iterator[str]:
        """Says what was passed over."""
        if self.skipped:
            yield f"Skipped {messages.paths(self.skipped)}: hidden, no data, or not in the {format} format."
        if self.stale:
            yield f"Skipped {messages.paths(self.stale)}: replaced or never committed, by Spark's log."


def _not_found(pattern: str, found: Found) -> ConfigError:
    root, name = found.root.path, found.rest[0]
    if storage.is_url(root) and storage.stat(root) is None:
        problem = f"is not there: there is no bucket {messages.path(root)}."
    elif glob.has_magic(name):
        problem = f"matches no file in {messages.path(root)}."
    else:
        problem = (
            f"is not there: {messages.path(root)} has no {name!r}. {messages.suggest(name, storage.names_in(root))}"
        )
    return ConfigError(f"The source {pattern!r} {problem}\nCorrect `paths`, which is relative to the config file.")


def _source_order(file: File) -> tuple[bytes, str]:
    """Orders files by their paths' UTF-8 bytes, composed, since some file systems store accents apart."""
    return os.fsencode(unicodedata.normalize("NFC", file.path)), file.path


def all_files(pattern: str, folder: str, walker: Walker) -> list[str]:
    """Lists the files that a pattern matches, whatever their format.

    Archives give way to their members if only notes lie beside them. Beside other files they are left out.
    """
    found = walker.find(pattern, folder)
    if not found.has_match:
        raise _not_found(pattern, found)
    paths = [entry.path for entry in found.named + found.in_folders]
    archives = set(filter(storage.is_named_as_archive, paths))
    if archives and all(path in archives or _NOTES.search(os.path.basename(path)) for path in paths):
        found = walker.with_members(found, set(filter(storage.is_archive, archives)))
        return sorted(entry.path for entry in found.named + found.in_folders)
    return sorted(set(paths) - archives)


def check_days(source: BaseSource, empty: Collection[str], date: datetime.date | None) -> list[datetime.date]:
    """Checks that no more days lack data than the source allows. Returns the days of the `empty` patterns."""
    patterns = list(source.patterns(date))
    missing = {day: pattern for day, pattern in patterns if day and pattern in empty}
    has_data = any(pattern not in empty for _, pattern in patterns)
    allowed = len(missing) if source.allow_missing_days is True else int(source.allow_missing_days)
    if len(missing) > allowed or not has_data:
        fix = "or set `allow_missing_days`" if has_data else "since every day is missing"
        raise DataError(
            f"There is no data for {messages.count(len(missing), 'day')}: {messages.listing(sorted(missing), 5)}. "
            f"No file with rows matches {missing[min(missing)]!r}.\n"
            f"Wait for the export, or choose another --date, {fix}."
        )
    return sorted(missing)


def _is_outright(found: Found) -> bool:
    """Checks whether a pattern is the path of one file, which is then data whatever else might be said of it."""
    return not found.rest and not found.root.is_folder


def _pick(format: Format[Any, Any], found: Found) -> list[str]:
    named, in_folders = (
        [entry.path for entry in entries if not entry.path.endswith(_DESCRIPTIONS)]
        for entries in (found.named, found.in_folders)
    )
    return format.pick(named, in_folders)


def _choose(format: Format[Any, Any], walker: Walker, found: Found) -> tuple[Found, list[str]]:
    """Picks a format's files. Archives are opened if they are picked, or nothing is, and so not beside the data."""
    paths = format.pick([found.root.path], []) if _is_outright(found) else _pick(format, found)
    candidates = paths or [entry.path for entry in found.named + found.in_folders]
    archives = {path for path in candidates if storage.is_archive(path) and not format.reads_whole(path)}
    if not archives:
        return found, paths
    found = walker.with_members(found, archives)
    return found, _pick(format, found)


def list_files(
    format: Format[Any, Any], folder: str, output: str, date: datetime.date | None = None, known: Listings | None = None
) -> Listing:
    """Lists the files of one source, each once, in source order. Folders that are `known` are not listed again."""
    if own := format.own_files():
        return Listing(own, [], [], set())
    walker, source = Walker(output, known), format.source
    files: dict[str, File] = {}
    empty: set[str] = set()
    commits, stale = Commits(walker.listings, source.format == "parquet"), set[str]()
    for day, pattern in source.patterns(date):
        root, rest = split_glob(pattern, folder)
        if not rest and storage.real(root.path) == walker.avoid:
            raise ConfigError(
                f"The source {pattern!r} is the output folder itself.\nGive `output` a folder of its own."
            )
        found, paths = _choose(format, walker, walker.below(root, rest))
        entries = {entry.path: entry for entry in found.named + found.in_folders}
        if not _is_outright(found):
            stale |= commits.stale(paths)
            paths = [path for path in paths if path not in stale]
        if day and not any(entries[path].size for path in paths):
            empty.add(pattern)
        elif not found.has_match:
            raise _not_found(pattern, found)
        elif not paths and stale & entries.keys():
            raise DataError(
                f"The source {pattern!r} holds only files that Spark's log does not have as current.\n"
                "Wait for its writer to commit, or correct `paths`."
            )
        elif not paths:
            raise DataError(f"The source {pattern!r} holds no {source.format} files. Add some, or correct `paths`.")
        walker.skipped.update(entries)
        top = root.path if found.root.is_folder else os.path.dirname(root.path)
        for path in paths:
            file = files.setdefault(path, File(path, top, entries[path].size, entries[path].stamp))
            if day and pattern not in file.days:
                files[path] = file._replace(days=(*file.days, pattern))
    files = {file.path: file for file in format.complete(list(files.values()), walker)}
    skipped = walker.skipped - files.keys()
    return Listing(sorted(files.values(), key=_source_order), sorted(skipped - stale), sorted(skipped & stale), empty)
