"""The hashes that decide a record's split and its place. docs/contributing/format.md defines them."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from shardmill import codec
from shardmill.codec import arrow
from shardmill.codec.data import Column, Hashes, Integers, Kind
from shardmill.spec.config import Config
from shardmill.validation.handlers import identity_of
from shardmill.validation.validated import Validated

SPLIT_SEED = int.from_bytes(b"split", "big")
DRAW_SEED = int.from_bytes(b"draw", "big")
SAMPLE_SEED = int.from_bytes(b"sample", "big")
_CHECK_SEED = int.from_bytes(b"check", "big")
SHUFFLE_SEED = int.from_bytes(b"shuffle", "big")


def hash_features(part: Validated, names: Iterable[str], seed: int) -> Hashes:
    columns = [arrow.to_column(name, identity_of(name, part)) for name in names]
    return codec.hash_rows(columns, part.size, seed)


def hash_numbers(numbers: Integers | Hashes, seed: int) -> Hashes:
    return codec.hash_rows([Column(b"", Kind.INT64, np.ascontiguousarray(numbers).view(np.int64))], len(numbers), seed)


def shuffle_keys(part: Validated, row_numbers: Integers, config: Config) -> Hashes:
    """Gives each row the number by which its split is sorted."""
    if not config.shuffle:
        return row_numbers.astype(np.uint64)
    # Hashed first: XXH64 adds its seed to its input early, so nearby seeds would give related orders.
    seed = int(hash_numbers(np.array([config.seed], np.uint64), SHUFFLE_SEED)[0])
    return hash_features(part, config.key, seed) if config.key else hash_numbers(row_numbers, seed)


def hash_twice(part: Validated, names: Iterable[str], salt: int = 0) -> tuple[Hashes, Hashes]:
    """Gives each row two hashes of some features. Values are taken to be equal if all 128 bits are."""
    columns = [arrow.to_column(name, identity_of(name, part)) for name in names]
    columns.append(Column(b"", Kind.INT64, np.full(part.size, salt)))
    return codec.hash_rows(columns, part.size, 0), codec.hash_rows(columns, part.size, _CHECK_SEED)
