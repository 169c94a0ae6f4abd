"""The facts that every feature type states about itself, each with its usual answer.

Code that serves all types asks for these facts, so a new type needs no change there. Only code that is about one type,
such as the cropping of images, asks for a feature's class.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pydantic

from shardmill import messages
from shardmill.spec.base import ONE_OR_MORE, Model, Name, Names
from shardmill.spec.features.fitted import Fitted, VocabularyOption, VocabularyOptions
from shardmill.spec.features.sharing import take_fit_options
from shardmill.spec.frames import FeatureSql, Frame, Future, Past
from shardmill.spec.limits import Limits
from shardmill.spec.templates import split_template
from shardmill.sql.expression import Expression

StoredKind = Literal["int64", "float32", "bytes"]
Dimensions = tuple[int | None, ...]

_MOST_VALUES = 2**31 - 1
"""A value takes at least a byte of its record, and protobuf allows no more bytes than this."""


def _parse_shape(value: Any) -> Any:
    sizes = value if isinstance(value, list | tuple) else [value]
    shape = [None if str(size).lower() in ("null", "none", "~", "-1") else size for size in sizes]
    if shape.count(None) > 1:
        raise ValueError("only one dimension can be null, since a flat list of values cannot determine two.")
    return shape


Shape = Annotated[tuple[pydantic.PositiveInt | None, ...], pydantic.BeforeValidator(_parse_shape)]


def _flatten(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _flatten(item)] if isinstance(value, list | tuple) else [value]


def _check_template(template: str) -> str:
    if not split_template(template)[0]:
        raise ValueError('it needs a column\'s name in braces, such as "masks/{stem}.png".')
    return template


Template = Annotated[str, pydantic.AfterValidator(_check_template)]
Spelling = Annotated[str, pydantic.BeforeValidator(lambda item: str(item) if isinstance(item, int | float) else item)]


class BaseFeature(Model):
    stored_as: ClassVar[StoredKind]
    """The Example list that holds this type, unless an option changes that."""
    harmless_options: ClassVar[tuple[str, ...]] = ()
    """The options that can change without breaking a model or a program that reads the feature."""
    holds_strings: ClassVar[bool] = False
    """Whether its values are strings, whose commonest ones are worth listing."""
    takes_objects: ClassVar[bool] = False
    """Whether it reads a nested column whole, and not one of the fields in it."""
    is_media: ClassVar[bool] = False
    """Whether each row is one encoded file, which the reader decodes to an array of its `dimensions`."""
    properties: ClassVar[Mapping[str, str]] = {}
    """What another feature can read of its file, as with `column: NAME.height`, each with the type for that."""

    type: str
    column: Name | Annotated[Names, pydantic.Field(min_length=1)] | None = pydantic.Field(default=None, exclude=True)
    optional: bool = False
    same_length_as: Name | None = pydantic.Field(default=None, exclude=True)
    store: bool = pydantic.Field(default=True, exclude=True)

    _is_legacy: bool = pydantic.PrivateAttr(default=False)

    @property
    def is_legacy(self) -> bool:
        """Whether it is served from a version that an encoder before revision 3 built.

        Those misread a few kinds of value, and a model that was trained on one needs its inputs misread alike.
        """
        return self._is_legacy

    def as_legacy(self) -> Self:
        clone = self.model_copy()
        clone._is_legacy = True
        return clone

    def _option(self, name: str) -> Any:
        """Gives an option that only some types have, or None. `getattr` is slow on a model that lacks it."""
        return self.__dict__.get(name)

    # Where its values come from

    @property
    def path_template(self) -> str | None:
        """Its `path`, if it has one."""
        return self._option("path")

    @property
    def reads_files(self) -> bool:
        """Whether each value is a whole file."""
        return self.path_template is not None

    @property
    def extra_columns(self) -> tuple[str, ...]:
        """The columns that it reads after those which give its file."""
        return ()

    @property
    def is_constant(self) -> bool:
        return False

    @property
    def takes_missing(self) -> bool:
        """Whether the config says what to do with a missing value."""
        return self.optional

    @property
    def expression(self) -> Expression | None:
        """Its `sql`, if it has that."""
        return self._option("sql")

    @property
    def frame(self) -> Frame | None:
        """Its `past` or its `future`, if it has one."""
        return self._option("past") or self._option("future")

    @property
    def may_be_absent(self) -> bool:
        """Whether a row that lacks its column is still valid."""
        return self.takes_missing

    def as_read(self, name: str) -> Any:
        """Gives the feature by which its columns are found and parsed. It is None if it reads no column."""
        return None if self.expression else self

    def link(self, name: str, features: Mapping[str, Any]) -> None:
        """Fills in the options that follow from the config's other features. Raises ValueError."""

    # Its shape

    @property
    def dimensions(self) -> Dimensions:
        """The shape of a row's values, with None for a size that varies."""
        raise NotImplementedError

    @property
    def is_variable(self) -> bool:
        return None in self.dimensions

    @property
    def has_length(self) -> bool:
        """Whether it is read as a list whose length varies."""
        return self.is_variable and not self.is_media

    @property
    def stride(self) -> int:
        """The number of values in a row, or in each step along its unknown dimension."""
        return math.prod(size for size in self.dimensions if size is not None)

    def check_size(self, limits: Limits) -> None:
        """Raises ValueError if its options alone, whatever the data, would make a row too large."""

    # How it is stored

    @property
    def stored_kind(self) -> StoredKind:
        """The Example list that holds it."""
        return self.stored_as

    @property
    def stored_shape(self) -> Dimensions:
        """The shape of that list. It is () where one bytes value holds a whole array or file."""
        return () if self.packed_type else self.dimensions

    @property
    def packed_type(self) -> np.dtype[Any] | None:
        """The type of its numbers, if they are stored together as one bytes value."""
        return None

    @property
    def stores_shape(self) -> bool:
        """Whether each record also has `NAME_shape`."""
        return False

    @property
    def stored_range(self) -> tuple[float | None, float | None]:
        """The least and the greatest value that a stored list of numbers may hold. None is no limit."""
        return None, None

    @property
    def range_exceptions(self) -> list[Any]:
        """The values that may be stored although they are outside `stored_range`."""
        return []

    # What its values mean

    @property
    def number_type(self) -> np.dtype[Any] | None:
        """The type of its values, if the source has them as numbers."""
        return None

    @property
    def value_type(self) -> str:
        """The type that stored values are read as: the stored kind, or "bool"."""
        return self.stored_kind

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """The classes that its stored ids stand for, if it has classes."""
        return None

    @property
    def first_class_id(self) -> int:
        return 0

    @property
    def has_ordered_classes(self) -> bool:
        """Whether its classes are ranked, as sizes are."""
        return False

    @property
    def counted_names(self) -> tuple[str, ...] | None:
        """The names under which statistics count every stored value, if they do."""
        return self.class_names

    @property
    def time_unit(self) -> str | None:
        """The unit of its values, if they are times."""
        return None

    @property
    def time_zone(self) -> str | None:
        """The zone in which a table shows its times. With none, they are shown in UTC, and have no zone."""
        return None

    @property
    def stores_ids(self) -> bool:
        """Whether an option has its values stored as int64 ids: of a hash, a vocabulary, a bucket or a token."""
        return False

    @property
    def is_hashed(self) -> bool:
        """Whether its stored numbers are hashes, whose order means nothing."""
        return False

    # What is fitted

    @property
    def fit_options(self) -> list[str]:
        """The names of its options that are fitted, such as `scale`."""
        return [name for name in ("vocabulary", "fill", "scale", "buckets") if self._option(name) is not None]

    @property
    def leader(self) -> str | None:
        """The feature whose fitted values it shares."""
        return self._option("fit_with")

    @property
    def vocabulary_options(self) -> VocabularyOptions | None:
        return self._option("vocabulary")

    @property
    def fitted_values(self) -> Fitted:
        """What has been fitted so far."""
        return self._option("fitted") or Fitted()

    @property
    def id_count(self) -> int | None:
        """The number of ids that its vocabulary or its buckets have, once that is known."""
        return self._option("size")

    @property
    def bucket_boundaries(self) -> tuple[tuple[float, ...], ...] | None:
        """For each position, the boundaries of its buckets, whether they were listed or fitted."""
        listed = getattr(self, "buckets", None)
        return (listed,) * self.stride if isinstance(listed, tuple) else self.fitted_values.boundaries

    def with_fitted(self, size: int | None = None, **values: Any) -> Self:
        """Makes a copy that has more fitted values."""
        fitted = self.fitted_values.model_copy(update=values)
        return self.model_copy(update={"fitted": fitted, "size": size or self.id_count})

    # How it is shown

    @property
    def sql_type(self) -> str | None:
        """The type that an expression sees it as. None if it cannot be used in one."""
        return None

    @property
    def type_text(self) -> str:
        """Its type and shape in a few words, such as `raw uint8 [28, 28]`."""
        return self.type


