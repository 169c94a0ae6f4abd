"""Settles what only a whole column can show: a label's classes, and whether dates have the day first."""

from __future__ import annotations

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import pyarrow as pa

from shardmill.errors import DataError
from shardmill.spec.features import AnyFeature, Features, Label, Timestamp
from shardmill.steps.elements import open_element
from shardmill.steps.job import Job
from shardmill.validation.converters import LabelConverter
from shardmill.validation.timestamps import DateOrders, find_orders
from shardmill.validation.vectors import items_of
from shardmill.versions.history import History
from shardmill.versions.output import Output

Found = dict[str, Any]


def labels_to_infer(features: Features) -> dict[str, Label]:
    return {name: item for name, item in features.items() if isinstance(item, Label) and item.classes is None}


def unsettled(features: Features) -> Features:
    dates = {name: item for name, item in features.items() if isinstance(item, Timestamp) and not item.format}
    return {**labels_to_infer(features), **dates}


def find_classes(columns: list[pa.Array], feature: Label) -> set[str]:
    converter = LabelConverter(feature)
    names, missing, (not_utf8,), _ = converter.names(converter.present_cells(items_of(columns, feature).values))
    return {name.decode() for name in names.filter(~missing & ~not_utf8.where).unique().to_pylist()}


def _observe(columns: list[pa.Array], feature: AnyFeature) -> Any:
    assert isinstance(feature, Label | Timestamp)
    return (
        find_classes(columns, feature) if isinstance(feature, Label) else find_orders(items_of(columns, feature).values)
    )


def classes_in(element: Any, job: Job) -> Found:
    features = unsettled(job.config.features)
    opened = open_element(element, features, job)
    job.monitor.advance("Finding classes", len(opened.rows.lines))
    return {name: _observe(columns, features[name]) for name, columns in opened.cells.items()}


def merge_classes(parts: Iterable[Found]) -> Found:
    merged: Found = {}
    for part in parts:
        for name, classes in part.items():
            merged[name] = (
                classes
                if name not in merged
                else merged[name].merge(classes)
                if isinstance(classes, DateOrders)
                else merged[name] | classes
            )
    return merged


def sort_classes(names: Iterable[str]) -> list[str]:
    """As numbers if they all are, and otherwise by their UTF-8 bytes."""
    ordered = sorted(names)
    numeric = all(re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)", name) for name in ordered)
    return sorted(ordered, key=Decimal) if numeric else ordered


def _known_classes(name: str, output: Output) -> list[str]:
    """The output folder's list, or the last version's if that goes further, as one with its own `classes` may."""
    labels = (version.manifest.features.get(name) for version in History(output).good_versions())
    used = next((list(label.classes or ()) for label in labels if isinstance(label, Label)), [])
    listed = output.known_classes().get(name, [])
    return used if used[: len(listed)] == listed else listed


def resolve_features(parts: Iterable[Found], job: Job) -> Features:
    """The config's features, with every label's classes. Those of earlier versions keep their ids."""
    features, found, output = dict(job.config.features), merge_classes(parts), job.draft.output
    for name, label in labels_to_infer(features).items():
        known = _known_classes(name, output)
        constants = {item for c in (label.default, label.value) if c is not None for item in label.filling(c)}
        new = sort_classes((found.get(name, set()) | constants) - set(known))
        features[name] = label.model_copy(update={"classes": (*known, *new)})
    for name, feature in unsettled(features).items():
        orders = found.get(name, DateOrders())
        order, doubt = orders.order, orders.doubt
        if doubt:
            raise DataError(f"Feature {name!r} {doubt}.\nSet its `format` to day-first or month-first.")
        features[name] = feature.model_copy(update={"format": order or "iso"})
    return features
