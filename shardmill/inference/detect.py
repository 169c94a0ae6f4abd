"""Detects which format some paths are in, and the options that their source needs."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter

from shardmill import codec, messages, storage
from shardmill.codec.sidecars import is_named_as_sidecar
from shardmill.codec.streams import SNIFF_BYTES, detect_compression
from shardmill.errors import ConfigError, DataError
from shardmill.inference.archives import into_archive, webdataset_source
from shardmill.inference.documents import json_sources
from shardmill.inference.layout import Source
from shardmill.inference.text import text_options
from shardmill.inference.whole_files import file_sources
from shardmill.media import images
from shardmill.shards.finding import is_our_manifest
from shardmill.sources import FORMATS
from shardmill.sources.columnar.idx import idx_rank
from shardmill.sources.files import SourceStream, fault_of_file
from shardmill.sources.lakes import delta, iceberg
from shardmill.sources.listing import all_files
from shardmill.sources.textual.chunking import Head
from shardmill.sources.textual.encodings import NotUtf8Error, TextStream
from shardmill.sources.textual.foreign import refuse_foreign
from shardmill.spec.sources import ImagesSource
from shardmill.storage.globbing import Walker

_DOCUMENT = re.compile(
    r"(?i)^(readme|licen[cs]e|copying|notice)\b|\.(md|rst|pdf|html?|ya?ml|py|sh)$"
    r"|^(_.*|dataset[-_](infos?|dict|metadata)|state|features|manifest|schema)\.json$"
)
_SIGNATURES = {
    "parquet": rb"PAR1\x15",
    "arrow": rb"ARROW1\0\0|FEA1\0|\xff{4}...\0.\0\0\0",
    "orc": rb"ORC.{0,200}[\0-\x08]",
    "avro": rb"Obj\x01",
}
_HAVE_SIDECARS = ("tfrecord", *_SIGNATURES)
_MAY_BE_DATA = (".csv", ".tsv", ".jsonl", ".png", ".npy")
_MOST_SNIFFED = 200
_IMAGES = FORMATS["images"](ImagesSource(format="images", paths=(".",)))


def _head(path: str) -> bytes:
    with SourceStream(path) as stream:
        return stream.read(SNIFF_BYTES)


def sniff(path: str) -> str:
    """Tells a file's format by its content. "text" stands for any text but JSON."""
    stored = storage.read(path, 0, SNIFF_BYTES)
    if _IMAGES.has_extension(path) or images.has_signature(stored):
        return "images"
    if stored.startswith(b"\x93NUMPY") or (stored.startswith(b"PK") and b".npy" in stored[:400]):
        return "numpy"
    if kind := next((kind for kind, start in _SIGNATURES.items() if re.match(start, stored, re.DOTALL)), None):
        return kind
    head = _head(path)
    if (len(head) >= 12 and not codec.scan(head[:12])[1]) or (b"\0" in head and detect_compression(stored) == "zlib"):
        return "tfrecord"
    if idx_rank(head):
        return "idx"
    is_json = re.match(rb'(\xef\xbb\xbf|\xff\xfe)?\s*(\{|\[\s*[{\["])', head.replace(b"\0", b""))
    return "jsonl" if is_json or re.search(r"(?i)\.(jsonl?|ndjson)(\.\w+)?$", path) else "text"


