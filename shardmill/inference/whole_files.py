"""Recognizes folders in which each file is a row: recordings, or texts in a folder for each class."""

from __future__ import annotations

import os
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from shardmill import messages, storage
from shardmill.errors import DataError
from shardmill.inference.layout import Source, SourceFiles, format_for
from shardmill.inference.proposal import Proposal
from shardmill.inference.splits import find_layout, split_named
from shardmill.media import sound_files
from shardmill.sources.base import Chunk, ChunkSize, Wanted
from shardmill.sources.files import read_start
from shardmill.spec.features import String

_RECORDINGS = {*sound_files.EXTENSIONS, ".m4a", ".aac", ".aif", ".aiff", ".au", ".sph"}
_RECORDINGS |= {".mid", ".midi", ".mp4", ".avi", ".mov", ".mkv", ".webm"}
_TEXTS = {"", ".txt", ".text", ".eml", ".md", ".html", ".htm"}
_NO_CLASS = re.compile(r"(?i)unsup(ervised)?|unlabell?ed|_.*_")
_PARTITION = re.compile(r".+=.*|fold[-_]?\d+|(19|20)\d\d([-_]?\d\d){0,3}")
_SHARD = re.compile(r"(?i)(part|shard|chunk)[-_]?\d|.*\d-of-\d")
_FILES_SAMPLED = 25
_MANY_FILES = 10
"""With so many in each folder, even files of short lines are taken to be rows."""
_FEW_LINES = 5
_LONGEST_TEXT = 100_000
_CHUNK = ChunkSize(16 << 20, 4096)


def _extension(path: str) -> str:
    """Gives a file's extension, unless it is a number or a hash, as mail's often are."""
    extension = os.path.splitext(path)[1]
    return extension if re.fullmatch(r"\.[A-Za-z][A-Za-z0-9]{0,6}", extension) else ""


def _kind(path: str) -> str:
    extension = _extension(path).lower()
    return "recording" if extension in _RECORDINGS else extension


def _candidates(files: Sequence[str]) -> list[str]:
    """Keeps the commonest kind of file in the innermost folders. Lists and notes lie beside those folders."""
    folders = {os.path.dirname(file) for file in files}
    outer = set(map(os.path.dirname, folders - {""}))
    inner = [file for file in files if os.path.dirname(file) not in outer] or list(files)
    counts = Counter((_kind(file), file.count("/")) for file in inner)
    best = max(counts, key=lambda key: (counts[key], key[0] == "recording", key[1]))
    chosen = [file for file in inner if (_kind(file), file.count("/")) == best]
    return [file for file in chosen if not _NO_CLASS.fullmatch(file.split("/")[-2:][0])] or chosen


def _has_classes(files: Sequence[str]) -> bool:
    """Checks that the files' folders differ, other than by split, fold, date or partition."""
    folders = [folder.split("/") for folder in {os.path.dirname(file) for file in files}]
    if any(_PARTITION.fullmatch(name) for names in zip(*folders, strict=True) if len(set(names)) > 1 for name in names):
        return False
    return len({name for folder in folders for name in [n for n in folder if not split_named(n)][-1:]}) > 1


