"""Text and bytes."""

from __future__ import annotations

from typing import Annotated, Literal, Self

import pydantic

from shardmill.spec.features.base import FittedFeature, StoredKind, Template, ValueFeature


class String(FittedFeature):
    stored_as = "bytes"
    holds_strings = True
    type: Literal["string"]
    hash_buckets: Annotated[int, pydantic.Field(ge=1, lt=2**63)] | None = None

    @property
    def stores_ids(self) -> bool:
        return bool(self.hash_buckets or self.vocabulary)

    @property
    def stored_kind(self) -> StoredKind:
        return "int64" if self.stores_ids else "bytes"

    @property
    def stored_range(self) -> tuple[int | None, int | None]:
        count = self.hash_buckets or self.size
        return (0, count - 1) if count else (None, None)

    @property
    def is_hashed(self) -> bool:
        return self.hash_buckets is not None

    @property
    def type_text(self) -> str:
        if self.vocabulary:
            return f"{super().type_text} as ids"
        return f"hashed {super().type_text}" if self.is_hashed else super().type_text

    @pydantic.model_validator(mode="after")
    def _check_ids(self) -> Self:
        if self.hash_buckets and self.vocabulary:
            raise ValueError("`hash_buckets` and `vocabulary` each decide the ids. Keep one.")
        return self


class Objects(String):
    """Stands in for a feature while its nested columns are read. No config can name it."""

    takes_objects = True


class Bytes(ValueFeature):
    stored_as = "bytes"
    holds_strings = True
    type: Literal["bytes"]
    path: Template | None = pydantic.Field(default=None, exclude=True)

    @property
    def sql_value_type(self) -> str:
        return "BLOB"

    @pydantic.model_validator(mode="after")
    def _check_path(self) -> Self:
        if self.path and self.model_fields_set & {"shape", "default", "value", "missing"}:
            raise ValueError("with `path`, it is one file, so the only other option is `optional`.")
        return self
