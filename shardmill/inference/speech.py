"""Recognizes the layouts in which recordings are published."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from shardmill import storage
from shardmill.inference.layout import Source
from shardmill.inference.proposal import Proposal
from shardmill.inference.splits import split_named
from shardmill.media import sound_files

_FILES_SAMPLED = 25
_SPEAKERS = ("speaker", "speaker_id", "client_id", "spk_id")
_FILE_COLUMNS = ("file_name", "audio_filepath")
_COMMON_VOICE = {"train.tsv": "train", "dev.tsv": "validation", "test.tsv": "test"}
_COMMAND_LISTS = {"validation": "validation_list.txt", "test": "testing_list.txt"}


class Corpus(NamedTuple):
    sources: list[Source]
    audio: dict[str, Any]
    """The options that say where each recording is."""
    features: list[Proposal] | None = None
    """The others. With None, they are those of the sources' columns."""


def _named(files: Sequence[str], *names: str) -> list[str]:
    return [file for file in files if os.path.basename(file) in names]


def _with_splits(sources: list[Source], names: Sequence[str]) -> list[Source]:
    """Gives each source the split that its name mentions, if there are several splits."""
    splits = list(map(split_named, names))
    if len(set(splits)) < 2:
        return sources
    return [source | {"split": split or "train"} for source, split in zip(sources, splits, strict=True)]


def _in_folders(sources: list[Source], folders: Sequence[str], rest: str) -> tuple[list[Source], dict[str, Any]]:
    """Makes the `path` of recordings that lie in each source's own folder.

    Where those differ, they name the sources.
    """
    shared = os.path.commonpath(folders) if "://" not in folders[0] else os.path.dirname(folders[0])
    start = shared.replace("{", "{{").replace("}", "}}")
    if len(set(folders)) == 1:
        return sources, {"path": os.path.join(start, rest)}
    named = [
        {"name": folder[len(shared) :].lstrip("/")} | source for source, folder in zip(sources, folders, strict=True)
    ]
    return named, {"path": os.path.join(start, "{_source}", rest)}


def _librispeech(files: Sequence[str], sounds: Sequence[str]) -> Corpus | None:
    subsets = sorted({"/".join(file.split("/")[:-3]) for file in files if file.endswith(".trans.txt")})
    if not subsets:
        return None
    pattern = "{speaker}-{chapter}-{utterance} {text}"
    sources = [
        {"format": "text", "paths": os.path.join(item, "*/*/*.trans.txt"), "pattern": pattern} for item in subsets
    ]
    rest = "{speaker}/{chapter}/{speaker}-{chapter}-{utterance}" + os.path.splitext(sounds[0])[1]
    features = [
        Proposal(name, {"type": kind})
        for name, kind in (("text", "string"), ("speaker", "int64"), ("chapter", "int64"))
    ]
    return Corpus(*_in_folders(_with_splits(sources, list(map(os.path.basename, subsets))), subsets, rest), features)


def _common_voice(files: Sequence[str], sounds: Sequence[str]) -> Corpus | None:
    have_clips = {folder for folder, name in map(os.path.split, set(map(os.path.dirname, sounds))) if name == "clips"}
    tables = _named(files, *_COMMON_VOICE) or _named(files, "validated.tsv")
    if not (
        tables := [
            file
            for file in tables
            if os.path.dirname(file) in have_clips and storage.read(file, 0, 1 << 12).strip().count(b"\n")
        ]
    ):
        return None
    sources = [{"format": "csv", "paths": file, "delimiter": "\t", "quote": "none"} for file in tables]
    sources = _with_splits(sources, list(map(os.path.basename, tables)))
    features = [Proposal("sentence", {"type": "string"}), Proposal("client_id", {"type": "string"})]
    return Corpus(*_in_folders(sources, list(map(os.path.dirname, tables)), "clips/{path}"), features)


