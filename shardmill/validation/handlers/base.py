"""The interface through which a build handles every type of feature."""

from __future__ import annotations

import abc
import datetime
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import pyarrow as pa

from shardmill.spec.features.base import BaseFeature
from shardmill.validation.fitted.vocabulary import Vocabularies
from shardmill.validation.tokens.tokenizer import Tokenizers
from shardmill.validation.validated import Validated

FeatureT = TypeVar("FeatureT", bound=BaseFeature)


class Resources(NamedTuple):
    """What a version keeps beside its features, and their handlers need."""

    tokenizers: Tokenizers
    date: datetime.date
    """What a chat template sees as today."""
    may_drop: bool = True
    """Whether an option may drop a row. A server cannot leave a row out, so there it is rejected."""


class Handler(abc.ABC, Generic[FeatureT]):
    """Takes one feature from its cells to its values in a record.

    A build calls `convert` on every row, `finish` on those that `where` has kept, and `stored` once the features are
    fitted. In between, rules compare rows by `identity`, and expressions see `for_sql`.
    """

    def __init__(self, name: str, feature: FeatureT) -> None:
        self.name, self.feature = name, feature

    @abc.abstractmethod
    def convert(self, columns: Sequence[pa.Array], part: Validated) -> pa.Array:
        """Converts the feature's columns to a value for each row, and reports their faults to `part.findings`.

        The value is null where an optional feature is left out, and arbitrary where the row is rejected.
        """

    def finish(self, part: Validated, resources: Resources) -> None:
        """Does any work that is too slow to spend on rows which `where` drops. It adds to `part.extras`."""

    def stored(self, part: Validated, vocabularies: Vocabularies) -> dict[str, pa.Array]:
        """Makes the feature's columns of the records, by their names there."""
        return {self.name: part.converted[self.name]}

    def identity(self, part: Validated) -> pa.Array:
        """Gives the values that keys and splits hash. They must not depend on ids or on anything that is fitted."""
        return part.converted[self.name]

    def for_sql(self, rows: pa.Array) -> pa.Array:
        """Turns valid converted rows into an array that can be cast to the feature's `sql_type`."""
        return rows
