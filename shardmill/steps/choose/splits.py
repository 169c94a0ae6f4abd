"""Gives each row its split."""

from __future__ import annotations

import itertools
import math

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.data import Integers
from shardmill.errors import ConfigError
from shardmill.reasons import Reason
from shardmill.sources import SPLIT_FROM
from shardmill.spec.config import Config
from shardmill.spec.features import String, image_dimension
from shardmill.steps import hashing
from shardmill.validation import text
from shardmill.validation.findings import Fault
from shardmill.validation.table import Validated
from shardmill.validation.vectors import items_of

Splits = dict[str, Integers]
"""The rows of each split, in rising order."""

_MOST_SPLITS = 100


def check_split_count(count: int) -> None:
    if count > _MOST_SPLITS:
        raise ConfigError(f"There are over {_MOST_SPLITS} splits. Check that `split_from` names the right column.")


def split_by_hash(part: Validated, config: Config) -> Splits:
    """Deals the accepted rows out by the shares in `splits`."""
    accepted = part.findings.accepted
    shares = {name: share for name, share in sorted(config.splits.items()) if share}
    if len(shares) == 1:
        return {next(iter(shares)): np.flatnonzero(accepted)}
    every = [name for name, feature in part.features.items() if not image_dimension(feature, part.features)]
    hashes = hashing.hash_features(part, config.split_by or config.key or every, hashing.SPLIT_SEED)
    *ends, total = itertools.accumulate(shares.values())
    which = np.searchsorted(np.array([math.floor(end / total * 2**64) for end in ends], np.uint64), hashes, "right")
    return {name: np.flatnonzero(accepted & (which == index)) for index, name in enumerate(shares)}


def split_by_name(part: Validated, column: pa.Array) -> Splits:
    """Puts each accepted row in the split that a column names, and rejects the rows that name none."""
    names = text.trim(text.from_any(items_of([column], String(type="string")).values))
    is_name = text.matches(names, r"\A\w{1,99}\z")
    part.findings.reject(SPLIT_FROM, Fault(text.is_empty(names), Reason("is empty")))
    part.findings.reject(SPLIT_FROM, Fault(~is_name, Reason("is not letters, digits and _ alone")))
    accepted = np.flatnonzero(part.findings.accepted)
    encoded = names.take(accepted).dictionary_encode()
    check_split_count(len(encoded.dictionary))
    which = arrow.numbers(encoded.indices)
    return {name.decode(): accepted[which == index] for index, name in enumerate(encoded.dictionary.to_pylist())}
