"""Labels."""

from __future__ import annotations

import io
import string
from typing import Annotated, Any, Literal

import pydantic

from shardmill import messages, storage
from shardmill.spec.base import Name, Names, require_distinct
from shardmill.spec.features.base import ValueFeature
from shardmill.spec.marks import Affects


class Label(ValueFeature):
    """The index of a class. Without `classes`, they are inferred from the data."""

    stored_as = "int64"
    harmless_options = ("default", "value", "ordered")
    list_syntax = "names"
    type: Literal["label"]
    classes: Names | None = None
    classes_file: Annotated[Name | None, Affects.NOTHING] = pydantic.Field(default=None, exclude=True)
    first_id: Annotated[int, pydantic.Field(ge=-(2**62), le=2**62)] = 0
    ordered: bool = False

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.classes or ()

    @property
    def sql_value_type(self) -> str:
        return "VARCHAR"

    @property
    def first_class_id(self) -> int:
        return self.first_id

    @property
    def has_ordered_classes(self) -> bool:
        return self.ordered

    @property
    def stored_range(self) -> tuple[int, int]:
        return self.first_id, self.first_id + len(self.class_names) - 1

    @pydantic.model_validator(mode="before")
    @classmethod
    def _read_classes(cls, data: Any, info: pydantic.ValidationInfo) -> Any:
        if not isinstance(data, dict) or not isinstance(name := data.get("classes_file"), str):
            return data
        if data.get("classes") is not None:
            raise ValueError("`classes` and `classes_file` each list the classes. Keep one.")
        path = storage.join((info.context or {}).get("folder", ""), name)
        try:
            with io.TextIOWrapper(storage.open_file(path), encoding="utf-8-sig") as file:
                lines = file.read().rstrip().split("\n")
        except (OSError, UnicodeError) as error:
            raise ValueError(
                f"cannot read {messages.path(path)} as UTF-8: {getattr(error, 'strerror', error)}."
            ) from None
        if "" in lines:
            raise ValueError(
                f"{messages.path(path)}:{lines.index('') + 1} is blank, but each line is a class. Remove it."
            )
        return data | {"classes": lines}

    @pydantic.field_validator("classes")
    @classmethod
    def _trim_classes(cls, classes: tuple[str, ...]) -> tuple[str, ...]:
        """Trims each name, as cells are trimmed."""
        return require_distinct(tuple(name.strip(string.whitespace) or name for name in classes))

    def parse_scalar(self, value: Any) -> Any:
        if not str(value) or str(value) != str(value).strip():
            raise ValueError(f"{messages.quote(value)} cannot name a class. Use a name such as 'unknown'.")
        if self.classes is not None and str(value) not in self.classes:
            raise ValueError(f"{messages.quote(value)} is not a class. {messages.suggest(str(value), self.classes)}")
        return str(value)
