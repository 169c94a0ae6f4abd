"""The codec in plain Python, on protobuf, crc32c and xxhash.

It defines what the kernel must do, and does the work where there is no kernel.
"""

from __future__ import annotations

import struct
from collections.abc import Container, Sequence
from typing import Any

import crc32c
import numpy as np
import xxhash
from google.protobuf.message import DecodeError

from shardmill.codec import packing, protos
from shardmill.codec.data import (
    FRAME_FOOTER,
    FRAME_HEADER,
    FRAME_OVERHEAD,
    WEIGHT_BITS,
    Array,
    BadRecord,
    Buffer,
    Column,
    Finder,
    Flags,
    FlawlessJpeg,
    Hashes,
    IndexedFrames,
    Integers,
    Kind,
    Parsed,
    Spans,
    Taps,
    offsets_of,
)

_GOLDEN = 0x9E3779B97F4A7C15
_KINDS = {field: kind for kind, field in protos.LIST_FIELDS.items()}


def _masked_crc(data: Buffer) -> bytes:
    crc = crc32c.crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(payload: bytes) -> bytes:
    """Puts a record's length before it, and a checksum after each of the two."""
    length = struct.pack("<Q", len(payload))
    return length + _masked_crc(length) + payload + _masked_crc(payload)


def _row_values(column: Column, row: int) -> Any:
    """Gives one row's list of bytes or array of numbers, or None where the row lacks the feature."""
    if column.present is not None and not column.present[row]:
        return None
    first, last = (row, row + 1) if column.row_splits is None else column.row_splits[row : row + 2]
    if column.value_offsets is None:
        return column.values[first:last]
    return Spans.between(column.values, column.value_offsets[first : last + 1]).tolist()


def pack(columns: tuple[Column, ...], rows: int) -> Spans:
    """Packs each row."""
    values = ([(column.name, column.kind, _row_values(column, row)) for column in columns] for row in range(rows))
    return Spans.of(list(map(packing.pack_row, values)))


def expand(rows: Spans, names: Spans) -> tuple[Buffer, Integers, Integers]:
    """Expands packed rows into frames."""
    listed = names.tolist()
    expanded = [packing.expand_row(row, listed) for row in rows.tolist()]
    frames = Spans.of([frame(example) for example, _ in expanded])
    return frames.data, np.append(0, frames.ends), rows.starts + np.array([size for _, size in expanded], np.int64)


def read_numbers(cells: Spans, dtype: np.dtype[Any]) -> tuple[Array, Flags]:
    """Declines every cell, as `read_integers` does."""
    return np.zeros(cells.size, dtype), np.zeros(cells.size, np.bool_)


def hash_rows(columns: tuple[Column, ...], rows: int, seed: int) -> Hashes:
    """Hashes each row's values to 64 bits."""
    hashes = np.empty(rows, np.uint64)
    for row in range(rows):
        state = seed
        for column in columns:
            values = _row_values(column, row)
            if values is not None and len(values):
                pieces = values if column.kind is Kind.BYTES else [values.tobytes()]
                for piece in pieces:
                    state = xxhash.xxh64_intdigest(piece, state)
            state = (state + 1) % 2**64
        hashes[row] = state
    return hashes


def join(spans: Spans) -> bytes:
    """Copies the spans' bytes end to end."""
    return b"".join(spans.tolist())


def gather(shards: tuple[IndexedFrames, ...], firsts: Integers, numbers: Integers) -> Spans:
    """Copies frames by number, where each shard's count from its `firsts`. One that its index misplaces is empty."""
    frames = []
    which = np.searchsorted(firsts, numbers, "right") - 1
    for shard, row in zip(which.tolist(), (numbers - firsts[which]).tolist(), strict=True):
        data, offsets = shards[shard]
        start, end = offsets[row : row + 2].tolist()
        frames.append(bytes(data[start:end]) if 0 <= start <= end <= len(data) else b"")
    return Spans.of(frames)


def pad(rows: Spans, blank: bytes) -> Array:
    """Writes each row over the start of a copy of `blank`."""
    padded = bytearray().join(row + blank[len(row) :] for row in rows.tolist())
    return np.frombuffer(padded, np.uint8).reshape(rows.size, len(blank))


