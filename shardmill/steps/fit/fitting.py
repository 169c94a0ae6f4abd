"""Runs a config's fitters over its rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.steps.choose.rows import HeldRows
from shardmill.steps.fit.base import Fitter
from shardmill.steps.fit.classes import ClassFitter
from shardmill.steps.fit.dates import DateOrderFitter
from shardmill.steps.monitor import Monitor, Phase
from shardmill.steps.read.elements import Element, RowParser
from shardmill.validation.table import Cells
from shardmill.validation.validated import Validated
from shardmill.versions.output import Output

FITTERS: tuple[type[Fitter[Any, Any]], ...] = (ClassFitter, DateOrderFitter)

Fitters = Mapping[str, Fitter[Any, Any]]
States = dict[str, Any]
"""Like the fitters, they go by the feature's name."""


class FitPlan(NamedTuple):
    """When each of a config's fitters runs."""

    on_cells: Fitters
    """They see every readable row, in a pass of their own over the sources."""
    on_chosen: Fitters
    """They see the rows that were not dropped, once those have been validated."""


def plan_fitters(config: Config) -> FitPlan:
    """Finds the fitters that a config needs. Where no row is dropped, one pass over the cells serves all."""
    early: dict[str, Fitter[Any, Any]] = {}
    late: dict[str, Fitter[Any, Any]] = {}
    for name, feature in config.features.items():
        for kind in FITTERS:
            if kind.is_needed(feature):
                fitters = late if kind.sees_chosen_rows else early
                fitters[name] = kind(name, feature)
    is_computed = any(fitter.feature.expression for fitter in late.values())
    if config.where or config.dedupe or config.stratify or is_computed:
        return FitPlan(early, late)
    return FitPlan(early | late, {})


def accumulate(element: Element, fitters: Fitters, parser: RowParser, monitor: Monitor) -> States:
    """Parses the columns that the fitters need, and gives each its own."""
    parsed = parser.parse(element, {name: fitter.feature for name, fitter in fitters.items()})
    monitor.advance(Phase.FIT, len(parsed.rows.lines))
    return {name: fitters[name].accumulate(columns) for name, columns in parsed.cells.items()}


def accumulate_rejected(part: Validated, cells: Cells, fitters: Fitters) -> States:
    """Learns from the cells of a part's rejected rows, which count although they are not held."""
    rejected = part.findings.rejected
    if not rejected.any():
        return {}
    columns = {name: part.columns_of(name, cells) for name in fitters}
    return {
        name: fitters[name].accumulate([item.filter(rejected) for item in found])
        for name, found in columns.items()
        if found
    }


def accumulate_held(held: HeldRows, fitters: Fitters, features: Features) -> States:
    part = held.load(features).part
    kept = {name: part.converted[name].filter(part.findings.accepted) for name in fitters}
    states = {name: fitter.accumulate([kept[name]]) for name, fitter in fitters.items()}
    return merge_states([states, held.rejected_states], fitters)


def merge_states(parts: Iterable[States], fitters: Fitters) -> States:
    merged: States = {}
    for part in parts:
        for name, state in part.items():
            merged[name] = fitters[name].merge(merged[name], state) if name in merged else state
    return merged


def finish(parts: Iterable[States], fitters: Fitters, features: Features, output: Output) -> Features:
    """Completes the features with their fitted values."""
    states = merge_states(parts, fitters)
    return features | {name: fitter.apply(fitter.finish(states.get(name), output)) for name, fitter in fitters.items()}
