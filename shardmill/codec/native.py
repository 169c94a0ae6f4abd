"""The codec on the C kernel. `reference` documents each function."""

from __future__ import annotations

import functools
import io
import logging
import os
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from shardmill.codec import _kernel
from shardmill.codec.data import (
    FRAME_OVERHEAD,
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
)

join = _kernel.join

_PLACES = 1 << 18
_NO_STEPS = np.empty(0, np.int64)
_allocate_bytes = functools.partial(np.empty, dtype=np.uint8)
_allocate_objects = functools.partial(np.empty, dtype=object)


def pack(columns: tuple[Column, ...], rows: int) -> Spans:
    offsets = np.empty(rows + 1, np.int64)
    return Spans.between(_kernel.pack(columns, offsets, _allocate_bytes)[: offsets[-1]], offsets)


def expand(rows: Spans, names: Spans) -> tuple[Buffer, Integers, Integers]:
    offsets, ends = np.empty(rows.size + 1, np.int64), np.empty(rows.size, np.int64)
    return memoryview(_kernel.expand(rows, names, offsets, ends))[: offsets[-1]], offsets, ends


def read_numbers(cells: Spans, dtype: np.dtype[Any]) -> tuple[Array, Flags]:
    values, are_read = np.zeros(cells.size, np.int64), np.empty(cells.size, np.bool_)
    _kernel.read_numbers(cells, dtype.kind == "f", values, are_read)
    return values.view(dtype), are_read


def hash_rows(columns: tuple[Column, ...], rows: int, seed: int) -> Hashes:
    hashes = np.full(rows, seed, np.uint64)
    _kernel.hash_rows(columns, hashes)
    return hashes


def gather(shards: tuple[IndexedFrames, ...], firsts: Integers, numbers: Integers) -> Spans:
    offsets = np.empty(len(numbers) + 1, np.int64)
    return Spans.between(_kernel.gather(shards, firsts, numbers, offsets), offsets)


def pad(rows: Spans, blank: bytes) -> Array:
    padded = np.empty((rows.size, len(blank)), np.uint8)
    _kernel.pad(rows, blank, padded)
    return padded


def permute(positions: Integers, size: int, window: int, seed: int) -> Integers:
    permuted = positions.copy()
    _kernel.permute(permuted, size, window, seed)
    return permuted