def _mix(word: int) -> int:
    word %= 2**64
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    return (word ^ word >> 27) * 0x94D049BB133111EB % 2**64


def _permute_one(position: int, size: int, key: int) -> int:
    bits = max((size - 1).bit_length(), 4)
    low_size, high_size = 2 ** (bits // 2), 2 ** (bits - bits // 2)
    while True:
        high, low = divmod(position, low_size)
        for step in range(1, 16 if bits < 12 else 6, 2):
            high = (high + (_mix(low + key + step * _GOLDEN) >> 32)) % high_size
            low = (low + (_mix(high + key + (step + 1) * _GOLDEN) >> 32)) % low_size
        position = high * low_size + low
        if position < size:
            return position


def permute(positions: Integers, size: int, window: int, seed: int) -> Integers:
    """Maps positions through a Feistel network over each window of [0, size)."""
    permuted = []
    for position in positions.tolist():
        start = position - position % window
        permuted.append(start + _permute_one(position - start, min(window, size - start), _mix(seed + start * _GOLDEN)))
    return np.array(permuted, np.int64)


def scan(data: Buffer) -> tuple[Integers, bool]:
    """Finds the whole frames that start `data`. Returns their offsets, and whether a damaged length follows."""
    view, offsets = memoryview(data), [0]
    while len(header := view[offsets[-1] : offsets[-1] + FRAME_HEADER]) == FRAME_HEADER:
        if _masked_crc(header[:8]) != header[8:]:
            return np.array(offsets, np.int64), True
        end = offsets[-1] + int.from_bytes(header[:8], "little") + FRAME_OVERHEAD
        if end > len(view):
            break
        offsets.append(end)
    return np.array(offsets, np.int64), False


def check(frames: Spans) -> Flags:
    """Checks that each span is exactly one frame, with both checksums right."""
    return np.array([item == frame(item[FRAME_HEADER:-FRAME_FOOTER]) for item in frames.tolist()], np.bool_)


def index_values(values: Spans) -> tuple[Finder, Integers]:
    """Gives a function that finds values among these, and for each of these the first that equals it."""
    places: dict[bytes, int] = {}
    firsts = np.array([places.setdefault(value, place) for place, value in enumerate(values.tolist())], np.int64)
    return lambda sought: np.array([places.get(value, -1) for value in sought.tolist()], np.int64), firsts


def key_order(keys: Hashes) -> Integers:
    """Gives the order that sorts the keys. Equal ones keep theirs."""
    return np.argsort(keys, kind="stable")


def split_cells(rows: Spans, delimiter: int, width: int, wanted: Sequence[int]) -> list[tuple[Array, Array]] | None:
    """Always declines, which leaves the rows to Arrow."""
    return None


def read_integers(cells: Spans) -> tuple[Integers, Integers] | None:
    """Always declines. The kernel's is a short cut, and validation's general path is its reference."""
    return None


def read_json(rows: Spans, names: Sequence[bytes]) -> list[tuple[Integers, Integers | None]] | None:
    """Always declines, as `read_integers` does."""
    return None


def read_files(paths: Sequence[str], sizes: Sequence[int]) -> list[bytes | None]:
    """Always declines, which leaves the files to `storage`."""
    return [None] * len(paths)


def read_jpeg(data: Buffer) -> FlawlessJpeg | None:
    """Always declines, which leaves the file to libjpeg."""
    return None


def has_bad_jpeg_code(data: Buffer) -> bool:
    """Finds none, since it follows no codes."""
    return False


def find(data: Buffer, byte: int) -> Integers:
    """Finds every offset that holds the byte."""
    return np.flatnonzero(np.frombuffer(data, np.uint8) == byte)


def resize(pixels: Array, down: Taps, along: Taps) -> Array:
    """Resizes pixels down the columns and then along the rows, and rounds after each."""
    for starts, weights in (down, along):
        total = np.sum([pixels[starts + tap] * weights[:, tap, None, None] for tap in range(weights.shape[1])], axis=0)
        pixels = ((total + (1 << WEIGHT_BITS - 1)) >> WEIGHT_BITS).swapaxes(0, 1)
    return np.ascontiguousarray(pixels, np.uint8)


def measure_jpegs(files: tuple[Buffer, ...]) -> Integers:
    """Always declines, which leaves the files to Pillow."""
    return np.zeros((len(files), 3), np.int64)


def crop_jpegs(files: tuple[Buffer, ...], cuts: Integers, out: Array) -> Flags:
    """Always declines. `media.cropping.crop_file` then gives the same pixels, from a decode of the whole image."""
    return np.zeros(len(files), np.bool_)


def entries(record: bytes, sequences: bool = False) -> dict[bytes, bytes]:
    """Splits a record into its serialized Features, or FeatureLists, by name. Raises DecodeError."""
    message = protos.Record.FromString(record)
    if record and not message.features and not message.feature_lists:
        raise DecodeError("it has fields, but none of an Example's")
    maps = message.feature_lists if sequences else message.features
    return {entry.key: entry.value for item in maps for entry in protos.Map.FromString(item).entry}


def names_in(records: bytes) -> tuple[list[str], list[str]]:
    """Lists the features, and the feature lists, in any of some records that lie end to end. Raises DecodeError.

    Protobuf reads joined messages as one, and merges their maps.
    """
    merged = protos.Merged.FromString(records)
    features, lists = (list(item.entry) for item in (merged.features, merged.feature_lists))
    if not all(isinstance(name, str) for name in features + lists):
        raise DecodeError("a name is not UTF-8")
    return features, lists


def feature_list(serialized: bytes) -> list[bytes]:
    """Splits a FeatureList into its serialized Features. Raises DecodeError."""
    return list(protos.FeatureList.FromString(serialized).feature)


def feature_kind(serialized: bytes) -> Kind | None:
    """Finds which list a Feature holds, if any. Raises DecodeError."""
    field = protos.Feature.FromString(serialized).WhichOneof("kind")
    return _KINDS[field] if field else None


def feature_values(serialized: bytes) -> tuple[Kind | None, list[Any]]:
    """Parses a Feature into its kind and values. Raises DecodeError."""
    feature = protos.Feature.FromString(serialized)
    field = feature.WhichOneof("kind")
    return (_KINDS[field], list(getattr(feature, field).value)) if field else (None, [])


def parse(
    records: Spans, wanted: tuple[tuple[bytes, Kind], ...], sequences: bool, joined: Container[bytes] = ()
) -> list[Parsed]:
    """Parses the wanted features, or feature lists, of each record. Raises BadRecord."""
    sinks: list[tuple[list[Any], list[int], list[int]]] = [([], [], []) for _ in wanted]
    for index, record in enumerate(records.tolist()):
        try:
            found = entries(record, sequences)
            for (name, kind), (values, counts, steps) in zip(wanted, sinks, strict=True):
                features = [found.get(name, b"")]
                if sequences:
                    features = feature_list(features[0])
                    steps.append(len(features) if name in found else -1)
                for feature in features:
                    actual, listed = feature_values(feature)
                    if actual is not None and actual is not kind:
                        raise BadRecord.wrong_kind(index, name, kind, actual)
                    values += listed
                    counts.append(len(listed) if actual else -1)
        except DecodeError:
            raise BadRecord.malformed(index) from None
    results = []
    for (name, kind), (values, counts, steps) in zip(wanted, sinks, strict=True):
        parsed = Parsed(np.array(values, kind.dtype), np.array(counts, np.int64), np.array(steps, np.int64))
        if kind is Kind.BYTES and name in joined:
            offsets = offsets_of(np.array(list(map(len, values)), np.int64))
            parsed = parsed._replace(values=np.frombuffer(b"".join(values), np.uint8), value_offsets=offsets)
        results.append(parsed)
    return results


def count_integers(records: Spans, name: bytes) -> Integers:
    """Counts the values in an int64 list of each record."""
    counts = np.empty(records.size, np.int64)
    for index in range(records.size):  # One at a time, so that their values are never all in memory.
        [parsed] = parse(records.select(slice(index, index + 1)), ((name, Kind.INT64),), False)
        counts[index] = len(parsed.values)
    return counts
