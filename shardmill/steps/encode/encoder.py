"""Encodes a block's valid rows as runs of records, and measures them on the way."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from shardmill import messages
from shardmill.codec import arrow
from shardmill.codec.data import Column, Integers
from shardmill.errors import DataError
from shardmill.spec.config import Config
from shardmill.spec.features import Features, in_records
from shardmill.statistics import totals
from shardmill.steps.choose import overlap
from shardmill.steps.choose.duplicates import report_duplicates
from shardmill.steps.choose.rows import HeldRows, ValidRows
from shardmill.steps.counts import RowReport
from shardmill.steps.encode.validator import BlockReport, BlockValidator
from shardmill.steps.hashing import shuffle_keys
from shardmill.steps.read.elements import Element
from shardmill.steps.shuffle.exchange import NoteRun
from shardmill.steps.shuffle.keys import key_runs
from shardmill.steps.shuffle.lineage import encode_places
from shardmill.steps.shuffle.runs import Run, make_runs
from shardmill.steps.stash import Stash
from shardmill.validation.fitted.vocabulary import Vocabularies
from shardmill.validation.validated import Validated

Output = Run | NoteRun | totals.SplitTotals | RowReport


def _greatest(part: Validated, name: str, rows: Integers) -> float:
    values = part.converted[name].take(arrow.number_array(rows))
    greatest = pc.max(values.flatten() if arrow.is_list(values.type) else values).as_py()
    return -math.inf if greatest is None or math.isnan(greatest) else greatest


def measure(rows: ValidRows, columns: dict[str, Column]) -> totals.SplitTotals:
    """Takes the exact statistics of each feature in each split."""
    found, part = {}, rows.part
    for split, chosen in rows.splits.items():
        if not len(chosen):
            continue
        for name, feature in in_records(part.features).items():
            found[split, name] = totals.of_column(columns[name], part.size, chosen, feature)
        for name, feature in part.features.items():
            if not feature.store:
                absent = arrow.flags(part.converted[name].is_null())[chosen]
                found[split, name] = totals.Totals(missing=int(np.count_nonzero(absent)))
            elif feature.fitted_values.boundaries and feature.stride == 1:
                found[split, name] = found[split, name]._replace(unbucketed_max=_greatest(part, name, chosen))
        for name, defaulted in part.findings.defaulted.items():
            count = np.count_nonzero(defaulted if len(chosen) == part.size else defaulted[chosen])
            found[split, name] = found[split, name]._replace(defaulted=int(count))
        for name, truncated in part.findings.truncated.items():
            found[split, name] = found[split, name]._replace(truncated=int(np.count_nonzero(truncated[chosen])))
        for name, (at_rows, positions) in part.findings.defaulted_at.items():
            positions = positions[np.isin(at_rows, chosen, kind="table")]
            if len(positions):
                counts = np.bincount(positions, minlength=part.features[name].stride)
                found[split, name] = found[split, name]._replace(defaulted_at=counts)
    return found


def encode_records(rows: ValidRows, config: Config, vocabularies: Vocabularies, stash: Stash) -> Iterator[Output]:
    """Yields the rows' totals and notices, and a run for each of their splits."""
    accepted = rows.part.findings.accepted.copy()
    columns = {name: arrow.to_column(name, array) for name, array in rows.part.stored(vocabularies).items()}
    if (accepted != rows.part.findings.accepted).any():  # It is too late for a reject, since the row has been counted.
        row, name, reason = next(reject for reject in rows.part.findings.rejects() if accepted[reject[0]])
        value = messages.quote(rows.part.converted[name][row].as_py())
        raise DataError(f"On line {rows.lines[row]}, feature {name!r} {reason.text}: {value}.\n{reason.remedy}")
    yield measure(rows, columns)
    if notices := rows.part.findings.notices():
        yield RowReport(notices=notices)
    keys = shuffle_keys(rows.part, rows.row_numbers, config)
    places = encode_places(rows.sources, rows.lines) if config.lineage else None
    yield from make_runs(list(columns.values()), keys, rows.splits, rows.first_row, stash, places)


def encode_checks(rows: ValidRows, config: Config, stash: Stash) -> Iterator[Output]:
    """Yields the runs that the checks of `key` and `max_overlap` need."""
    if config.key:
        yield from key_runs(rows, config.key, stash)
    if config.checks and config.checks.max_overlap:
        yield from overlap.send_values(rows, config.checks.max_overlap.by, stash)


def encode_rows(rows: ValidRows, config: Config, vocabularies: Vocabularies, stash: Stash) -> Iterator[Output]:
    if rows.part.findings.accepted.any():
        yield from encode_records(rows, config, vocabularies, stash)
        yield from encode_checks(rows, config, stash)


def encode_block(
    element: Element, features: Features, validator: BlockValidator, vocabularies: Vocabularies, stash: Stash
) -> Iterator[Output | BlockReport]:
    """Validates and encodes in one go, where no row's fate depends on the others."""
    for item in validator.validate(element, features):
        if isinstance(item, BlockReport):
            yield item
        else:
            yield from encode_rows(item.rows, validator.config, vocabularies, stash)


def encode_held(
    held: HeldRows, features: Features, config: Config, vocabularies: Vocabularies, stash: Stash
) -> Iterator[Output]:
    rows = held.load(features)
    if held.duplicates:
        yield report_duplicates(held, rows)
    yield from encode_rows(rows, config, vocabularies, stash)
