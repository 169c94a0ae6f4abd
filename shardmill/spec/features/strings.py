"""Text and bytes."""

from __future__ import annotations

from typing import Annotated, Literal, Self

import pydantic

from shardmill.spec.features.base import StoredKind, Template, ValueFeature


class String(ValueFeature):
    stored_as = "bytes"
    holds_strings = True
    type: Literal["string"]
    hash_buckets: Annotated[int, pydantic.Field(ge=1, lt=2**63)] | None = None

    @property
    def stored_kind(self) -> StoredKind:
        return "int64" if self.hash_buckets else "bytes"

    @property
    def stored_range(self) -> tuple[int | None, int | None]:
        return (0, self.hash_buckets - 1) if self.hash_buckets else (None, None)

    @property
    def is_hashed(self) -> bool:
        return self.hash_buckets is not None

    @property
    def type_text(self) -> str:
        return f"hashed {super().type_text}" if self.is_hashed else super().type_text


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
