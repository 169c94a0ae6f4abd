"""Example encoding, record framing and hashing, for many rows at a time.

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
from typing import Any

import numpy as np

from shardmill.codec.data import (
    FRAME_OVERHEAD,
    Array,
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

_VARINT_STEPS = 1 << np.arange(7, 35, 7)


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
    """Gives the module that does the work: `native` or `reference`."""
    native = None if os.environ.get("SHARDMILL_CODEC") == "reference" else _load_native()
    return native or importlib.import_module("shardmill.codec.reference")


def _by_name(columns: Iterable[Column]) -> tuple[Column, ...]:
    return tuple(sorted(columns, key=lambda column: column.name))


def pack(columns: Iterable[Column], rows: int) -> Spans:
    """Packs each row's values as an Example would store them, but without the features' names or a frame."""
    return backend().pack(_by_name(columns), rows)


def expand(rows: Spans, names: Iterable[bytes]) -> tuple[Buffer, Integers, Integers]:
    """Expands packed rows into framed Examples, given the names of the columns that they were packed from.

    Returns the frames end to end, the offsets between them, and where each packed row ends. Its span may go on.
    """
    return backend().expand(rows, _listed(tuple(names)))


@functools.lru_cache(16)
def _listed(names: tuple[bytes, ...]) -> Spans:
    return Spans.of(sorted(names))


def frame_sizes(rows: Spans) -> Integers:
    """Measures the frames that packed rows will become."""
    sizes = np.frombuffer(join(rows._replace(ends=rows.starts + 4)), "<u4").astype(np.int64)
    return sizes + np.searchsorted(_VARINT_STEPS, sizes, "right") + (2 + FRAME_OVERHEAD)


def encode(columns: Sequence[Column], rows: int, order: Integers) -> tuple[bytes, Integers]:
    """Encodes the rows named by `order` as framed Examples. Returns them end to end, and the offsets between them."""
    frames, offsets, _ = expand(pack(columns, rows).select(order), (column.name for column in columns))
    return bytes(frames), offsets


def read_numbers(cells: Spans, dtype: np.dtype[Any]) -> tuple[Array, Flags]:
    """Parses cells such as `-12` or `2.50` as int64 or float64, and flags those that it has read. It may leave any."""
    return backend().read_numbers(cells, dtype)


def hash_rows(columns: Iterable[Column], rows: int, seed: int) -> Hashes:
    """Hashes each row's values to 64 bits, taking the columns in the byte order of their names."""
    return backend().hash_rows(_by_name(columns), rows, seed)


def join(spans: Spans) -> bytes:
    """Copies the spans' bytes end to end."""
    return backend().join(spans)


def gather(shards: Iterable[IndexedFrames], firsts: Integers, numbers: Integers) -> Spans:
    """Copies frames by number, where each shard's count from its `firsts`. One that its index misplaces is empty."""
    return backend().gather(tuple(shards), firsts, numbers)


def pad(rows: Spans, blank: bytes) -> Array:
    """Writes each row over the start of a copy of `blank`, which none is longer than. Returns a matrix of uint8."""
    return backend().pad(rows, blank)


def permute(positions: Integers, size: int, window: int, seed: int) -> Integers:
    """Maps positions through a permutation of each window of [0, size). It needs no table."""
    return backend().permute(positions, size, window, seed)


def scan(data: Buffer) -> tuple[Integers, bool]:
    """Finds the whole frames that start `data`. Returns their offsets, and whether a damaged length follows."""
    return backend().scan(data)


def check(frames: Spans) -> Flags:
    """Checks that each span is exactly one frame, with both checksums right."""
    return backend().check(frames)


def index_values(values: Spans) -> tuple[Finder, Integers]:
    """Indexes byte strings. Gives a function that finds others among them, and for each the first that equals it."""
    return backend().index_values(values)


def key_order(keys: Hashes) -> Integers:
    """Gives the order that sorts the keys, as a stable `argsort` does."""
    return backend().key_order(keys)


def split_cells(rows: Spans, delimiter: int, width: int, wanted: Sequence[int]) -> list[tuple[Array, Array]] | None:
    """Splits rows at every delimiter. Gives each wanted column's cells end to end, and the int32 offsets between them.

    It may decline by returning None, and always does unless each row has `width` cells.
    """
    return backend().split_cells(rows, delimiter, width, wanted)


def read_integers(cells: Spans) -> tuple[Integers, Integers] | None:
    """Parses cells like `5 6 8` or `[5, 6, 8]` into values and row splits.

    It may decline by returning None, and always does for cells of any other form.
    """
    return backend().read_integers(cells)


def read_json(rows: Spans, names: Sequence[bytes]) -> list[tuple[Integers, Integers | None]] | None:
    """Parses the named members of JSON objects into values and, for a list, row splits.

    It may decline by returning None, and always does unless each member is an integer in every row, or a list of
    integers in every row.
    """
    return backend().read_json(rows, names)


def read_files(paths: Sequence[str], sizes: Sequence[int]) -> list[bytes | None]:
    """Reads small files from a disk. It may decline any with None, and does unless it can be read and has its size."""
    return backend().read_files(paths, sizes)


def read_jpeg(data: Buffer) -> FlawlessJpeg | None:
    """Follows every code of a baseline JPEG to its end. It may decline by returning None, and does for any flaw."""
    return backend().read_jpeg(data)


def has_bad_jpeg_code(data: Buffer) -> bool:
    """Looks in a baseline JPEG for a code that no encoder writes. Only the kernel can, so it must decide no bytes."""
    return backend().has_bad_jpeg_code(data)


def find(data: Buffer, byte: int) -> Integers:
    """Finds every offset that holds the byte."""
    return backend().find(data, byte)


def resize(pixels: Array, down: Taps, along: Taps) -> Array:
    """Resizes uint8 pixels of [height, width, 1 to 4 channels], down the columns and then along the rows."""
    return backend().resize(pixels, down, along)


def measure_jpegs(files: Iterable[Buffer]) -> Integers:
    """Reads the (height, width, channels) of grey or YCbCr JPEGs. It may decline a file with zeros, and does others."""
    return backend().measure_jpegs(tuple(files))


def crop_jpegs(files: Iterable[Buffer], cuts: Integers, out: Array) -> Flags:
    """Decodes a window of each JPEG, and resizes it into `out`, which is uint8 [files, height, width, 1 or 3].

    A row of `cuts` is a window of `media.windows`, how many times smaller to decode the image, and whether to smooth
    its colours. Returns which files are done. It may decline any, and does one whose row is zeros.
    """
    return backend().crop_jpegs(tuple(files), cuts, out)


def parse(
    records: Spans, kinds: Mapping[str, Kind], *, sequences: bool = False, joined: Iterable[str] = ()
) -> dict[str, Parsed]:
    """Parses the named features of each Example, or feature lists of each SequenceExample. Raises BadRecord.

    The bytes values of the `joined` features come end to end with their offsets, and not as an object each.
    """
    names = sorted(kinds)  # Code point order is UTF-8's byte order.
    wanted = tuple((name.encode(), kinds[name]) for name in names)
    parsed = backend().parse(records, wanted, sequences, set(map(str.encode, joined)))
    return dict(zip(names, parsed, strict=True))


def count_integers(records: Spans, name: str) -> Integers:
    """Counts the values in each Example's int64 list, or 0 if it has none. The records must be ones that `parse` takes.

    The kernel does not decode the values, so it is many times as fast as `parse`.
    """
    return backend().count_integers(records, name.encode())
