"""Runs a config's fitters over its rows."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa
import xxhash

from shardmill.codec import arrow
from shardmill.codec.data import Hashes
from shardmill.spec.choosing.dependencies import fitted_on
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.spec.features.sharing import with_shared_fits
from shardmill.steps import hashing
from shardmill.steps.fit.base import FitBlock, Fitter, Sees
from shardmill.steps.fit.classes import ClassFitter
from shardmill.steps.fit.dates import DateOrderFitter
from shardmill.steps.fit.numbers import BucketsFitter, MeanFitter, MedianFitter, ScaleFitter
from shardmill.steps.monitor import Monitor, Phase
from shardmill.steps.read.elements import Element, RowParser
from shardmill.steps.rows.held import HeldRows
from shardmill.steps.rules import compared_features, drop_reasons, row_rules
from shardmill.steps.stash import StashedObject
from shardmill.validation.table import Cells
from shardmill.validation.validated import Validated
from shardmill.versions.output import Output

FITTERS: tuple[type[Fitter[Any]], ...] = (
    ClassFitter,
    DateOrderFitter,
    MeanFitter,
    MedianFitter,
    ScaleFitter,
    BucketsFitter,
)

Fitters = Sequence[Fitter[Any]]
States = dict[int, Any]
"""By the index of their fitter."""


class FitPlan(NamedTuple):
    """What a build has to fit, and when."""

    on_cells: Fitters
    """They see every readable row, in a pass of their own over the sources."""
    on_chosen: Fitters
    """They see the rows that ChooseRows holds."""
    vocabularies: list[str]
    holds_rows: bool
    """Whether the build needs ChooseRows."""


def plan_fitting(config: Config, features: Features) -> FitPlan:
    """Finds the fitters that some features need. `features` are the config's, with what is remembered of them."""
    fitters = [
        kind(name, feature)
        for kind in FITTERS
        for name, feature in features.items()
        if kind.is_needed(feature) and not feature.leader
    ]
    later = [fitter for fitter in fitters if fitter.sees is not Sees.READABLE]
    vocabularies = [name for name, feature in features.items() if feature.vocabulary_options and not feature.leader]
    holds_rows = bool(
        row_rules(config)
        or (later and any(lookup.as_of for lookup in config.lookups.values()))  # The order of dates must be known.
        or (vocabularies and not config.fit_from)
        or any(drop_reasons(config) or fitter.sees is Sees.FIT_ON or fitter.feature.expression for fitter in later)
    )
    if not holds_rows:  # No row is dropped, so one pass over the cells serves all.
        return FitPlan(fitters, [], vocabularies, holds_rows)
    compared = compared_features(config)
    later = [
        replace(fitter, is_compared=fitter.name in compared) if isinstance(fitter, ClassFitter) else fitter
        for fitter in later
    ]
    return FitPlan([fitter for fitter in fitters if fitter.sees is Sees.READABLE], later, vocabularies, holds_rows)


def accumulate(element: Element, fitters: Fitters, parser: RowParser, monitor: Monitor) -> States:
    """Parses the columns that the fitters need, and gives each its own."""
    parsed = parser.parse(element, {fitter.name: fitter.feature for fitter in fitters})
    monitor.advance(Phase.FIT, len(parsed.rows.lines))
    return {
        index: fitter.accumulate(FitBlock(parsed.cells[fitter.name]))
        for index, fitter in enumerate(fitters)
        if fitter.name in parsed.cells
    }


def accumulate_rejected(part: Validated, cells: Cells, fitters: Fitters) -> States:
    """Collects the classes of a part's rejected rows, which get ids too, although those rows are not held."""
    rejected, states = part.findings.rejected, {}
    if rejected.any():
        for index, fitter in enumerate(fitters):
            if fitter.sees is Sees.NOT_DROPPED and (columns := part.columns_of(fitter.name, cells)):
                states[index] = fitter.accumulate(FitBlock([column.filter(rejected) for column in columns]))
    return states


def accumulate_held(held: HeldRows, fitters: Fitters, config: Config) -> States:
    rows = held.load(
        config.features,
        [*config.key, *(name for fitter in fitters for name in fitted_on(fitter.name, config.features))],
    )
    records = rows.members(config.fit_on)

    @functools.cache
    def row_hashes() -> Hashes:
        if config.key:
            return hashing.hash_features(rows.part, config.key, hashing.SAMPLE_SEED)[records]
        return hashing.hash_numbers(rows.row_numbers[records], hashing.SAMPLE_SEED)

    def block_for(fitter: Fitter[Any]) -> FitBlock:
        column: pa.Array = rows.part.converted[fitter.name]
        if fitter.sees is Sees.FIT_ON:
            return FitBlock([column.take(arrow.number_array(records))], row_hashes)
        return FitBlock([column.filter(rows.part.findings.accepted)])

    def state_of(name: str, fitter: Fitter[Any]) -> Any:
        """Gives a leader's fitter the values of a feature that shares its fit, as a sequence of its own values."""
        seed, sequence = xxhash.xxh64_intdigest(name.encode()), {"shape": (None, fitter.feature.stride)}
        column = rows.part.converted[name].take(arrow.number_array(records))
        block = FitBlock([column], lambda: hashing.hash_numbers(row_hashes(), seed))
        return replace(fitter, feature=fitter.feature.model_copy(update=sequence)).accumulate(block)

    states = [{index: fitter.accumulate(block_for(fitter)) for index, fitter in enumerate(fitters)}]
    for index, fitter in enumerate(fitters):
        states += [{index: state_of(name, fitter)} for name in fitted_on(fitter.name, config.features)[1:]]
    return merge_states([*states, held.rejected_states], fitters)


def merge_states(parts: Iterable[States], fitters: Fitters) -> States:
    merged: States = {}
    for part in parts:
        for index, state in part.items():
            merged[index] = fitters[index].merge(merged[index], state) if index in merged else state
    return merged


def finish(parts: Iterable[StashedObject], fitters: Fitters, features: Features, output: Output) -> Features:
    """Completes the features with their fitted values."""
    states, features = merge_states((part.load() for part in parts), fitters), dict(features)
    for index, fitter in enumerate(fitters):
        features[fitter.name] = fitter.finish(states.get(index), features[fitter.name], output)
    return with_shared_fits(features)
