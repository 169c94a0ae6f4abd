"""Rows whose features have been converted and checked."""

from __future__ import annotations

from dataclasses import dataclass, field

import pyarrow as pa

from shardmill.reasons import Reason
from shardmill.spec.features import Features, shape_name
from shardmill.validation.converters import converter_of
from shardmill.validation.findings import Fault, Findings
from shardmill.validation.fitted.measures import overflowed_rows
from shardmill.validation.fitted.vocabulary import Vocabularies
from shardmill.validation.lists import map_values

_TOO_FAR = Reason(
    "is so far from the values that were fitted that scaling would make it infinite",
    "If it stands for no value, list it under `missing`. To reject such rows, set `min` and `max`.",
)


@dataclass
class Validated:
    """Consecutive rows of a table. A rejected or dropped row keeps its place, with arbitrary values."""

    start: int
    features: Features
    findings: Findings
    converted: dict[str, pa.Array] = field(default_factory=dict)
    """The rows of each feature as its converter gave them, before any hashing or fitting, or its files' bytes."""
    shapes: dict[str, pa.Array] = field(default_factory=dict)
    """The `NAME_shape` of each feature that has one."""
    digests: dict[str, pa.Array] = field(default_factory=dict)
    """The digest of each source file, for a feature that reads files."""
    computed: dict[str, pa.Array] = field(default_factory=dict)
    """What the `sql` of each such feature gave, before it was validated."""
    tokens: dict[str, dict[str, pa.Array]] = field(default_factory=dict)
    """For each feature that has been tokenized, its ids and any loss mask, by their names in a record."""

    @property
    def size(self) -> int:
        return len(self.findings.accepted)

    def columns_of(self, name: str, cells: dict[str, list[pa.Array]]) -> list[pa.Array]:
        """Gives what a feature was converted from: its part of the table's `cells`, and the result of its `sql`."""
        read = [column.slice(self.start, self.size) for column in cells.get(name, ())]
        return [*read, self.computed[name]] if name in self.computed else read

    def identity(self, name: str) -> pa.Array:
        """Gives a feature's values as keys and splits compare them, whatever its ids, buckets or image options."""
        feature = self.features[name]
        if feature.is_image or feature.reads_files:
            return self.digests[name]
        return converter_of(feature).identity(self.converted[name])

    def stored(self, vocabularies: Vocabularies | None = None) -> dict[str, pa.Array]:
        """Makes what goes into the records, `NAME_shape` included. The features must have been fitted.

        It rejects the rows that a `scale` would make infinite.
        """
        columns = {}
        for name, feature in self.features.items():
            if not feature.store:
                continue
            if feature.is_image or feature.reads_files:
                columns[name] = self.converted[name]
            elif name in self.tokens:
                columns |= self.tokens[name]
            elif feature.vocabulary_options:
                assert vocabularies is not None
                columns[name] = map_values(self.converted[name], vocabularies.of(feature).ids)
            else:
                columns[name] = converter_of(feature).stored(self.converted[name])
            if "scale" in feature.fit_options:
                self.findings.reject(name, Fault(overflowed_rows(columns[name]) & self.findings.accepted, _TOO_FAR))
            if name in self.shapes:
                columns[shape_name(name)] = self.shapes[name]
        return columns

    def accepted_only(self) -> Validated:
        """Copies the accepted rows, without what they were computed from."""
        kept = pa.array(self.findings.accepted)

        def only(columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
            return {name: column.filter(kept) for name, column in columns.items()}

        return Validated(
            0,
            self.features,
            self.findings.of_accepted(),
            only(self.converted),
            only(self.shapes),
            only(self.digests),
            tokens={name: only(columns) for name, columns in self.tokens.items()},
        )
