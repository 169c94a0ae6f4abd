"""The frames that have one `by`. They need the same rows in the same order, and so share one shuffle."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from shardmill.spec.choosing.dependencies import frame_inputs, framed, sql_type_of
from shardmill.spec.features import Features
from shardmill.spec.frames import Frame
from shardmill.sql.engine import arrow_type
from shardmill.sql.expression import Expression
from shardmill.steps.frames.aggregates import Results, aggregate
from shardmill.steps.frames.bounds import Bounds, Events, find_bounds
from shardmill.validation.frames import input_column, input_name, known_name
from shardmill.validation.validated import Validated


@dataclass(frozen=True)
class Series:
    by: tuple[str, ...]
    frames: dict[str, Frame]
    """By the name of their feature."""
    features: Features

    @classmethod
    def all_in(cls, features: Features) -> list[Series]:
        found: dict[tuple[str, ...], dict[str, Frame]] = {}
        for name, frame in framed(features).items():
            found.setdefault(tuple(sorted(frame.by)), {})[name] = frame
        return [cls(by, frames, features) for by, frames in found.items()]

    @functools.cached_property
    def _inputs(self) -> dict[str, Expression]:
        return {input_name(item): item for name in self.frames for item in frame_inputs(self.features[name])}

    @functools.cached_property
    def types(self) -> dict[str, pa.DataType]:
        """The columns that its frames look at."""
        known = {known_name(frame.known): pa.int64() for frame in self.frames.values() if frame.known}
        return {name: arrow_type(sql_type_of(item, self.features)) for name, item in self._inputs.items()} | known

    def columns_of(self, part: Validated, rows: pa.Array) -> list[pa.Array]:
        """Gives those columns for some valid rows."""
        return [
            input_column(part, self._inputs[name], rows) if name in self._inputs else part.converted[name].take(rows)
            for name in self.types
        ]

    def width_of(self, frame: Frame) -> int | None:
        return frame.width(self.features[frame.time].time_unit)

    def evaluate(self, events: Events) -> Iterator[tuple[str, Bounds, dict[str, Results]]]:
        """Yields each feature, with its frames and the results of its aggregates."""
        found: dict[str, Bounds] = {}
        for name, frame in self.frames.items():
            if repr(frame) not in found:
                found[repr(frame)] = find_bounds(frame, self.width_of(frame), events)
            yield name, found[repr(frame)], aggregate(name, self.features, found[repr(frame)], events)
