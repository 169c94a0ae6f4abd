"""Infers the classes of a label that lists none."""

from __future__ import annotations

import re
from collections.abc import Iterable
from decimal import Decimal

from shardmill.spec.features import AnyFeature, Label
from shardmill.steps.fit.base import FitBlock, Fitter, Sees
from shardmill.validation.converters import LabelConverter
from shardmill.validation.vectors import items_of
from shardmill.versions.history import History
from shardmill.versions.output import Output


def sort_classes(names: Iterable[str]) -> list[str]:
    """Sorts names as numbers if they all are, and otherwise by their UTF-8 bytes."""
    ordered = sorted(names)
    numeric = all(re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)", name) for name in ordered)
    return sorted(ordered, key=Decimal) if numeric else ordered


def known_classes(name: str, output: Output) -> list[str]:
    """Recalls the classes that already have ids.

    They are the output folder's list, or the last version's if that goes further, as one with its own `classes` may.
    """
    listed = output.known_classes().get(name, [])
    for version in History(output).good_versions():
        feature = version.manifest.features.get(name)
        if feature and feature.class_names is not None:
            used = list(feature.class_names)
            return used if used[: len(listed)] == listed else listed
    return listed


class ClassFitter(Fitter[set[str], list[str]]):
    """Classes of earlier versions keep their ids, and new ones follow."""

    sees = Sees.NOT_DROPPED
    feature: Label

    @staticmethod
    def is_needed(feature: AnyFeature) -> bool:
        return isinstance(feature, Label) and feature.classes is None and feature.store

    def accumulate(self, block: FitBlock) -> set[str]:
        converter = LabelConverter(self.feature)
        cells = converter.present_cells(items_of(block.columns, self.feature).values)
        names, missing, (not_utf8,), _ = converter.names(cells)
        return {name.decode() for name in names.filter(~missing & ~not_utf8.where).unique().to_pylist()}

    def merge(self, first: set[str], second: set[str]) -> set[str]:
        return first if second <= first else first | second

    def finish(self, state: set[str] | None, output: Output) -> list[str]:
        known = known_classes(self.name, output)
        found = (state or set()) | set(self.feature.constants)
        return [*known, *sort_classes(found - set(known))]

    def apply(self, feature: Label, fitted: list[str]) -> Label:
        return feature.model_copy(update={"classes": tuple(fitted)})
