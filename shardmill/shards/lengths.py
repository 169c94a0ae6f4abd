"""The file beside a shard's index with the length of each record's lists. docs/contributing/format.md defines it."""

from __future__ import annotations

import json
from typing import BinaryIO

import numpy as np
import xxhash

from shardmill import codec
from shardmill.codec.data import Array, Buffer, Integers, Kind, Spans
from shardmill.media import sound_files
from shardmill.shards.seals import mismatch_error, read_sealed
from shardmill.spec.features import AnyFeature, Features
from shardmill.versions.manifest import Shard

LENGTH_DTYPE = np.dtype("<u4")
"""It holds any length, since a value takes at least a byte, and a record has under 2**31."""


def lists_in(features: Features) -> Features:
    """Picks out the features whose lengths are stored, in the order of their names."""
    return {name: features[name] for name in sorted(features) if features[name].store and features[name].has_length}


def lengths_of(records: Spans, name: str, feature: AnyFeature) -> Integers:
    """Measures a feature along its null dimension, in each record. It is 0 where the feature is absent."""
    if feature.stored_kind == "int64":
        return codec.count_integers(records, name) // feature.stride
    are_strings = feature.stored_kind == "bytes" and feature.stored_shape
    parsed = codec.parse(records, {name: Kind.named(feature.stored_kind)}, joined=[name] if are_strings else [])[name]
    if feature.stored_shape:
        return parsed.counts.clip(0) // feature.stride
    lengths = np.zeros(records.size, np.int64)
    if feature.packed_type:
        lengths[parsed.counts > 0] = np.fromiter(map(len, parsed.values), np.int64) // (
            feature.packed_type.itemsize * feature.stride
        )
    else:
        lengths[parsed.counts > 0] = [sound_files.measure(file).samples for file in parsed.values]
    return lengths


class LengthsWriter:
    """Writes a shard's lengths as its records go by."""

    def __init__(self, file: BinaryIO, lists: Features) -> None:
        self._file, self._lists = file, lists
        self._hash = xxhash.xxh3_128()
        self._write(json.dumps(list(lists)).encode() + b"\n")

    def _write(self, data: Buffer) -> None:
        self._hash.update(data)
        self._file.write(data)

    def add(self, frames: Spans) -> None:
        records = frames.payloads()
        columns = [lengths_of(records, *item) for item in self._lists.items()]
        self._write(np.stack(columns, axis=1).astype(LENGTH_DTYPE).tobytes())

    def finish(self, shard: Shard) -> None:
        """Ends the file with a checksum. That covers the shard's own, so the file fits no other shard."""
        self._hash.update(shard.xxh3_128.encode())
        self._file.write(self._hash.digest())


def read_lengths(path: str, shard: Shard) -> dict[str, Array] | None:
    """Reads a shard's lengths, by feature. Returns None if it has no such file, and raises DataLossError."""
    body = read_sealed(path, shard.xxh3_128)
    if body is None:
        return None
    header, _, rows = body.partition(b"\n")
    names = json.loads(header)
    if len(rows) != shard.records * len(names) * LENGTH_DTYPE.itemsize:
        raise mismatch_error(path)
    table = np.frombuffer(rows, LENGTH_DTYPE).reshape(shard.records, len(names))
    return dict(zip(names, table.T, strict=True))