def _sniff_some(files: list[str]) -> dict[str, str]:
    """Tells the formats of a sample of files. Those that cannot be read are passed over, unless all are such."""
    kinds = {}
    for file in files[:: len(files) // _MOST_SNIFFED + 1]:
        try:
            kinds[file] = sniff(file)
        except OSError as error:
            if fault_of_file(file, error) is None:
                raise
    return kinds or {files[0]: sniff(files[0])}


def _idx_sources(files: list[str]) -> list[Source]:
    """Pairs each IDX file of images with its labels."""
    sources = []
    for path in [path for path in files if idx_rank(_head(path)) > 1] or files:
        folder, name = os.path.split(path)
        labels = os.path.join(folder, re.sub(r"idx\d", "idx1", name.replace("images", "labels")))
        paired = {"labels": labels} if labels != path and storage.is_file(labels) else {}
        sources.append({"format": "idx", "paths": path} | paired)
    return sources


def _text_source(path: str, files: list[str], encoding: str | None) -> Source:
    """Makes a source of text files, going by the one that is most likely to be a table."""
    example = max(files, key=lambda file: (".csv" in file or ".tsv" in file, storage.entry_of(file).size > 0))
    refuse_foreign(example, _head(example))
    options = text_options(example, encoding)
    return {"format": options["format"], "paths": path} | options


def _is_prose(path: str) -> bool:
    """Checks that a file is text, and no table. Any encoding will do for that."""
    try:
        return text_options(path, "latin-1") == {"format": "text"}
    except (DataError, storage.MemberError):
        return False


def _main_kind(kinds: dict[str, str]) -> str:
    """Finds the format of most files. Notes and indexes beside TFRecords or Parquet do not count, though tables do."""
    if not set(kinds.values()).isdisjoint(_HAVE_SIDECARS):
        kinds = {
            file: kind
            for file, kind in kinds.items()
            if kind in _HAVE_SIDECARS or file.endswith(_MAY_BE_DATA) or not is_named_as_sidecar(file)
        }
    counts = Counter(kinds.values())
    return max(counts, key=lambda kind: (counts[kind], kind in _HAVE_SIDECARS))


def _without_descriptions(files: list[str]) -> list[str]:
    """Leaves out documents, and all but the shards in the folder of a version, unless that leaves nothing."""
    versions = {os.path.dirname(file) for file in files if is_our_manifest(file)}

    def is_data(file: str) -> bool:
        folder, name = os.path.split(file)
        return ".tfrecord" in name if folder in versions else not _DOCUMENT.search(name)

    return list(filter(is_data, files)) or files


def lake_source(path: str) -> Source | None:
    """Makes a source of a Delta or an Iceberg table."""
    whole = storage.absolute(path).rstrip("/")
    if storage.is_folder(f"{whole}/{delta.LOG}"):
        return {"format": "delta", "paths": path}
    names = [os.path.basename(whole), *storage.names_in(f"{whole}/metadata")]
    return {"format": "iceberg", "paths": path} if any(map(iceberg.METADATA_FILE.fullmatch, names)) else None


def files_at(path: str, walker: Walker) -> list[str]:
    """Lists the files at a path, spelt as that is: whole, or from the current folder."""
    return [
        file if os.path.isabs(path) else storage.relative(file, os.getcwd())
        for file in all_files(path, os.getcwd(), walker)
    ]


def detect_sources(paths: list[str], encoding: str | None, walker: Walker) -> tuple[list[Source], list[str]]:
    """Makes sources of some paths, with notes. Each is taken to be in the format that most of its files are."""
    sources: list[Source] = []
    notes: list[str] = []
    for path in map(into_archive, paths):
        if whole := lake_source(path) or webdataset_source(path, walker):
            sources.append(whole)
            continue
        files = _without_descriptions(files_at(path, walker))
        if not files:
            raise ConfigError(f"There are no files in {messages.path(path)}.")
        kinds = _sniff_some(files)
        kind = _main_kind(kinds)
        chosen = [file for file in kinds if kinds[file] == kind]
        if kind == "numpy" and len({re.sub(r"\d+", "", os.path.basename(f)) for f in chosen if f.endswith(".npy")}) > 1:
            raise ConfigError(
                f"The arrays in {messages.path(path)} look like columns, and each file would be more rows.\n"
                "Save them in one file, with numpy.savez."
            )
        if kind == "idx":
            sources += _idx_sources(chosen)
        elif kind in ("text", "jsonl"):
            found, noted = json_sources(path, chosen, encoding) if kind == "jsonl" else file_sources(files, _is_prose)
            found = found or [_text_source(path, chosen, encoding)]
            sources += [source | {"encoding": encoding} if encoding else source for source in found]
            notes += noted
        else:
            sources.append({"format": kind, "paths": path})
    return sources, list(dict.fromkeys(notes))


def _needs_utf8(path: str) -> bool:
    with contextlib.suppress(DataError), TextStream(path, None) as stream:
        return not Head.read(stream).data.isascii() and not stream.mark_size
    return False


def require_one_encoding(paths: list[str], error: NotUtf8Error) -> None:
    """Refuses to guess an encoding for files of which some are UTF-8, since it would garble those."""
    files = [file for path in map(into_archive, paths) for file in all_files(path, os.getcwd(), Walker())]
    if error.suggestion.encoding != "utf-8" and (
        file := next(filter(_needs_utf8, _sniff_some(_without_descriptions(files))), None)
    ):
        raise DataError(f"{error}\nBut {messages.path(file)} is UTF-8, so give each encoding a source of its own.")