def _ljspeech(files: Sequence[str], sounds: Sequence[str]) -> Corpus | None:
    for table in _named(files, "metadata.csv"):
        cells = storage.read(table, 0, 1 << 16).decode("utf-8-sig", "replace").partition("\n")[0].split("|")
        if len(cells) in (2, 3) and os.path.join(os.path.dirname(table), "wavs", f"{cells[0]}.wav") in sounds:
            columns = ["id", "text", "normalized_text"][: len(cells)]
            source = {"format": "csv", "paths": table, "delimiter": "|", "quote": "none", "columns": columns}
            features = [Proposal(name, {"type": "string"}) for name in columns]
            return Corpus(*_in_folders([source], [os.path.dirname(table)], "wavs/{id}.wav"), features)
    return None


def _manifests(files: Sequence[str], sounds: Sequence[str]) -> Corpus | None:
    """Finds tables that name each recording: a folder's metadata, or NeMo's manifests."""
    tables = [file for file in files if file.endswith((".json", ".jsonl")) or os.path.basename(file) == "metadata.csv"]
    starts = {file: storage.read(file, 0, 1 << 16).partition(b"\n")[0] for file in tables[:200]}
    for column in _FILE_COLUMNS if sounds else _FILE_COLUMNS[1:]:
        if found := [file for file, line in starts.items() if column.encode() in line]:
            sources = [{"format": "csv" if file.endswith(".csv") else "jsonl", "paths": file} for file in found]
            names = [
                os.path.basename(file) if column == "audio_filepath" else os.path.basename(os.path.dirname(file))
                for file in found
            ]
            segment = {"segment": ["offset", "+duration"]} if all(b'"offset"' in starts[file] for file in found) else {}
            return Corpus(_with_splits(sources, names), {"column": column} | segment)
    return None


def with_command_lists(files: Sequence[str]) -> tuple[list[Proposal], dict[str, Any]]:
    """Makes the features and the keys by which Speech Commands' lists decide the splits."""
    lists = {split: found[0] for split, name in _COMMAND_LISTS.items() if (found := _named(files, name))}
    unstored = {"type": "string", "optional": True, "store": False}
    features = [Proposal(f"in_{split}", unstored | {"column": f"{split}.stem"}) for split in lists]
    if any("_nohash_" in file for file in files):
        features += [Proposal("stem", {"type": "string", "store": False})]
        features += [Proposal("speaker", {"type": "string", "sql": "split_part(stem, '_nohash_', 1)"})]
    table = {"format": "text", "pattern": "{label}/{stem}.wav", "key": ["label", "stem"]}
    keys = {"lookups": {split: table | {"paths": path} for split, path in lists.items()}}
    return features, keys | {"split_where": {split: f"in_{split} is not null" for split in lists}} if lists else {}


def recordings_among(files: Sequence[str]) -> list[str]:
    return [file for file in files if file.lower().endswith(sound_files.EXTENSIONS)]


def find_corpus(files: Sequence[str]) -> Corpus | None:
    """Finds a layout in which tables list the recordings."""
    sounds = recordings_among(files)
    layouts = (_librispeech, _common_voice, _ljspeech, _manifests) if sounds else (_manifests,)
    return next(filter(None, (layout(files, sounds) for layout in layouts)), None)


def propose_audio(sounds: Sequence[str], options: dict[str, Any]) -> Proposal | None:
    """Proposes the commonest rate of some of the recordings. It gives None if there are some, and none can be read."""
    rates, soundfile = Counter[int](), sound_files.require("soundfile")
    for file in sounds[:: len(sounds) // _FILES_SAMPLED + 1]:
        with contextlib.suppress(soundfile.SoundFileError, OSError), storage.open_file(file) as opened:
            rates[soundfile.info(opened).samplerate] += 1
    if sounds and not rates:
        return None
    rate = {"rate": rates.most_common(1)[0][0]} if rates else {}
    return Proposal(
        "audio", {"type": "audio"} | options | rate, "Mixed to one channel. Speech models mostly take rate: 16000."
    )


def speaker_among(proposals: Sequence[Proposal]) -> dict[str, str]:
    """Makes the key that keeps each speaker in one split, if a feature names the speakers."""
    found = (
        item.name
        for item in proposals
        if item.name.lower() in _SPEAKERS and item.options and "optional" not in item.options
    )
    return {"split_by": name} if (name := next(found, None)) else {}
