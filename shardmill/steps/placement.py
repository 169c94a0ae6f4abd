"""Gives each record its split and its shuffle key. These hashes are part of the format: see docs/format.md."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from shardmill import codec
from shardmill.codec import arrow
from shardmill.codec.data import Column, Hashes, Integers, Kind
from shardmill.reasons import Reason
from shardmill.sources import SPLIT_FROM
from shardmill.spec.config import Config
from shardmill.spec.features import String, image_dimension
from shardmill.steps.layout import check_split_count
from shardmill.validation import text
from shardmill.validation.findings import Fault
from shardmill.validation.table import Validated
from shardmill.validation.vectors import items_of

SPLIT_SEED = int.from_bytes(b"split", "big")
SHUFFLE_SEED = int.from_bytes(b"shuffle", "big")


def hash_features(part: Validated, names: Iterable[str], seed: int) -> Hashes:
    columns = [arrow.to_column(name, part.identity(name)) for name in names]
    return codec.hash_rows(columns, len(part.findings.accepted), seed)


def hash_numbers(numbers: Integers | Hashes, seed: int) -> Hashes:
    return codec.hash_rows([Column(b"", Kind.INT64, np.ascontiguousarray(numbers).view(np.int64))], len(numbers), seed)


def shuffle_keys(part: Validated, row_numbers: Integers, config: Config) -> Hashes:
    if not config.shuffle:
        return row_numbers.astype(np.uint64)
    # Hashed first: XXH64 adds its seed to its input early, so nearby seeds would give related orders.
    seed = int(hash_numbers(np.array([config.seed], np.uint64), SHUFFLE_SEED)[0])
    return hash_features(part, config.key, seed) if config.key else hash_numbers(row_numbers, seed)


def rows_by_split(part: Validated, source_split: str | None, config: Config) -> dict[str, Integers]:
    """The accepted rows of each split."""
    accepted = part.findings.accepted
    shares = {name: share for name, share in sorted(config.splits.items()) if share}
    if source_split or len(shares) == 1:
        return {source_split or next(iter(shares)): np.flatnonzero(accepted)}
    every = [name for name, feature in part.features.items() if not image_dimension(feature, part.features)]
    hashes = hash_features(part, config.split_by or config.key or every, SPLIT_SEED)
    *ends, total = itertools.accumulate(shares.values())
    which = np.searchsorted(np.array([math.floor(end / total * 2**64) for end in ends], np.uint64), hashes, "right")
    return {name: np.flatnonzero(accepted & (which == index)) for index, name in enumerate(shares)}


def rows_by_name(part: Validated, column: pa.Array) -> dict[str, Integers]:
    """As `rows_by_split`, where a column names them. It rejects rows that name none."""
    names = text.trim(text.from_any(items_of([column], String(type="string")).values))
    part.findings.reject(SPLIT_FROM, Fault(text.is_empty(names), Reason("is empty")))
    part.findings.reject(
        SPLIT_FROM, Fault(~text.matches(names, r"\A\w{1,99}\z"), Reason("is not letters, digits and _ alone"))
    )
    accepted = np.flatnonzero(part.findings.accepted)
    encoded = names.take(accepted).dictionary_encode()
    check_split_count(len(encoded.dictionary))
    which = arrow.numbers(encoded.indices)
    return {name.decode(): accepted[which == index] for index, name in enumerate(encoded.dictionary.to_pylist())}
