"""Validates features that have the same definition as one longer column.

Validation has a fixed cost for each column, which is nearly all that it costs for a few rows, as in a request to a
server or a chunk of a wide table.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from shardmill.spec.features import AnyFeature, Features
from shardmill.validation.findings import Findings
from shardmill.validation.handlers import handler_of
from shardmill.validation.validated import Validated

FEW_ROWS = 4096
_MOST_VALUES = 1 << 16
_IGNORED_OPTIONS = frozenset({"column", "store", "fitted", "size"})
"""The options that validation does not look at."""


def _is_flat(kind: pa.DataType) -> bool:
    return not kind.num_fields and not isinstance(kind, pa.DictionaryType | pa.BaseExtensionType)


class AlikeFeatures:
    def __init__(self, features: Features) -> None:
        groups: dict[str, list[str]] = {}
        for name, feature in features.items():
            definition = repr([value for option, value in vars(feature).items() if option not in _IGNORED_OPTIONS])
            groups.setdefault(definition, []).append(name)
        self._groups: list[tuple[AnyFeature, list[str]]] = []
        for names in groups.values():
            feature = features[names[0]]
            if len(names) > 1 and not feature.reads_files and not feature.dimensions:
                self._groups.append((feature, names))

    def _sets(self, cells: Mapping[str, Sequence[pa.Array]], most: int) -> Iterator[tuple[AnyFeature, list[str]]]:
        """Divides the groups into sets of at most so many features, whose cells have one type."""
        for feature, names in self._groups:
            by_type: dict[pa.DataType, list[str]] = {}
            for name in names:
                if len(cells.get(name, ())) == 1:
                    by_type.setdefault(cells[name][0].type, []).append(name)
            for kind, own in by_type.items():
                if _is_flat(kind):
                    yield from ((feature, own[start : start + most]) for start in range(0, len(own), most))

    def convert(self, cells: Mapping[str, Sequence[pa.Array]], findings: Findings) -> dict[str, pa.Array]:
        """Converts the features that have no fault, as slices of longer columns, and notes their findings.

        The others are left to be validated one by one, so that each row keeps the reason of its first fault.
        """
        rows = len(findings.accepted)
        converted: dict[str, pa.Array] = {}
        for feature, names in self._sets(cells, _MOST_VALUES // rows) if 0 < rows <= FEW_ROWS else ():
            column, found = pa.concat_arrays([cells[name][0] for name in names]), Findings(rows * len(names))
            values = handler_of(names[0], feature).convert([column], Validated(0, {}, found))
            faulty = set((np.flatnonzero(~found.accepted) // rows).tolist())
            clean = {name: index for index, name in enumerate(names) if index not in faulty}
            converted |= {name: values.slice(index * rows, rows) for name, index in clean.items()}
            findings.adopt(found, clean)
        return converted
