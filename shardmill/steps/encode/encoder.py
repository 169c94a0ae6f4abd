"""Encodes a block's valid rows as runs of records, and measures them on the way."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from shardmill.codec import arrow
from shardmill.codec.data import Column
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.statistics import totals
from shardmill.steps.encode.validator import BlockReport, BlockValidator, ValidRows
from shardmill.steps.hashing import shuffle_keys
from shardmill.steps.read.elements import Element
from shardmill.steps.shuffle.keys import key_runs
from shardmill.steps.shuffle.runs import Run, make_runs
from shardmill.steps.stash import Stash


def measure(rows: ValidRows, columns: dict[str, Column]) -> totals.SplitTotals:
    """Takes the exact statistics of each feature in each split."""
    found, part = {}, rows.part
    for split, chosen in rows.splits.items():
        for name, feature in part.features.items():
            found[split, name] = totals.of_column(columns[name], part.size, chosen, feature)
        for name, defaulted in part.findings.defaulted.items():
            count = np.count_nonzero(defaulted if len(chosen) == part.size else defaulted[chosen])
            found[split, name] = found[split, name]._replace(defaulted=int(count))
        for name, (at_rows, positions) in part.findings.defaulted_at.items():
            positions = positions[np.isin(at_rows, chosen, kind="table")]
            if len(positions):
                counts = np.bincount(positions, minlength=part.features[name].stride)
                found[split, name] = found[split, name]._replace(defaulted_at=counts)
    return found


def encode_rows(rows: ValidRows, config: Config, stash: Stash) -> Iterator[Run | totals.SplitTotals]:
    """Yields the rows' totals, a run for each of their splits, and a run of their keys if the config has a `key`."""
    columns = {name: arrow.to_column(name, array) for name, array in rows.part.stored.items()}
    yield measure(rows, columns)
    keys = shuffle_keys(rows.part, rows.row_numbers, config)
    yield from make_runs(list(columns.values()), keys, rows.splits, int(rows.row_numbers[0]), stash)
    if config.key:
        yield from key_runs(rows, config.key, config.folder, stash)


def encode_block(
    element: Element, features: Features, validator: BlockValidator, stash: Stash
) -> Iterator[Run | totals.SplitTotals | BlockReport]:
    for item in validator.validate(element, features):
        if isinstance(item, BlockReport):
            yield item
        else:
            yield from encode_rows(item, validator.config, stash)
