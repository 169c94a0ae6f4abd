"""Infers the classes of a label that lists none."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal

from shardmill import messages
from shardmill.errors import DataError
from shardmill.spec.features import AnyFeature, Label
from shardmill.steps.fit.base import FitBlock, Fitter, Sees
from shardmill.validation.handlers.labels import LabelHandler
from shardmill.validation.spellings import respelt
from shardmill.validation.vectors import items_of
from shardmill.versions.history import History
from shardmill.versions.output import Output
from shardmill.versions.past import PastVersion, has_more_classes

_NO_VALUE = frozenset({"NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"})
"""What R, pandas, spreadsheets and databases write for a missing value."""


def sort_classes(names: Iterable[str]) -> list[str]:
    """Sorts names as numbers if they all are, and otherwise by their UTF-8 bytes."""
    ordered = sorted(names)
    numeric = all(re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)", name) for name in ordered)
    return sorted(ordered, key=Decimal) if numeric else ordered


def _labels(name: str, past: Iterable[PastVersion]) -> Iterator[tuple[PastVersion, AnyFeature]]:
    return ((version, label) for version in past if (label := version.feature(name)) and label.class_names is not None)


def used_classes(name: str, past: Iterable[PastVersion], enough: int) -> list[str]:
    """Recalls a label's classes in the last good version that had it.

    If those are fewer than `enough`, it adds any that other versions put after them, as one that was rolled back may.
    """
    longest = next((label for version, label in _labels(name, past) if not version.is_rolled_back), None)
    if longest is None:
        return []
    if len(longest.class_names or ()) < enough:
        for _, label in _labels(name, past):
            longest = label if has_more_classes(label, longest) else longest
    return list(longest.class_names or ())


def known_classes(name: str, output: Output, past: Iterable[PastVersion]) -> list[str]:
    """Recalls the classes that already have ids.

    They are the output folder's list, or the versions' if that goes further, as one with its own `classes` may.
    """
    listed = output.known_classes().get(name, [])
    used = used_classes(name, past, 0 if listed else sys.maxsize)
    return used if used[: len(listed)] == listed else listed


@dataclass(frozen=True)
class ClassFitter(Fitter[set[str]]):
    """Classes of earlier versions keep their ids, and new ones follow."""

    sees = Sees.NOT_DROPPED
    feature: Label
    is_compared: bool = False
    """Whether rows were chosen or split by their names for a class, before those were known to be spellings of one."""

    @staticmethod
    def is_needed(feature: AnyFeature) -> bool:
        return isinstance(feature, Label) and feature.classes is None and feature.store

    def accumulate(self, block: FitBlock) -> set[str]:
        handler = LabelHandler(self.name, self.feature)
        cells = handler.present_cells(items_of(block.columns, self.feature).values)
        names, missing, (not_utf8,), _ = handler.names(cells)
        return {name.decode() for name in names.filter(~missing & ~not_utf8.where).unique().to_pylist()}

    def merge(self, first: set[str], second: set[str]) -> set[str]:
        return first if second <= first else first | second

    def finish(self, state: set[str] | None, feature: Label, output: Output) -> Label:
        known = known_classes(self.name, output, History(output).past())
        found = (state or set()) | set(self.feature.constants)
        new = self._without_respellings(sorted(found - set(known)), known)
        no_values = sorted(_NO_VALUE.intersection(new).difference(self.feature.constants))
        if no_values and "missing" not in self.feature.model_fields_set:
            raise DataError(
                f"Feature {self.name!r} has {messages.quote(no_values[0])}, which may be a class or stand for no value."
                f"\nIf it is no value, set `missing: ['{no_values[0]}']`. If it is a class, set `missing: []`."
            )
        return feature.model_copy(update={"classes": (*known, *sort_classes(new))})

    def _without_respellings(self, new: list[str], known: list[str]) -> list[str]:
        """Leaves out each name that spells another, as `1.0` spells `1`. Of new ones, the shortest stays."""
        names, groups = [*known, *sorted(new, key=len)] if new else [], dict[bytes, list[str]]()
        for name, spelling in zip(names, respelt(names), strict=True):
            groups.setdefault(spelling, []).append(name)
        respellings = {name for first, *others in groups.values() for name in others}.intersection(new)
        for group in (group for group in groups.values() if respellings.intersection(group)):
            # Codes such as 250.0 and 250.00 differ, and no one program writes a number in both ways.
            if self.is_compared or sum(name.endswith("0") and "." in name for name in group) > 1:
                raise DataError(
                    f"Feature {self.name!r} has {messages.listing(group)}, which may be one class.\n"
                    "List its `classes`. A spelling that is not listed then counts as the one that is."
                )
        return [name for name in new if name not in respellings]