class ValueFeature(BaseFeature):
    """A scalar, or an array of them."""

    harmless_options: ClassVar[tuple[str, ...]] = ("default", "value")
    list_syntax: ClassVar[Literal["numbers", "strings", "names"]] = "strings"
    """How a text cell lists several values. Brackets around unquoted strings are text, but around names are not."""

    shape: Shape = ()
    default: Any = None
    value: Any = None
    past: Past | None = pydantic.Field(default=None, exclude=True)
    future: Future | None = pydantic.Field(default=None, exclude=True)
    sql: FeatureSql | None = pydantic.Field(default=None, exclude=True)
    separator: Name | None = pydantic.Field(default=None, exclude=True)
    missing: Annotated[tuple[Spelling, ...], ONE_OR_MORE] = pydantic.Field(default=(), exclude=True)

    @property
    def dimensions(self) -> Dimensions:
        return self.shape

    @property
    def stores_shape(self) -> bool:
        return self.is_variable and len(self.shape) > 1

    @property
    def is_constant(self) -> bool:
        return self.value is not None

    @property
    def takes_missing(self) -> bool:
        return self.optional or self.fallback is not None

    @property
    def may_be_absent(self) -> bool:
        return self.takes_missing or self.is_variable

    @property
    def type_text(self) -> str:
        return f"{self.type} {self.shape_text}" if self.shape else self.type

    @property
    def fallback(self) -> Any:
        """What validation puts in place of a missing value, if anything."""
        return self.default

    @property
    def sql_value_type(self) -> str:
        """The SQL type of one of its values."""
        return "BIGINT" if self.stored_as == "int64" else "VARCHAR"

    @property
    def sql_type(self) -> str | None:
        if self.reads_files:
            return None
        return f"{self.sql_value_type}[]" if self.shape else self.sql_value_type

    @property
    def constants(self) -> list[Any]:
        """The single values in its `default` or `value`."""
        constant = self.value if self.is_constant else self.default
        return [] if constant is None else _flatten(constant)

    def parse_scalar(self, value: Any) -> Any:
        """Parses one value as the config spells it. Raises ValueError."""
        return str(value)

    def filling(self, constant: Any) -> list[Any]:
        """Makes a row's values from `default` or `value`. One value fills a fixed shape."""
        return constant if isinstance(constant, list) else [constant] * self.stride

    def check_size(self, limits: Limits) -> None:
        if self.stride > _MOST_VALUES:
            raise ValueError(f"the shape {self.shape_text} has more values than a record can hold. Correct it.")
        value_bytes = self.number_type.itemsize if self.number_type else 8
        if self.constants and self.stride * value_bytes > limits.row_bytes:
            raise ValueError(
                f"filling the shape {self.shape_text} takes {self.stride * value_bytes:,} bytes a row, which is "
                f"{limits.exceeded('row_bytes')}. Correct `shape`, or raise the limit."
            )

    def _parse_constant(self, constant: Any) -> Any:
        if isinstance(constant, dict) or None in _flatten(constant):
            raise ValueError("give a value, or a list of them.")
        if not isinstance(constant, list | tuple):
            return self.parse_scalar(constant)
        values = [self.parse_scalar(item) for item in _flatten(constant)]
        if len(values) % self.stride if self.is_variable else len(values) != self.stride:
            raise ValueError(f"{messages.count(len(values), 'value')} cannot fill the shape {self.shape_text}.")
        return values

    @property
    def shape_text(self) -> str:
        return str(list(self.shape)).replace("None", "null")

    @pydantic.model_validator(mode="after")
    def _check_constants(self) -> Self:
        if self.value is not None and (self.column is not None or self.default is not None or self.optional):
            raise ValueError("`value` is a constant, so remove `column`, `default` and `optional`.")
        if self.sql and (self.column is not None or self.value is not None or self.path_template):
            raise ValueError("`sql` computes the value, so remove `column`, `value` and `path`.")
        if self.past and self.future:
            raise ValueError("a feature looks at its `past` or at its `future`. Keep one.")
        if self.frame and not self.sql:
            raise ValueError("say with `sql` what to make of those rows, such as `sql: count(*)`.")
        if self.separator and not self.shape:
            raise ValueError("`separator` splits a cell into a vector, so give it a `shape`, such as [null].")
        if self.default is not None and self.optional:
            raise ValueError("a missing value takes `default` or, with `optional`, is left out. Keep one.")
        for key in ("default", "value"):
            if (constant := getattr(self, key)) is not None:
                try:
                    setattr(self, key, self._parse_constant(constant))
                except ValueError as error:
                    raise ValueError(f"in `{key}`, {error}") from None
        return self


class FittedFeature(ValueFeature):
    """A type that has fitted options. A build fills in `size` and `fitted`, and the manifest has them."""

    vocabulary: VocabularyOption = None
    fit_with: Name | None = None
    size: pydantic.PositiveInt | None = None
    fitted: Fitted | None = None

    @property
    def stores_ids(self) -> bool:
        return self.vocabulary is not None

    def link(self, name: str, features: Mapping[str, Any]) -> None:
        if self.fit_with:
            take_fit_options(name, self, features)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_results(cls, data: Any, info: pydantic.ValidationInfo) -> Any:
        is_config = info.context is not None
        if is_config and isinstance(data, dict) and (given := data.keys() & {"size", "fitted"}):
            raise ValueError(f"the build works out `{min(given)}`. Remove it. To reuse another's, set `fit_from`.")
        return data
