"""Validates features that have the same definition as one longer column.

Validation has a fixed cost for each column, which is nearly all that it costs for a few rows.
"""

from __future__ import annotations

import pyarrow as pa

from shardmill.spec.features import Features
from shardmill.spec.features.base import ValueFeature
from shardmill.validation.findings import Findings
from shardmill.validation.table import Cells
from shardmill.validation.values import validate_values

_FEW_ROWS = 1024
_NO_BEARING = ("column", "store", "fitted", "size")
"""The options that validation does not look at."""


class AlikeFeatures:
    def __init__(self, features: Features) -> None:
        groups: dict[str, tuple[ValueFeature, list[str]]] = {}
        for name, feature in features.items():
            if not feature.is_image and not feature.reads_files and not feature.shape:
                definition = repr([option for option in feature if option[0] not in _NO_BEARING])
                groups.setdefault(definition, (feature, []))[1].append(name)
        self._groups = [(feature, names) for feature, names in groups.values() if len(names) > 1]

    def convert(self, cells: Cells, rows: int) -> dict[str, pa.Array]:
        """Converts the features of each group that has no fault. The others are left to be validated one by one."""
        converted: dict[str, pa.Array] = {}
        for feature, names in self._groups if rows <= _FEW_ROWS else ():
            by_type: dict[pa.DataType, list[str]] = {}
            for name in names:
                if name in cells:
                    by_type.setdefault(cells[name][0].type, []).append(name)
            for own in by_type.values():
                column, findings = pa.concat_arrays([cells[name][0] for name in own]), Findings(rows * len(own))
                values = validate_values(own[0], feature, [column], findings)
                if findings.accepted.all():
                    converted |= {name: values.slice(index * rows, rows) for index, name in enumerate(own)}
        return converted
