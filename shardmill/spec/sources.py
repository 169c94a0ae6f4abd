"""The `sources` section of a config."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal, Self

import pydantic

from shardmill import messages
from shardmill.spec.base import ONE_OR_MORE, Model, Name, Names, require_distinct
from shardmill.spec.features import RawDtype
from shardmill.spec.templates import split_template


def _check_split_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_]+", name):
        raise ValueError(f"{messages.quote(name)} becomes a file name, so use letters, digits and _ alone.")
    return name


SplitName = Annotated[str, pydantic.AfterValidator(_check_split_name)]


class BaseSource(Model):
    format: str
    paths: Annotated[Names, pydantic.Field(min_length=1)]
    split: SplitName | None = None


def check_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"{messages.quote(encoding)} is no encoding. Use one such as utf-8, gbk or cp1252.") from None
    return encoding


class LineSource(BaseSource):
    encoding: Annotated[str, pydantic.AfterValidator(check_encoding)] | None = None


class TextSource(LineSource):
    format: Literal["text"]
    pattern: str = "{text}"

    def split_pattern(self) -> tuple[list[str], list[str]]:
        """The field names, and the literal text before, between and after them."""
        return split_template(self.pattern)

    @pydantic.model_validator(mode="after")
    def _check_pattern(self) -> Self:
        try:
            names, literals = self.split_pattern()
        except ValueError as error:
            raise ValueError(f"in `pattern`: {error}. Write a literal brace twice.") from None
        if not names or "" in literals[1:-1]:
            raise ValueError('`pattern` needs fields with text between them, such as "{sample}/{label}".')
        require_distinct(tuple(names))
        return self


def _parse_character(value: Any) -> Any:
    character = {"\\t": "\t", "tab": "\t", "space": " "}.get(str(value).lower(), str(value))
    if len(character) != 1 or not character.isascii() or character in "\r\n\0":
        raise ValueError(f"{messages.quote(value)} is not a single ASCII character.")
    return character


def _parse_quote(value: Any) -> Any:
    return "none" if str(value).lower() == "none" else _parse_character(value)


class CsvSource(LineSource):
    format: Literal["csv"]
    columns: Annotated[Names, pydantic.Field(min_length=1)] | None = None
    delimiter: Annotated[str, pydantic.BeforeValidator(_parse_character)] | None = None
    quote: Annotated[str, pydantic.BeforeValidator(_parse_quote)] | None = None
    decimal: Literal[".", ","] | None = None
    skip_rows: pydantic.NonNegativeInt | None = None

    @pydantic.model_validator(mode="after")
    def _check_dialect(self) -> Self:
        if self.delimiter == (self.quote or '"'):
            raise ValueError("`delimiter` and `quote` must differ.")
        return self


class ImagesSource(BaseSource):
    format: Literal["images"]


class JsonlSource(LineSource):
    format: Literal["jsonl"]


class ParquetSource(BaseSource):
    format: Literal["parquet"]


class NumpySource(BaseSource):
    format: Literal["numpy"]


class IdxSource(BaseSource):
    format: Literal["idx"]
    labels: Name | None = None


class LayoutField(Model):
    dtype: RawDtype
    shape: Annotated[tuple[pydantic.PositiveInt, ...], ONE_OR_MORE] = ()


class FixedSource(BaseSource):
    format: Literal["fixed"]
    layout: Annotated[dict[Name, LayoutField], pydantic.Field(min_length=1)]


class TfrecordSource(BaseSource):
    format: Literal["tfrecord"]


AnySource = (
    TextSource
    | CsvSource
    | ImagesSource
    | JsonlSource
    | ParquetSource
    | NumpySource
    | IdxSource
    | FixedSource
    | TfrecordSource
)


def _lower_format(value: Any) -> Any:
    if isinstance(value, dict) and isinstance(value.get("format"), str):
        return value | {"format": value["format"].lower()}
    return value


Source = Annotated[AnySource, pydantic.Field(discriminator="format"), pydantic.BeforeValidator(_lower_format)]