def scan(data: Buffer) -> tuple[Integers, bool]:
    offsets = np.empty(len(data) // FRAME_OVERHEAD + 1, np.int64)
    count, damaged = _kernel.scan(data, offsets)
    return offsets[: count + 1].copy(), damaged


def check(frames: Spans) -> Flags:
    intact = np.empty(frames.size, np.bool_)
    _kernel.check(frames, intact)
    return intact


def index_values(values: Spans) -> tuple[Finder, Integers]:
    slots = np.zeros(1 << (values.size * 3 // 2).bit_length(), np.int64)
    firsts = np.empty(values.size, np.int64)
    _kernel.index_values(values, slots, firsts)

    def find(sought: Spans) -> Integers:
        places = np.empty(sought.size, np.int64)
        _kernel.find_values(values, slots, sought, places)
        return places

    return find, firsts


def key_order(keys: Hashes) -> Integers:
    order = np.empty(len(keys), np.int64)
    _kernel.key_order(np.ascontiguousarray(keys), order)
    return order


def split_cells(rows: Spans, delimiter: int, width: int, wanted: Sequence[int]) -> list[tuple[Array, Array]] | None:
    if rows.size * (width - 1) > len(rows.data):  # A wide header over short rows would ask for much memory.
        return None
    data, bounds = np.empty(len(rows.data), np.uint8), np.empty(len(wanted) + 1, np.int64)
    offsets = np.empty((len(wanted), rows.size + 1), np.int32)
    if not _kernel.split_cells(rows, delimiter, width, np.array(wanted, np.int64), data, bounds, offsets):
        return None
    return [(data[bounds[index] : bounds[index + 1]], own) for index, own in enumerate(offsets)]


def read_integers(cells: Spans) -> tuple[Integers, Integers] | None:
    values = np.empty((len(cells.data) + cells.size) // 2, np.int64)
    row_splits = np.empty(cells.size + 1, np.int64)
    return (values[: row_splits[-1]], row_splits) if _kernel.read_integers(cells, values, row_splits) else None


def read_json(rows: Spans, names: Sequence[bytes]) -> list[tuple[Integers, Integers | None]] | None:
    room = len(rows.data) // 2 + 1  # Of which only what is written takes memory.
    members = tuple((name, np.empty(room, np.int64), np.empty(rows.size + 1, np.int64)) for name in names)
    are_lists = _kernel.read_json(rows, members)
    if are_lists is None:
        return None
    return [
        (values[: splits[-1]], splits if is_list else None)
        for (_, values, splits), is_list in zip(members, are_lists, strict=True)
    ]


def read_files(paths: Sequence[str], sizes: Sequence[int]) -> list[bytes | None]:
    read_sizes, joined = np.array(sizes, np.int64), np.empty(sum(sizes) + 1, np.uint8)
    _kernel.read_files(tuple(os.fsencode(path) + b"\0" for path in paths), read_sizes, joined)
    contents = io.BytesIO(joined.data)
    return [None if size < 0 else contents.read(size) for size in read_sizes.tolist()]


def read_jpeg(data: Buffer) -> FlawlessJpeg | None:
    found = _kernel.read_jpeg(data)
    return FlawlessJpeg(*found) if found else None


def has_bad_jpeg_code(data: Buffer) -> bool:
    return _kernel.read_jpeg(data) is False


def find(data: Buffer, byte: int) -> Integers:
    parts, start = [], 0
    while True:
        places = np.empty(_PLACES, np.int64)
        count = _kernel.find(data, byte, start, places)
        parts.append(places[:count])
        if count < _PLACES:
            return np.concatenate(parts)
        start = int(places[-1]) + 1


def resize(pixels: Array, down: Taps, along: Taps) -> Array:
    _, width, channels = pixels.shape
    resized = np.empty((len(down.starts), len(along.starts), channels), np.uint8)
    _kernel.resize(np.ascontiguousarray(pixels), width, channels, down, along, resized)
    return resized


@functools.cache
def _has_libjpeg() -> bool:
    """Binds the kernel to the libjpeg-turbo in Pillow, and tests that it decodes a small JPEG just as Pillow does."""
    from PIL import Image, _imaging

    _kernel.open_libjpeg(os.fsencode(_imaging.__file__))
    file, decoded, done = io.BytesIO(), np.zeros((1, 16, 24, 3), np.uint8), np.zeros(1, np.bool_)
    Image.frombytes("RGB", (24, 16), (bytes(range(251)) * 5)[: decoded.size]).save(file, "JPEG")
    whole_image = np.array([[0, 16, 16, 0, 0, 24, 24, 0, 0, 1, 1]])
    _kernel.crop_jpegs((file.getvalue(),), whole_image, decoded.shape[1:], decoded, done)
    if done[0] and np.array_equal(decoded[0], np.asarray(Image.open(file))):
        return True
    logging.getLogger("shardmill").warning(
        "This Pillow has no libjpeg-turbo 3 that Shardmill can use, so JPEGs are cropped and resized more slowly. "
        "The pixels are the same. Pillow's own wheels have one."
    )
    return False


def measure_jpegs(files: tuple[Buffer, ...]) -> Integers:
    shapes = np.zeros((len(files), 3), np.int64)
    if _has_libjpeg():
        _kernel.measure_jpegs(files, shapes)
    return shapes


def crop_jpegs(files: tuple[Buffer, ...], cuts: Integers, out: Array) -> Flags:
    done = np.zeros(len(files), np.bool_)
    if _has_libjpeg():
        _kernel.crop_jpegs(files, cuts, out.shape[1:], out, done)
    return done


@functools.lru_cache(maxsize=64)
def _repeated(count: int, repeats: int) -> Integers:
    """Gives a read-only array that takes no memory. Most features of most batches share one."""
    return np.ndarray(repeats, np.int64, np.int64(count).data, strides=0)


def _counts(usual: int, repeats: int, rest: bytearray) -> Integers:
    """Expands the kernel's counts: one that the first records repeat, and then the rest as they are."""
    if repeats == 1 and not rest:
        return np.array([usual])
    same = _repeated(usual, repeats)
    return np.concatenate([same, np.frombuffer(rest, np.int64)]) if rest else same


def _parsed(kind: Kind, values: Any, counts: Integers, steps: Integers) -> Parsed:
    if isinstance(values, tuple):
        return Parsed(np.frombuffer(values[0], np.uint8), counts, steps, np.frombuffer(values[1], np.int64))
    return Parsed(values if kind is Kind.BYTES else np.frombuffer(values, kind.dtype), counts, steps)


def parse(
    records: Spans, wanted: tuple[tuple[bytes, Kind], ...], sequences: bool, joined: Container[bytes] = ()
) -> list[Parsed]:
    flagged = tuple((name, kind, name in joined) for name, kind in wanted)
    result = _kernel.parse(records, flagged, sequences, _allocate_objects)
    if isinstance(result, tuple):
        index, feature, found = result
        raise (BadRecord.wrong_kind(index, *wanted[feature], Kind(found)) if found else BadRecord.malformed(index))
    return [
        _parsed(kind, values, _counts(*counts), np.frombuffer(steps, np.int64) if sequences else _NO_STEPS)
        for (_, kind), (values, counts, steps) in zip(wanted, result, strict=True)
    ]


def count_integers(records: Spans, name: bytes) -> Integers:
    counts = np.empty(records.size, np.int64)
    done = _kernel.count_integers(records, name, counts)
    if done < records.size:
        raise BadRecord.malformed(done)
    return counts
