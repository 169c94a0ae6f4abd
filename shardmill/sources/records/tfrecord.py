"""Existing Examples and SequenceExamples, to validate, reshuffle or reshard."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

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
from shardmill.sources.columnar.batches import Numbered
from shardmill.spec.features import AnyFeature
from shardmill.spec.sources import TfrecordSource
from shardmill.storage.checksums import checksum_of

_SAMPLE = 200


class Field(NamedTuple):
    """Where a record holds a column."""

    name: str
    kind: Kind
    is_list: bool = False
    """Whether it is one of a SequenceExample's feature lists, which hold a Feature for each step."""


@dataclass(frozen=True)
class Examples(Numbered):
    """A chunk of Examples, with the columns that have been seen in its file."""

    fields: dict[str, Field]


def _fields_in(records: Spans) -> dict[str, Field]:
    """Finds the features and feature lists of some records, each with the first kind that it has."""
    found: dict[bool, dict[str, Field]] = {False: {}, True: {}}
    for record, is_list in itertools.product(records.tolist(), found):
        with contextlib.suppress(DecodeError, UnicodeDecodeError):
            for key, value in reference.entries(record, is_list).items():
                if (name := key.decode()) not in found[is_list]:
                    features = reference.feature_list(value) if is_list else [value]
                    if kind := next(filter(None, map(reference.feature_kind, features)), None):
                        found[is_list][name] = Field(name, kind, is_list)
    context, lists = found[False], found[True]
    columns = context | {f"feature_lists.{name}" if name in context else name: item for name, item in lists.items()}
    return dict(sorted(columns.items()))


def _list_names(records: Spans) -> Collection[str]:
    """Names the feature lists of some records, without a loop over them unless one is damaged."""
    try:
        features, lists = reference.names_in(codec.join(records))
        return set(lists) - set(features)
    except DecodeError:
        return {name for name, field in _fields_in(records).items() if field.is_list}


def _column(parsed: Parsed, field: Field, feature: AnyFeature | None) -> pa.Array:
    """Turns a feature into lists, or a feature list into lists of them. Packed numbers are unpacked."""
    splits, is_bytes = offsets_of(parsed.counts.clip(0)), field.kind is Kind.BYTES
    step_splits = offsets_of(parsed.steps.clip(0))
    values = pa.array(parsed.values, pa.large_binary()) if is_bytes else arrow.number_array(parsed.values)
    if is_bytes and feature and not feature.is_media and feature.packed_type:
        splits, rest = np.divmod(arrow.offsets(values)[splits], feature.packed_type.itemsize)
        if rest.any():
            bad = int(np.flatnonzero(rest)[0]) - 1
            record = int(np.searchsorted(step_splits, bad, "right")) - 1 if field.is_list else bad
            raise BadRecord(record, f"its bytes are not whole {feature.packed_type} values.")
        values = arrow.number_array(arrow.content(values).view(feature.packed_type))
    lists = arrow.list_array(values, splits)
    if field.is_list:
        return arrow.with_nulls(arrow.list_array(lists, step_splits), parsed.steps < 0)
    return arrow.with_nulls(lists, parsed.counts < 0)


def _read_columns(records: Spans, fields: dict[str, Field], wanted: Wanted) -> dict[str, pa.Array]:
    """Parses some columns of every record. Raises BadRecord, for the first that is at fault."""
    columns: dict[str, pa.Array] = {}
    faults: list[BadRecord] = []
    for is_list in {field.is_list for field in fields.values()} | {False}:
        chosen = {name: field for name, field in fields.items() if field.is_list == is_list}
        try:
            parsed = codec.parse(records, {field.name: field.kind for field in chosen.values()}, sequences=is_list)
            columns |= {name: _column(parsed[field.name], field, wanted[name]) for name, field in chosen.items()}
        except BadRecord as bad:
            faults.append(bad)
    if faults:
        first = min(faults, key=lambda bad: bad.index)
        if first.index:  # An earlier record may have a fault that only a later step finds.
            _read_columns(records.select(slice(first.index)), fields, wanted)
        raise first
    return columns


def _records(chunk: Chunk[Examples]) -> Spans:
    return Spans.between(chunk.content, codec.scan(chunk.content)[0]).payloads()


class TfrecordFormat(Format[TfrecordSource, Examples]):
    extensions = (".tfrecord", ".tfrecords", ".tfrec")
    samples_columns = columns_vary = wraps_scalars = True

    def has_extension(self, path: str) -> bool:
        return "tfrec" in path.rpartition("/")[2].lower()

    def pick(self, named: list[str], in_folders: list[str]) -> list[str]:
        sidecars = find_sidecars(named + in_folders)
        return super().pick(*([path for path in paths if path not in sidecars] for paths in (named, in_folders)))

    def header(self, file: File) -> Sequence[str]:
        part = next(read_checked_frames(file.path), None)
        return list(_fields_in(part.frames.payloads().select(slice(_SAMPLE)))) if part else []

    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[Examples] | Scanned]:
        path, fields, checksum = files[0].path, None, checksum_of(files[0].path)
        for part in read_checked_frames(path):
            if fields is None:
                fields = _fields_in(part.frames.payloads().select(slice(_SAMPLE)))
                if not fields and part.frames.size:
                    raise DataError(f"{messages.path(path)} holds no tf.train.Examples, or only empty ones.")
            for start in range(0, part.frames.size, size.rows):
                frames = part.frames.select(slice(start, start + size.rows))
                content, detail = codec.join(frames), Examples(path, part.first + start, tuple(fields), fields)
                yield Chunk(frames.size, len(content), detail, content)
        yield Scanned(path, checksum)

    def columns(self, detail: Examples) -> Sequence[str]:
        return detail.names

    def discover(self, chunk: Chunk[Examples]) -> Sequence[str]:
        chunk.detail.fields.update(_fields_in(_records(chunk)) | chunk.detail.fields)
        return list(chunk.detail.fields)

    def parse(self, chunk: Chunk[Examples], wanted: Wanted) -> Rows:
        records, known = _records(chunk), chunk.detail.fields
        lists = _list_names(records) if wanted.keys() - known.keys() else ()
        fields = {
            name: known.get(name) or Field(name, Kind.named(feature.stored_as if feature else "bytes"), name in lists)
            for name, feature in wanted.items()
        }
        read = functools.partial(_read_columns, fields=fields, wanted=wanted)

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
