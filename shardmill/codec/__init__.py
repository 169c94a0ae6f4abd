"""Example encoding, record framing and hashing, a block at a time.

The C kernel does the work if it was built, and otherwise the reference codec, which gives the
same bytes. Set SHARDMILL_CODEC=reference to choose that one regardless.
"""

from __future__ import annotations

import functools
import importlib
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType

from shardmill.codec.data import (
    Array,
    Buffer,
    Column,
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


@functools.cache
def _load_native() -> ModuleType | None:
    try:
        return importlib.import_module("shardmill.codec.native")
    except ImportError:
        warnings.warn(
            "Shardmill's C kernel is not built, so it is on the slow path. The results are the same. "
            "For full speed, install a C compiler and reinstall Shardmill.",
            RuntimeWarning,
            stacklevel=1,
        )
        return None


def backend() -> ModuleType:
    native = None if os.environ.get("SHARDMILL_CODEC") == "reference" else _load_native()
    return native or importlib.import_module("shardmill.codec.reference")


def _by_name(columns: Iterable[Column]) -> tuple[Column, ...]:
    return tuple(sorted(columns, key=lambda column: column.name))


def encode(columns: Iterable[Column], rows: int, order: Integers) -> tuple[bytes, Integers]:
    """The rows named by `order` as framed Examples, end to end, and the offsets between them."""
    return backend().encode(_by_name(columns), rows, order)


def hash_rows(columns: Iterable[Column], rows: int, seed: int) -> Hashes:
    """A 64-bit hash of each row's values, taking the columns in the byte order of their names."""
    return backend().hash_rows(_by_name(columns), rows, seed)


def join(spans: Spans) -> bytes:
    """The spans' bytes, end to end."""
    return backend().join(spans)


def gather(shards: Iterable[IndexedFrames], firsts: Integers, numbers: Integers) -> Spans:
    """The numbered frames, where each shard's count from its `firsts`. One that its index misplaces is empty."""
    return backend().gather(tuple(shards), firsts, numbers)


def permute(positions: Integers, size: int, window: int, seed: int) -> Integers:
    """Where each position goes, when each window of [0, size) is permuted. It needs no table."""
    return backend().permute(positions, size, window, seed)


def scan(data: Buffer) -> tuple[Integers, bool]:
    """The offsets between the whole frames that start `data`, and whether a damaged length follows."""
    return backend().scan(data)


def check(frames: Spans) -> Flags:
    """Whether each span is exactly one frame, with both checksums right."""
    return backend().check(frames)


def read_integers(cells: Spans) -> tuple[Integers, Integers] | None:
    """The values and row splits of cells like `5 6 8` or `[5, 6, 8]`. It may decline, and does for any other."""
    return backend().read_integers(cells)


def read_json(rows: Spans, names: Sequence[bytes]) -> list[tuple[Integers, Integers | None]] | None:
    """For members that are an integer in every row, or a list of them in every row: the values, and a list's
    row splits. It may decline, and does for any other."""
    return backend().read_json(rows, names)


def read_jpeg(data: Buffer) -> FlawlessJpeg | None:
    """Follows every code of a baseline JPEG to its end. It may decline, and does for any flaw."""
    return backend().read_jpeg(data)


def find(data: Buffer, byte: int) -> Integers:
    """Every offset that holds the byte."""
    return backend().find(data, byte)


def resize(pixels: Array, down: Taps, along: Taps) -> Array:
    """uint8 of [height, width, 3]."""
    return backend().resize(pixels, down, along)


def parse(records: Spans, kinds: Mapping[str, Kind], *, sequences: bool = False) -> dict[str, Parsed]:
    """The named features of each Example, or feature lists of each SequenceExample. Raises BadRecord."""
    names = sorted(kinds)  # Code point order is UTF-8's byte order.
    parsed = backend().parse(records, tuple((name.encode(), kinds[name]) for name in names), sequences)
    return dict(zip(names, parsed, strict=True))
