"""The `sources` section of a config."""

from __future__ import annotations

import datetime
import functools
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic

from shardmill import messages
from shardmill.spec.base import ANY_CASE, ONE_OR_MORE, Model, Name, Names, require_distinct
from shardmill.spec.dates import write_day
from shardmill.spec.features.numbers import RawDtype
from shardmill.spec.marks import Is, paths_in
from shardmill.spec.templates import split_template


def _check_split_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_]+", name):
        raise ValueError(f"{messages.quote(name)} becomes a file name, so use letters, digits and _ alone.")
    return name


def case_clash(splits: Iterable[str]) -> str | None:
    """Says so if two splits' names differ only in case. They are one split spelt in two ways, and one file on a Mac."""
    spellings: dict[str, str] = {}
    for name in sorted(splits):
        if (other := spellings.setdefault(name.lower(), name)) != name:
            return f"the splits {other!r} and {name!r} differ only in case. Spell them alike."
    return None


SplitName = Annotated[str, pydantic.AfterValidator(_check_split_name)]


_DATE = re.compile(r"\{date(?::([^{}]+))?\}")

Day = Annotated[int, pydantic.Field(ge=-36_500, le=36_500)]


def _fill_date(day: datetime.date, field: re.Match[str]) -> str:
    return write_day(day, field[1] or "%Y-%m-%d")


def _parse_days(value: Any) -> Any:
    days = list(value) if isinstance(value, list | tuple) else [value]
    if not 0 < len(days) < 3:
        raise ValueError("this is the first and the last day, counted from --date, such as [-30, -1].")
    return days[0], days[-1]


