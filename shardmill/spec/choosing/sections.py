"""The sections of a config that choose, join and group rows."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import pydantic

from shardmill import messages
from shardmill.spec.base import ANY_CASE, FaultAt, Mistake, Model, Name, Names, parse_switch
from shardmill.spec.columns import fold
from shardmill.spec.features import AnyFeature
from shardmill.spec.marks import Is
from shardmill.spec.sources import Source, SplitName
from shardmill.spec.templates import split_template
from shardmill.sql.expression import Expression, parse_expression


class Dedupe(Model):
    by: Names = ()
    """With none, rows are compared in every stored feature."""
    keep: Annotated[Literal["first", "last"], ANY_CASE] = "first"
    prefer: Names = ()
    near: Annotated[float, pydantic.Field(ge=0.5, le=1)] | None = None
    """The Jaccard similarity of word 5-grams from which two rows are near duplicates."""


def parse_dedupe(value: Any) -> Any:
    return parse_switch(value, "{by: id, keep: last}")


@dataclass(frozen=True)
class Conditions(Expression):
    """A `where` of several named conditions. As one expression, it is all of them, with their names as comments."""

    named: tuple[tuple[str, Expression], ...] = ()


def parse_where(value: Any) -> Expression:
    if not isinstance(value, dict) or not value:
        return parse_expression(value)
    named = []
    for name, text in value.items():
        if not re.fullmatch(r"\w[\w -]*", str(name)):
            raise FaultAt(f"name the condition {messages.quote(name)} with letters, digits and _ alone.", str(name))
        try:
            named.append((str(name), parse_expression(text)))
        except ValueError as error:
            raise Mistake(error, str(name)) from None
    whole = parse_expression(" AND ".join(f"/* {name} */ (\n{item.text}\n)" for name, item in named))
    return Conditions(whole.text, whole.references, whole.comparisons, named=tuple(named))


def conditions_of(where: Expression | None) -> dict[str, Expression]:
    """Gives the conditions of a `where` by their names. A single one has the name ""."""
    return dict(where.named) if isinstance(where, Conditions) else {"": where} if where else {}


class WithTable(Model):
    """A section that has the keys of a source beside its own."""

    table: Source

    @pydantic.model_validator(mode="before")
    @classmethod
    def _gather_table(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        names = {name.removesuffix("_"): name for name in cls.model_fields if name != "table"}
        own = {names[key]: value for key, value in data.items() if key in names}
        return own | {"table": {key: value for key, value in data.items() if key not in names}}


class Exclusion(WithTable):
    """Texts, such as a benchmark's questions, that no row may quote."""

    column: Annotated[Names, pydantic.Field(min_length=1)]
    from_: Names = ()
    """The features that are searched. With none, it is every stored one that is text."""
    words: Annotated[int, pydantic.Field(ge=1, le=200)] = 13


class SplitLast(Model):
    by: Annotated[Names, pydantic.Field(min_length=1)]
    rows: Annotated[dict[SplitName, pydantic.PositiveInt], pydantic.Field(min_length=1), Is.ORDERED]


class Grouping(Model):
    by: Annotated[Names, pydantic.Field(min_length=1)]
    last: pydantic.PositiveInt | None = None


class Lookup(WithTable):
    """A small table that is joined to each row."""

    key: Annotated[Names, pydantic.Field(min_length=1)]
    column: Names = ()
    keep: Annotated[Literal["first", "last"], ANY_CASE] | None = None
    as_of: Name | None = None

    @property
    def source_columns(self) -> tuple[str, ...]:
        """The columns of a source that are compared with `key`."""
        return self.column or self.key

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
    if read.path_template:
        return [*split_template(read.path_template)[0], *read.extra_columns]
    return list(read.column) if isinstance(read.column, tuple) else [read.column or name, *read.extra_columns]


def lookup_in(column: str, lookups: dict[str, Lookup]) -> str | None:
    """Names the look-up that a column such as `items.price` is from."""
    return next((name for name in lookups if fold(column).startswith(f"{fold(name)}.")), None)
