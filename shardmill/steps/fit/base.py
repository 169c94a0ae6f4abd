"""The interface of everything that is learnt from whole columns."""

from __future__ import annotations

import abc
import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import pyarrow as pa

from shardmill.codec.data import Hashes
from shardmill.spec.features import AnyFeature
from shardmill.versions.output import Output

StateT = TypeVar("StateT")


class Sees(enum.Enum):
    """The rows that a fitter learns from."""

    READABLE = enum.auto()
    """All that can be read. It runs before rows are chosen, so expressions see its result."""
    NOT_DROPPED = enum.auto()
    FIT_ON = enum.auto()
    """The records of the split `fit_on`."""


class FitBlock(NamedTuple):
    """One feature in some rows."""

    columns: list[pa.Array]
    """Its cells or, where the rows have been validated, one column of its converted values."""
    row_hashes: Callable[[], Hashes] | None = None
    """Gives each record a hash that does not depend on its block, for a fitter that takes a sample."""


@dataclass(frozen=True)
class Fitter(abc.ABC, Generic[StateT]):
    """Fits one option of one feature.

    Workers `accumulate` a state from each block, and states are merged in any order and grouping. So
    `merge` must be associative and commutative, or the result would depend on the runner.
    """

    sees: ClassVar[Sees]

    name: str
    feature: Any

    @staticmethod
    @abc.abstractmethod
    def is_needed(feature: AnyFeature) -> bool:
        """Tells whether a feature has this option left to fit."""

    @abc.abstractmethod
    def accumulate(self, block: FitBlock) -> StateT:
        """Learns what it can from one block."""

    @abc.abstractmethod
    def merge(self, first: StateT, second: StateT) -> StateT:
        """Joins two states, and changes neither."""

    @abc.abstractmethod
    def finish(self, state: StateT | None, feature: Any, output: Output) -> AnyFeature:
        """Adds the fitted value to the feature, which may have those of other options already.

        The state is None if it saw no row. `output` is for what earlier versions have fitted.
        """
