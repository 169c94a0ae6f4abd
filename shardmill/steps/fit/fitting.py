"""Runs a config's fitters over its rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from shardmill.spec.features import Features
from shardmill.steps.fit.base import Fitter
from shardmill.steps.fit.classes import ClassFitter
from shardmill.steps.fit.dates import DateOrderFitter
from shardmill.steps.monitor import Monitor, Phase
from shardmill.steps.read.elements import Element, RowParser
from shardmill.versions.output import Output

FITTERS: tuple[type[Fitter[Any, Any]], ...] = (ClassFitter, DateOrderFitter)

Fitters = Mapping[str, Fitter[Any, Any]]
States = dict[str, Any]
"""Like the fitters, they go by the feature's name."""


def fitters_of(features: Features) -> Fitters:
    return {
        name: kind(name, feature) for kind in FITTERS for name, feature in features.items() if kind.is_needed(feature)
    }


def accumulate(element: Element, fitters: Fitters, parser: RowParser, monitor: Monitor) -> States:
    """Parses the columns that the fitters need, and gives each its own."""
    parsed = parser.parse(element, {name: fitter.feature for name, fitter in fitters.items()})
    monitor.advance(Phase.FIT, len(parsed.rows.lines))
    return {name: fitters[name].accumulate(columns) for name, columns in parsed.cells.items()}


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
