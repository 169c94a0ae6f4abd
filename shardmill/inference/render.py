"""Infers a config from data, and writes it as commented YAML."""

from __future__ import annotations

import math
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import yaml

from shardmill import messages
from shardmill.errors import ConfigError, DataError
from shardmill.inference.archives import into_archive, is_only_webdataset, webdataset_source
from shardmill.inference.chats import propose_chats
from shardmill.inference.classes import class_column, classes_in, folder_names
from shardmill.inference.detect import detect_sources, files_at, lake_source, require_one_encoding
from shardmill.inference.detection.proposal import find_detection_set
from shardmill.inference.layout import Source, SourceFiles, by_split, with_files
from shardmill.inference.proposal import Proposal, propose_all
from shardmill.inference.settling import Profiler, settle
from shardmill.inference.speech import (
    Corpus,
    find_corpus,
    propose_audio,
    recordings_among,
    speaker_among,
    with_command_lists,
)
from shardmill.inference.table import TableProfile, profile_sources
from shardmill.inference.whole_files import propose_content
from shardmill.sources.textual.encodings import NotUtf8Error
from shardmill.spec.sources import check_encoding
from shardmill.storage.globbing import Walker

_IMAGE = Proposal("image", {"type": "image"}, "Add resize: [224, 224] to store them at one size.")
_OR_A_CSV = "If a CSV has the labels, run init on that instead"
_LABELS = {
    "label": Proposal("label", {"type": "label"}, f"Each file's folder. {_OR_A_CSV}."),
    "grandparent": Proposal("label", {"type": "label", "column": "grandparent"}, "The folder above each file's own."),
}
_PLAIN_WORD = re.compile(r"[A-Za-z_][\w./-]*", re.ASCII)
_KEY_NAME = re.compile(r"(?i)id$|key|^id|index|number")


