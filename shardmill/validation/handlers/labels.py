"""The handler of labels."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.reasons import Reason
from shardmill.spec.features import Label
from shardmill.validation import text
from shardmill.validation.findings import Fault
from shardmill.validation.handlers.strings import as_utf8
from shardmill.validation.handlers.values import Scalars, ValueHandler
from shardmill.validation.lists import map_values
from shardmill.validation.spellings import one_spelling
from shardmill.validation.validated import Validated

_NOT_A_CLASS = Reason("is not one of the classes", "To accept a class, add it to the feature's `classes`.")


class _Classes:
    """A label's classes, in the forms that finding ids needs. They are made once, and not for each block."""

    def __init__(self, names: tuple[str, ...]) -> None:
        # The spare name serves rejected rows, whose ids are arbitrary.
        self.names = pa.array([*(name.encode() for name in names), b""], pa.large_binary())
        self._places = {name.encode(): place for place, name in enumerate(names)}

    def places_of(self, names: pa.Array) -> pa.Array:
        """Finds each name among the classes, as it is or else in another spelling. It is null if it is not there."""
        places = self._exact_places(names)
        if places.null_count == names.null_count:
            return places
        others = pc.if_else(places.is_null(), names, pa.scalar(None, names.type)).dictionary_encode()
        found = pa.array(map(self._respelt_places.get, one_spelling(others.dictionary).to_pylist()), pa.int32())
        return pc.coalesce(places, found.take(others.indices))

    @functools.cached_property
    def _respelt_places(self) -> dict[bytes, int | None]:
        """It has None for a spelling that could be either of two classes."""
        places: dict[bytes, int | None] = {}
        for place, name in enumerate(one_spelling(self.names[:-1]).to_pylist()):
            places[name] = None if name in places else place
        return places

    def _exact_places(self, names: pa.Array) -> pa.Array:
        if len(self._places) <= 8 * len(names):
            return pc.index_in(names, self.names[:-1].cast(names.type))
        # Arrow would hash all the classes again, for a few rows.
        distinct = names.dictionary_encode()
        return pa.array(map(self._places.get, distinct.dictionary.to_pylist()), pa.int32()).take(distinct.indices)


_classes_of = functools.lru_cache(16)(_Classes)


class LabelHandler(ValueHandler[Label]):
    """Converts names to ids. While the classes have yet to be inferred, it keeps the names, and `encoded` finds ids."""

    def names(self, cells: pa.Array) -> Scalars:
        """Reads cells as the names of classes, known or not."""
        return as_utf8(text.trim(text.from_any(cells)))

    def _ids(self, places: pa.Array) -> pa.Array:
        return arrow.number_array(arrow.numbers(places.fill_null(0)) + np.int64(self.feature.first_id))

    def parse(self, cells: pa.Array) -> Scalars:
        names = self.names(cells)
        if self.feature.classes is None:
            return names
        places = _classes_of(self.feature.classes).places_of(names.values)
        unknown = Fault(arrow.flags(places.is_null()) & ~names.missing, _NOT_A_CLASS)
        return Scalars(self._ids(places), names.missing, [*names.faults, unknown])

    def constants(self, values: Sequence[object]) -> pa.Array:
        return self.parse(pa.array([str(value).encode() for value in values], pa.large_binary())).values

    def encoded(self, rows: pa.Array) -> pa.Array:
        classes = _classes_of(self.feature.class_names)
        return map_values(rows, lambda item: self._ids(classes.places_of(item)) if text.is_text(item.type) else item)

    def _to_names(self, values: pa.Array) -> pa.Array:
        if text.is_text(values.type):
            return values
        names = _classes_of(self.feature.class_names).names
        return names.take((arrow.numbers(values) - self.feature.first_id).clip(0, len(names) - 1))

    def identity(self, part: Validated) -> pa.Array:
        return map_values(part.converted[self.name], self._to_names)

    def for_sql(self, rows: pa.Array) -> pa.Array:
        return map_values(map_values(rows, self._to_names), text.as_string)