def _sample(files: Sequence[str]) -> Sequence[str]:
    """Takes some files from all over, other than those that cannot be read."""
    return [file for file in files[:: len(files) // _FILES_SAMPLED + 1] if read_start(file, _LONGEST_TEXT) is not None]


def _lines(path: str) -> list[bytes]:
    return storage.read(path, 0, _LONGEST_TEXT).replace(b"\0", b"").strip().splitlines()


def _reads_as_one_text(path: str, most_lines: int) -> bool:
    """Checks that a file is a few lines, or has paragraphs."""
    lines = _lines(path)
    return len(lines) <= most_lines or not all(map(bytes.strip, lines))


def _are_texts(files: Sequence[str], is_prose: Callable[[str], bool]) -> bool:
    """Decides whether each file is one text, and not a table or a row on each line."""
    sample = _sample(files)
    if all(_SHARD.match(os.path.basename(file)) for file in sample):
        return False
    if statistics.median(storage.entry_of(file).size for file in sample) > _LONGEST_TEXT:
        return False
    per_folder = len(files) / len(set(map(os.path.dirname, files)))
    are_many, most_lines = per_folder >= _MANY_FILES, _FEW_LINES if per_folder > 1 else 1
    are_texts = (is_prose(file) and (are_many or _reads_as_one_text(file, most_lines)) for file in sample)
    return sum(are_texts) > len(sample) / 2


def _patterns(files: Sequence[str], among: Sequence[str]) -> list[str]:
    """Writes globs for files of one depth: with a `*` for the folders that differ, unless it would match others."""
    folders = sorted({os.path.dirname(file) for file in files})
    extensions = set(map(_extension, files))
    levels = [set(level) for level in zip(*(folder.split("/") for folder in folders), strict=True)]
    general = "/".join("*" if len(level) > 1 else min(level) for level in levels)
    matches = re.compile("".join("[^/]+/" if len(level) > 1 else re.escape(min(level)) + "/" for level in levels)).match
    endings = "" if "" in extensions else tuple(extensions)
    has_others = any(matches(file) and file.endswith(endings) for file in set(among).difference(files))
    globs = {
        os.path.join(os.path.dirname(file) if has_others else general, f"*{_extension(file) if endings else ''}")
        for file in files
    }
    return sorted(globs)


def file_sources(files: Sequence[str], is_prose: Callable[[str], bool]) -> tuple[list[Source], list[str]]:
    """Makes a `files` source for each split, with notes, or none if the files are not rows.

    `is_prose` says whether a file is text that is no table.
    """
    chosen = _candidates(files)
    kind, notes = _kind(chosen[0]), []
    has_classes = _has_classes(chosen)
    has_table = any(file.lower().endswith((".csv", ".tsv")) for file in files)
    if has_table and not (has_classes and len(chosen) >= _MANY_FILES):  # The table is the data, or has the labels.
        return [], []
    if kind != "recording":
        if not (kind in _TEXTS and has_classes and _are_texts(chosen, is_prose)):
            return [], []
        if any(len(_lines(file)) > 1 for file in _sample(chosen)):
            notes.append("Each file is taken as one row. If each line is one, use `format: text`.")

    splits = find_layout(chosen, are_images=True).splits
    by_split: dict[str | None, list[str]] = {}
    for file in splits or chosen:
        by_split.setdefault(splits.get(file), []).append(file)
    if left_out := sorted(set(files).difference(splits or chosen)):
        notes += _left_out_notes(left_out, set(map(os.path.dirname, splits or chosen)))
    sources = []
    for members in by_split.values():
        patterns = _patterns(members, files)
        sources.append({"format": "files", "paths": patterns[0] if len(patterns) == 1 else patterns})
    return sources, notes


def _left_out_notes(left_out: Sequence[str], used_folders: set[str]) -> Iterator[str]:
    """Names the whole folders that are left out, and then the other files."""
    above = {folder[: slash.start()] for folder in used_folders for slash in re.finditer("/|$", folder)} | {""}
    if folders := sorted(set(map(os.path.dirname, left_out)) - above):
        yield f"Left out the files in {messages.paths(folders, 3)}: they seem to have no class, or no split."
    if others := [file for file in left_out if os.path.dirname(file) in above]:
        yield f"Left out {messages.paths(others, 3)}: not like the files that are rows."


def propose_content(sources: Sequence[SourceFiles], most_rows: int | None) -> tuple[Proposal, list[str]]:
    """Proposes the feature that holds each file. Also returns any further lines that the config needs to build."""
    files = [file for source in sources for file in source.files]
    empty = sum(not file.size for file in files)
    optional = {"optional": True} if empty else {}
    comment = f"Empty in {empty:,} of {len(files):,} files." if empty else ""
    if _kind(files[0].path) == "recording":
        return Proposal("content", {"type": "bytes"} | optional, f"Each file as it is. {comment}".strip()), []

    unreadable, read = [], 0
    for source in sources:
        format = format_for(source.options)
        for group in format.group(source.files[:most_rows], _CHUNK):
            read += len(group)
            for chunk in format.scan(group, _CHUNK):
                if isinstance(chunk, Chunk):
                    rows = format.parse(chunk, Wanted(content=String(type="string")))
                    unreadable += [(rows.path(row), reason) for row, reason in rows.unreadable]
    proposal = Proposal("text", {"type": "string", "column": "content"} | optional, comment)
    if not unreadable:
        return proposal, []
    path, reason = unreadable[0]
    fact = f"{len(unreadable):,} of {read:,} files cannot be read. The first, {messages.path(path)}, {reason.text}."
    if len(unreadable) > read / 2:
        raise DataError(f"{fact}\nSay how they were saved, as with --encoding cp1252.")
    return proposal, [f"max_rejects: {len(unreadable)}  # {fact} To keep such files, set `encoding` on the sources."]