class _Dumper(yaml.SafeDumper):
    """Double-quotes every string but a plain word, since PyYAML's other styles may span lines."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = None if _PLAIN_WORD.fullmatch(data) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def _yaml(value: Any) -> str:
    """Writes a value as one line of YAML, which is safe to print on a terminal."""

    def dump(allow_unicode: bool) -> str:
        text = yaml.dump(
            value, Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=math.inf, allow_unicode=allow_unicode
        )
        return text.partition("\n")[0]  # A plain word is followed by the marker that ends a document.

    line = dump(allow_unicode=True)
    return line if line.isprintable() else dump(allow_unicode=False)


def _feature_line(proposal: Proposal, width: int) -> str:
    if proposal.options is None:
        return f"  # {_yaml(proposal.name)} is left out: {messages.printable(proposal.comment)}."
    line = f"  {_yaml(proposal.name) + ':':{width}} {_yaml(proposal.options)}"
    return f"{line}  # {messages.printable(proposal.comment)}" if proposal.comment else line


def _assumptions(sources: list[Source], table: TableProfile) -> Iterator[str]:
    """Yields what was assumed about how the sources are saved, for the user to check."""
    delimited = [source for source in sources if source["format"] == "csv"]
    is_all_text = all(column.best in ("string", "bytes") for column in table.columns.values())
    if table.detected:
        yield f"Detected {', '.join(table.detected)}."
    if any("columns" in source for source in delimited):
        yield "The first row looks like data. If it is a header, remove `columns`."
    if is_all_text and any("columns" not in source for source in delimited):
        yield "The first row is taken as a header. If it is data, add `columns`."
    if any(source["format"] == "text" and "pattern" not in source for source in sources):
        yield "Each line is taken as a row. For a row for each file, use `format: files` and `column: content`."
    if table.has_doubtful_points:
        yield 'In numbers such as 1.250, the point may group thousands. If so, set decimal: ",".'


def _likely_key(proposals: list[Proposal], table: TableProfile) -> str | None:
    """Finds the first column that looks unique, and is named like an id."""
    for name, options, _ in proposals:
        is_plain = options in ({"type": "int64"}, {"type": "string"})
        if is_plain and name in table.columns and table.columns[name].may_be_key and _KEY_NAME.search(name):
            return name
    return None


def _suggestions(sources: list[Source], proposals: list[Proposal], table: TableProfile) -> Iterator[str]:
    """Yields keys that the user may want to uncomment."""
    key = _likely_key(proposals, table)
    if key and table.rows > 1:
        yield f"key: {_yaml(key)}  # It looks unique. A key keeps each row in its split as features change."
    if not any("split" in source for source in sources):
        yield "splits: {train: 0.9, validation: 0.1}"


def _allowance(table: TableProfile) -> list[str]:
    """Makes the line that lets the config build, if some rows cannot be read."""
    if not table.unreadable:
        return []
    place = messages.printable(table.first_unreadable)
    fact = f"{messages.count(table.unreadable, 'row')} cannot be read. The first: {place}."
    warnings.warn(f"{fact} `max_rejects` allows for that.", stacklevel=1)
    return [f"max_rejects: {table.unreadable}  # {fact}"]


def _dataset_name(path: str) -> str:
    """Names a dataset after its file, its folder, or the part of its glob before the first wildcard."""
    fixed_part = re.split(r"[*?]", path)[0]
    stem = os.path.basename(os.path.abspath(fixed_part)).partition(".")[0]
    return re.sub(r"\W+", "_", stem).strip("_") or "dataset"


def _render(
    name: str,
    basis: str,
    sources: list[Source],
    proposals: list[Proposal],
    table: TableProfile,
    notes: list[str],
    more: Sequence[str] = (),
) -> str:
    """Lays the config out a line at a time, since PyYAML writes no comments."""
    for note in notes:  # The config is usually sent to a file, unread.
        warnings.warn(note, stacklevel=1)
    width = min(max(len(_yaml(proposal.name)) for proposal in proposals) + 1, 32)
    lines = [
        f"# Inferred from {basis}. Paths are relative to this file, so save it in the current folder.",
        f"name: {_yaml(name)}",
        "sources:",
        *(f"  - {_yaml(source)}" for source in sources),
        *(f"  # {note}" for note in [*notes, *_assumptions(sources, table)]),
        "features:",
        *(_feature_line(proposal, width) for proposal in proposals),
        *more,
        *_allowance(table),
        *(f"# {line}" for line in _suggestions(sources, proposals, table)),
        f"output: {_yaml(f'out/{name}')}",
    ]
    return "\n".join(lines) + "\n"


def _key_lines(keys: Mapping[str, Any]) -> list[str]:
    return [f"{key}: {_yaml(value)}" for key, value in keys.items()]


def _render_corpus(name: str, corpus: Corpus, files: list[str], profile: Profiler, notes: list[str]) -> str:
    audio = propose_audio(recordings_among(files), corpus.audio) or Proposal("audio", {"type": "audio"} | corpus.audio)
    sources, table = settle(corpus.sources, profile)
    others = corpus.features or [
        item for item in propose_all(table.columns) if item.name not in (corpus.audio.get("column"), "audio")
    ]
    return _render(
        name,
        messages.count(table.rows, "row"),
        sources,
        [audio, *others],
        table,
        notes,
        _key_lines(speaker_among(others)),
    )


def _render_folders(
    name: str, found: list[SourceFiles], files: list[str], notes: list[str], most_rows: int | None
) -> str:
    """Proposes a config where each file is a row. Where a split has no class folders, its files have no label."""
    kind, column = found[0].options["format"], class_column(found)
    content, more = (_IMAGE, []) if kind == "images" else propose_content(found, most_rows)
    label = _LABELS[column] if column else Proposal("label", None, f"the {kind} are in no class folders. {_OR_A_CSV}")
    if column and (unlabelled := [source for source in found if not classes_in(source, column)]):
        folders = sorted({folder for source in unlabelled for folder in folder_names(source, column)})
        options = (label.options or {}) | {"optional": True, "missing": folders}
        label = Proposal("label", options, f"The {kind} of {messages.listing(folders)} are in no class folders.")
    sources, others = [source.options for source in found], list[Proposal]()
    paths = [path for source in found for path in source.paths]
    if recordings_among(paths) == paths and (
        audio := propose_audio(paths, {"optional": True} if "optional" in (content.options or {}) else {})
    ):
        content, sources = audio, [source | {"format": "audio"} for source in sources]
        others, keys = with_command_lists(files)
        more = _key_lines(keys | speaker_among(others))
        notes = [note for note in notes if not (keys and "_list.txt" in note)]
    return _render(name, "the folders' names", sources, [content, label, *others], TableProfile(), notes, more)


def infer_config(
    paths: list[str],
    most_rows: int | None = None,
    encoding: str | None = None,
    on_progress: Callable[[int], None] = lambda rows: None,
) -> str:
    """Reads the data at some paths, and proposes a config for it. Returns the YAML."""
    try:
        encoding = encoding and check_encoding(encoding)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    try:
        return _infer_config(paths, most_rows, encoding, [], on_progress)
    except NotUtf8Error as error:
        if encoding or not error.suggestion.is_clear:
            raise
        require_one_encoding(paths, error)
        note = f"`encoding` is a guess, which reads one line as {error.example!r}. If that is wrong, pass --encoding."
        return _infer_config(paths, most_rows, error.suggestion.encoding, [note], on_progress)


def _infer_config(
    paths: list[str], most_rows: int | None, encoding: str | None, notes: list[str], on_progress: Callable[[int], None]
) -> str:
    walker = Walker()  # Shared, so that the files are listed once.
    # Looking for annotations would decompress every tar of a WebDataset into scratch space.
    if not all(lake_source(path) or is_only_webdataset(path, walker) for path in paths) and (
        boxes := find_detection_set(paths, walker)
    ):
        basis = f"the annotations of {messages.count(boxes.table.rows, 'image')}"
        return _render(_dataset_name(paths[0]), basis, boxes.sources, list(boxes.features()), boxes.table, boxes.notes)

    def profile(sources: list[Source]) -> TableProfile:
        return profile_sources(sources, most_rows, on_progress)

    is_whole = all(lake_source(path) or webdataset_source(path, walker) for path in paths)
    files = [] if is_whole else [file for path in paths for file in files_at(into_archive(path), walker)]
    if corpus := find_corpus(files):
        return _render_corpus(_dataset_name(paths[0]), corpus, files, profile, notes)
    detected, noted = detect_sources(paths, encoding, walker)
    found, left_out = by_split([with_files(source, walker.listings) for source in detected])
    notes = [*notes, *noted, *left_out]
    sources = [source.options for source in found]
    name = _dataset_name(paths[0])
    if {source["format"] for source in sources} in ({"images"}, {"files"}):
        return _render_folders(name, found, files, notes, most_rows)

    if chats := propose_chats(sources[0]):
        return _render(name, "the first rows", sources, chats, TableProfile(), notes)
    sources, table = settle(sources, profile)
    proposals = propose_all(table.columns)
    proposals += [Proposal(column, None, why) for column, why in table.left_out.items()]
    if not any(proposal.options for proposal in proposals):
        reasons = [_feature_line(proposal, 0) for proposal in proposals[:5]]
        raise DataError("\n".join(["No column can be a feature.", *reasons]))
    basis = f"{'the first' if most_rows else 'all'} {messages.count(table.rows, 'row')}"
    return _render(name, basis, sources, proposals, table, notes)
