"""The interface of everything that is learnt from whole columns."""

from __future__ import annotations

import abc
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import pyarrow as pa

from shardmill.spec.features import AnyFeature
from shardmill.versions.output import Output

StateT = TypeVar("StateT")
FittedT = TypeVar("FittedT")


@dataclass(frozen=True)
class Fitter(abc.ABC, Generic[StateT, FittedT]):
    """Fits one option of one feature.

    Workers `accumulate` a state from each block, and states are merged in any order and grouping. So
    `merge` must be associative and commutative, or the result would depend on the runner.
    """

    sees_chosen_rows: ClassVar[bool] = True
    """Whether dropped rows must not count. If not, it runs before rows are chosen, and expressions see its result."""

    name: str
    feature: Any

    @staticmethod
    @abc.abstractmethod
    def is_needed(feature: AnyFeature) -> bool:
        """Tells whether a feature has this option left to fit."""

    @abc.abstractmethod
    def accumulate(self, block: list[pa.Array]) -> StateT:
        """Learns what it can from the feature's columns in one block."""

    @abc.abstractmethod
    def merge(self, first: StateT, second: StateT) -> StateT:
        """Joins two states, and changes neither."""

    @abc.abstractmethod
    def finish(self, state: StateT | None, output: Output) -> FittedT:
        """Decides the fitted value, from the merged state and from what the output folder remembers.

        The state is None if no block had a readable row.
        """

    @abc.abstractmethod
    def apply(self, fitted: FittedT) -> AnyFeature:
        """Makes the feature that rows are encoded with."""