def _count_or_flag(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


class BaseSource(Model):
    """The keys of every source. A format's spec adds its own, and joins `AnySource`."""

    format: str
    paths: Annotated[Names, pydantic.Field(min_length=1), Is.PATH]
    name: Name | None = None
    """What its rows have in the column `_source`."""
    split: SplitName | None = None
    days: Annotated[tuple[Day, Day], pydantic.BeforeValidator(_parse_days)] | None = None
    allow_missing_days: Annotated[bool | pydantic.NonNegativeInt, pydantic.BeforeValidator(_count_or_flag)] = False
    rename: dict[Name, Name] = pydantic.Field(default_factory=dict)
    """The name by which features know a column, by its name in a file."""

    has_class_folders: ClassVar[bool] = False
    """Whether each file is a row, whose `label` is the name of its folder."""
    box_format: ClassVar[Literal["xyxy", "xywh", "cxcywh"] | None] = None
    """How the `boxes` column is laid out, in a format that has one."""
    boxes_are_normalized: ClassVar[bool] = False
    per_box_columns: ClassVar[tuple[str, ...]] = ()
    """The columns that have one value for each box."""

    @property
    def other_paths(self) -> list[str]:
        """The files and folders that the source's other keys name."""
        return [path for key, path in paths_in(self) if key != "paths"]

    def patterns(self, today: datetime.date | None) -> Iterator[tuple[datetime.date | None, str]]:
        """Yields each of `paths` with its day. One that has a date is filled in for each day."""
        for path in self.paths:
            if self.days is None or today is None or not _DATE.search(path):
                yield None, path
                continue
            for offset in range(self.days[0], self.days[1] + 1):
                day = today + datetime.timedelta(days=offset)
                yield day, _DATE.sub(functools.partial(_fill_date, day), path)

    @pydantic.model_validator(mode="after")
    def _check_days(self) -> Self:
        has_date = any(map(_DATE.search, self.paths))
        if self.days and not has_date:
            raise ValueError("`days` fills in `{date}` or `{date:%Y/%m/%d}`, and `paths` has neither. Add one.")
        if not self.days and (has_date or self.allow_missing_days):
            raise ValueError("say which days to read, such as `days: [-7, -1]` for the last week.")
        if self.days and self.days[0] > self.days[1]:
            raise ValueError(f"`days` is the first day and then the last, as in {sorted(self.days)}.")
        return self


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
        """Splits `pattern` into its field names, and the text before, between and after them."""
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


WHITESPACE = "whitespace"
"""The `delimiter` that stands for any run of spaces and tabs."""


def _parse_character(value: Any) -> Any:
    character = {"\\t": "\t", "tab": "\t", "space": " "}.get(str(value).lower(), str(value))
    if len(character) != 1 or not character.isascii() or character in "\r\n\0":
        raise ValueError(f"{messages.quote(value)} is not a single ASCII character.")
    return character


def _parse_delimiter(value: Any) -> Any:
    text = str(value).replace("\\t", "\t")
    if text.lower() in (WHITESPACE, r"\s+"):
        return WHITESPACE
    if not text or re.search(r"[\r\n\0]|[A-Za-z]{3}", text) or (len(text) == 1 and text.isascii()):
        return _parse_character(value)
    return text


def _parse_quote(value: Any) -> Any:
    return "none" if str(value).lower() == "none" else _parse_character(value)


class CsvSource(LineSource):
    format: Literal["csv"]
    columns: Annotated[Names, pydantic.Field(min_length=1)] | None = None
    delimiter: Annotated[str, pydantic.BeforeValidator(_parse_delimiter)] | None = None
    quote: Annotated[str, pydantic.BeforeValidator(_parse_quote)] | None = None
    escapes: Annotated[Literal["none", "quoted", "all"], ANY_CASE] | None = None
    decimal: Literal[".", ","] | None = None
    repeated_headers: Annotated[Literal["reject", "keep"], ANY_CASE] = "reject"
    skip_rows: pydantic.NonNegativeInt | None = None

    @pydantic.model_validator(mode="after")
    def _check_dialect(self) -> Self:
        if self.quote != "none" and (self.quote or '"') in (self.delimiter or ""):
            raise ValueError("`delimiter` and `quote` must differ.")
        if self.escapes in ("quoted", "all") and "\\" in (self.delimiter, self.quote):
            raise ValueError("with `escapes`, a backslash can be neither `delimiter` nor `quote`.")
        return self


class ImagesSource(BaseSource):
    format: Literal["images"]

    has_class_folders = True


class AudioSource(BaseSource):
    format: Literal["audio"]
    has_class_folders = True


class FilesSource(LineSource):
    format: Literal["files"]

    has_class_folders = True


class JsonSource(LineSource):
    format: Literal["json"]
    records: Name | None = None


class JsonlSource(LineSource):
    format: Literal["jsonl"]


class ParquetSource(BaseSource):
    format: Literal["parquet"]


class ArrowSource(BaseSource):
    format: Literal["arrow"]


class OrcSource(BaseSource):
    format: Literal["orc"]


class AvroSource(BaseSource):
    format: Literal["avro"]


class LakeSource(BaseSource):
    """A format whose `paths` are tables, which list their own files."""

    @pydantic.model_validator(mode="after")
    def _check_no_days(self) -> Self:
        if self.days:
            raise ValueError("a table is read whole. In place of `days`, use `where` with `_date`.")
        return self


class DeltaSource(LakeSource):
    format: Literal["delta"]


class IcebergSource(LakeSource):
    format: Literal["iceberg"]


class LibsvmSource(LineSource):
    format: Literal["libsvm"]
    first_index: Annotated[int, pydantic.Field(ge=0, le=1)] = 1
    width: pydantic.PositiveInt | None = None


class NumpySource(BaseSource):
    format: Literal["numpy"]


class IdxSource(BaseSource):
    format: Literal["idx"]
    labels: Annotated[Name | None, Is.PATH] = None


class LayoutField(Model):
    dtype: RawDtype
    shape: Annotated[tuple[pydantic.PositiveInt, ...], ONE_OR_MORE] = ()


class FixedSource(BaseSource):
    format: Literal["fixed"]
    layout: Annotated[dict[Name, LayoutField], pydantic.Field(min_length=1), Is.ORDERED]


class TfrecordSource(BaseSource):
    format: Literal["tfrecord"]


class DetectionSource(BaseSource):
    """A format whose `paths` are annotations, and whose rows are the images in the folder `images`."""

    images: Annotated[Name, Is.PATH]
    stated_size: Annotated[Literal["annotated", "stored"], ANY_CASE] = "annotated"
    """Whether a turned photo's stated size is that on which its boxes were drawn, or that of its stored pixels."""


class CocoSource(DetectionSource):
    format: Literal["coco"]

    box_format = "xywh"
    per_box_columns = ("classes", "crowd", "area")


class VocSource(DetectionSource):
    format: Literal["voc"]
    first_pixel: Annotated[int, pydantic.Field(ge=0, le=1)] = 1
    image_list: Annotated[Name | None, Is.PATH] = None

    box_format = "xyxy"
    per_box_columns = ("classes", "difficult")


class YoloSource(DetectionSource):
    format: Literal["yolo"]
    kpt_shape: tuple[pydantic.PositiveInt, pydantic.PositiveInt] | None = None
    polygons: bool = False
    names: Name | Annotated[tuple[Name | int, ...], pydantic.Field(min_length=1)]
    image_list: Annotated[Name | None, Is.PATH] = None

    box_format = "cxcywh"
    boxes_are_normalized = True
    per_box_columns = ("classes",)

    @property
    def other_paths(self) -> list[str]:
        return [*super().other_paths, *([self.names] if isinstance(self.names, str) else [])]


class WebdatasetSource(BaseSource):
    format: Literal["webdataset"]


AnySource = (
    TextSource
    | CsvSource
    | ImagesSource
    | AudioSource
    | FilesSource
    | JsonSource
    | JsonlSource
    | ParquetSource
    | ArrowSource
    | OrcSource
    | AvroSource
    | DeltaSource
    | IcebergSource
    | LibsvmSource
    | NumpySource
    | IdxSource
    | FixedSource
    | TfrecordSource
    | WebdatasetSource
    | CocoSource
    | VocSource
    | YoloSource
)


def _lower_format(value: Any) -> Any:
    if isinstance(value, dict) and isinstance(value.get("format"), str):
        return value | {"format": value["format"].lower()}
    return value


Source = Annotated[AnySource, pydantic.Field(discriminator="format"), pydantic.BeforeValidator(_lower_format)]
