"""The sections of a config that choose, join and group rows."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

import pydantic

from shardmill.spec.base import ANY_CASE, Model, Name, Names, parse_switch
from shardmill.spec.columns import fold
from shardmill.spec.features import AnyFeature
from shardmill.spec.marks import Is
from shardmill.spec.sources import Source, SplitName
from shardmill.spec.templates import split_template


class Dedupe(Model):
    by: Names = ()
    """With none, rows are compared in every stored feature."""
    keep: Annotated[Literal["first", "last"], ANY_CASE] = "first"
    prefer: Names = ()


def parse_dedupe(value: Any) -> Any:
    return parse_switch(value, "{by: id, keep: last}")


class SplitLast(Model):
    by: Annotated[Names, pydantic.Field(min_length=1)]
    rows: Annotated[dict[SplitName, pydantic.PositiveInt], pydantic.Field(min_length=1), Is.ORDERED]


class Grouping(Model):
    by: Annotated[Names, pydantic.Field(min_length=1)]
    last: pydantic.PositiveInt | None = None


class Lookup(Model):
    """A small table that is joined to each row."""

    key: Annotated[Names, pydantic.Field(min_length=1)]
    column: Names = ()
    keep: Annotated[Literal["first", "last"], ANY_CASE] | None = None
    as_of: Name | None = None
    table: Source
    """Its keys are written beside the others."""

    @property
    def source_columns(self) -> tuple[str, ...]:
        """The columns of a source that are compared with `key`."""
        return self.column or self.key

    @pydantic.model_validator(mode="before")
    @classmethod
    def _gather_table(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        own = {key: value for key, value in data.items() if key in cls.model_fields.keys() - {"table"}}
        return own | {"table": {key: value for key, value in data.items() if key not in own}}

    @pydantic.model_validator(mode="after")
    def _check_keys_fit(self) -> Self:
        if len(self.source_columns) != len(self.key):
            raise ValueError("`column` must name one column of the source for each in `key`.")
        if self.table.split:
            raise ValueError("a look-up serves every split. Remove `split`.")
        return self


def written_columns(name: str, feature: AnyFeature) -> list[str]:
    """Lists the columns that a feature names, with any range as it is written."""
    read = feature.as_read(name)
    if read is None or read.is_constant:
        return []
    if read.template:
        return split_template(read.template)[0]
    return list(read.column) if isinstance(read.column, tuple) else [read.column or name]


def lookup_in(column: str, lookups: dict[str, Lookup]) -> str | None:
    """Names the look-up that a column such as `items.price` is from."""
    return next((name for name in lookups if fold(column).startswith(f"{fold(name)}.")), None)
