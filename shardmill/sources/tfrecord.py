"""Existing Examples, to validate, reshuffle or reshard."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from shardmill import codec, messages
from shardmill.codec import arrow, reference
from shardmill.codec.data import BadRecord, Kind, Parsed, Spans, offsets_of
from shardmill.codec.sidecars import find_sidecars
from shardmill.codec.streams import read_checked_frames
from shardmill.errors import DataError
from shardmill.reasons import Reason
from shardmill.sources.base import Chunk, ChunkSize, File, Format, Rows, Scanned, Unreadable, Wanted
from shardmill.sources.batches import Numbered
from shardmill.spec.features import AnyFeature
from shardmill.spec.sources import TfrecordSource
from shardmill.storage.checksums import checksum_of

_SAMPLE = 200


@dataclass(frozen=True)
class Examples(Numbered):
    """A chunk of Examples, with the kinds of the features that have been seen in its file."""

    kinds: dict[str, Kind]


def _kinds_in(records: Spans) -> dict[str, Kind]:
    """Finds the features of some records, each with the first kind that it has."""
    kinds: dict[str, Kind] = {}
    for record in records.tolist():
        with contextlib.suppress(DecodeError, UnicodeDecodeError):
            for name, value in reference.entries(record).items():
                if name.decode() not in kinds:
                    kind, _ = reference.feature_values(value)
                    if kind:
                        kinds[name.decode()] = kind
    return dict(sorted(kinds.items()))


def _column(parsed: Parsed, kind: Kind, feature: AnyFeature | None) -> pa.Array:
    """Turns a parsed feature into lists. Bytes that a feature reads as packed numbers are unpacked."""
    row_splits = offsets_of(parsed.counts.clip(0))
    values = pa.array(parsed.values, pa.large_binary()) if kind is Kind.BYTES else arrow.number_array(parsed.values)
    if kind is Kind.BYTES and feature and not feature.is_image and feature.packed_type:
        bounds, rest = np.divmod(arrow.offsets(values)[row_splits], feature.packed_type.itemsize)
        if rest.any():
            raise BadRecord(int(rest.argmax()) - 1, f"its bytes are not whole {feature.packed_type} values.")
        values, row_splits = arrow.number_array(arrow.content(values).view(feature.packed_type)), bounds
    return arrow.with_nulls(arrow.list_array(values, row_splits), parsed.counts < 0)


def _records(chunk: Chunk[Examples]) -> Spans:
    return Spans.between(chunk.content, codec.scan(chunk.content)[0]).payloads()


class TfrecordFormat(Format[TfrecordSource, Examples]):
    extensions = (".tfrecord", ".tfrecords", ".tfrec")
    samples_columns = wraps_scalars = True

    def has_extension(self, path: str) -> bool:
        return "tfrec" in path.rpartition("/")[2].lower()

    def pick(self, named: list[str], in_folders: list[str]) -> list[str]:
        sidecars = find_sidecars(named + in_folders)
        return super().pick(*([path for path in paths if path not in sidecars] for paths in (named, in_folders)))

    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[Examples] | Scanned]:
        path, kinds, checksum = files[0].path, None, checksum_of(files[0].path)
        for part in read_checked_frames(path):
            if kinds is None:
                kinds = _kinds_in(part.frames.payloads().select(slice(_SAMPLE)))
                if not kinds and part.frames.size:
                    raise DataError(f"{messages.path(path)} holds no tf.train.Examples, or only empty ones.")
            for start in range(0, part.frames.size, size.rows):
                frames = part.frames.select(slice(start, start + size.rows))
                content, detail = codec.join(frames), Examples(path, part.first + start, tuple(kinds), kinds)
                yield Chunk(frames.size, len(content), detail, content)
        yield Scanned(path, checksum)

    def columns(self, detail: Examples) -> Sequence[str]:
        return detail.names

    def discover(self, chunk: Chunk[Examples]) -> Sequence[str]:
        chunk.detail.kinds.update(_kinds_in(_records(chunk)) | chunk.detail.kinds)
        return list(chunk.detail.kinds)

    def parse(self, chunk: Chunk[Examples], wanted: Wanted) -> Rows:
        records = _records(chunk)
        kinds = {}
        for name, feature in wanted.items():
            kinds[name] = chunk.detail.kinds.get(name) or Kind.named(feature.stored_as if feature else "bytes")

        def read(some: Spans) -> dict[str, pa.Array]:
            return {name: _column(found, kinds[name], wanted[name]) for name, found in codec.parse(some, kinds).items()}

        unreadable: list[Unreadable] = []
        start = 0
        while start < records.size:
            try:
                columns = read(records.select(slice(start, None)))
                break
            except BadRecord as bad:
                problem = bad.problem.partition(". ")[0].rstrip(".")
                unreadable.append(Unreadable(start + bad.index, Reason(f"cannot be read: {problem}")))
                start += bad.index + 1
        positions = np.delete(np.arange(records.size), [item.row for item in unreadable])
        rows = chunk.detail.rows(chunk.rows, read(records.select(positions)) if unreadable else columns)

        def text(row: int) -> bytes:
            return records.select(slice(row, row + 1)).tolist()[0][:500]

        return dataclasses.replace(rows, positions=positions, unreadable=unreadable, text=text)
