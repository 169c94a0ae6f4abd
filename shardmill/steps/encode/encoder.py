"""The steps that take a block to runs of records: in one go, or by way of held rows."""

from __future__ import annotations

import dataclasses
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
from shardmill.steps.counts import RowReport
from shardmill.steps.encode.validator import BlockReport, BlockValidator
from shardmill.steps.fit.fitting import Fitters, accumulate_rejected
from shardmill.steps.hashing import shuffle_keys
from shardmill.steps.read.elements import Element
from shardmill.steps.rows.held import HeldRows
from shardmill.steps.rows.valid import ValidRows
from shardmill.steps.rules import checked_features, compared_features
from shardmill.steps.shuffle.lineage import encode_places
from shardmill.steps.shuffle.runs import Run, make_runs
from shardmill.steps.stash import Stash
from shardmill.validation.files.loading import Memo
from shardmill.validation.fitted.index import as_dictionary
from shardmill.validation.fitted.vocabulary import Vocabularies
from shardmill.validation.handlers import record_columns
from shardmill.validation.validated import Validated

EncoderOutput = Run | HeldRows | totals.SplitTotals | RowReport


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


def encode_records(
    rows: ValidRows, config: Config, vocabularies: Vocabularies, stash: Stash
) -> Iterator[EncoderOutput]:
    """Yields the rows' totals and notices, and a run for each of their splits."""
    accepted = rows.part.findings.accepted.copy()
    columns = record_columns(rows.part, vocabularies)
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


def encode_block(
    element: Element,
    features: Features,
    validator: BlockValidator,
    vocabularies: Vocabularies,
    stash: Stash,
    memo: Memo | None,
) -> Iterator[EncoderOutput | BlockReport]:
    """Validates and encodes in one go, where no row depends on the others. It holds only what the checks compare."""
    checked = checked_features(validator.config)
    for item in validator.validate(element, features, memo):
        if isinstance(item, BlockReport):
            yield item
        elif item.rows.part.findings.accepted.any():
            yield from encode_records(item.rows, validator.config, vocabularies, stash)
            if checked:
                yield HeldRows.of(item.rows, stash, checked)


def encode_held(
    held: HeldRows, features: Features, config: Config, vocabularies: Vocabularies, stash: Stash
) -> Iterator[EncoderOutput]:
    if (rows := held.load(features)).part.findings.accepted.any():
        yield from encode_records(rows, config, vocabularies, stash)


def _only_counted(config: Config) -> list[str]:
    """Names the single strings that, once held, are only counted and turned into ids, and never compared or hashed."""
    compared = compared_features(config)
    return [
        name
        for name, feature in config.features.items()
        if feature.vocabulary_options and feature.holds_strings and not feature.dimensions and name not in compared
    ]


def hold_rows(
    element: Element, features: Features, fitters: Fitters, validator: BlockValidator, stash: Stash, memo: Memo | None
) -> Iterator[HeldRows | BlockReport]:
    """Yields the parts of a block that `where` has left, and then the block's report."""
    for item in validator.validate(element, features, memo):
        if isinstance(item, BlockReport):
            yield item
            continue
        converted = item.rows.part.converted
        for name in _only_counted(validator.config):  # They are then smaller, and each value is hashed less often.
            converted[name] = as_dictionary(converted[name])
        states = accumulate_rejected(item.rows.part, item.cells, fitters)
        yield dataclasses.replace(HeldRows.of(item.rows, stash), rejected_states=states)
