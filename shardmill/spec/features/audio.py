"""Recordings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

import pydantic

from shardmill.spec.base import ANY_CASE, Name
from shardmill.spec.features.base import BaseFeature, Dimensions, Template


class Audio(BaseFeature):
    """With no `rate`, a build fills in the one that all of its files have."""

    stored_as = "bytes"
    is_media = True
    properties: ClassVar[Mapping[str, str]] = {
        "seconds": "float32",
        "samples": "int64",
        "rate": "int64",
        "channels": "int64",
    }

    type: Literal["audio"]
    path: Template | None = pydantic.Field(default=None, exclude=True)
    segment: tuple[Name, Name] | None = pydantic.Field(default=None, exclude=True)
    """The columns that have its start and its end, in seconds. With a + before it, the second is its duration."""
    rate: Annotated[int, pydantic.Field(ge=1, le=655_350)] | None = None
    channels: Annotated[int, pydantic.Field(ge=1, le=8)] = 1
    encoding: Annotated[Literal["original", "flac", "wav"], ANY_CASE] = "original"

    @property
    def dimensions(self) -> Dimensions:
        return (None,) if self.channels == 1 else (None, self.channels)

    @property
    def has_length(self) -> bool:
        return True

    @property
    def reads_files(self) -> bool:
        return True

    @property
    def extra_columns(self) -> tuple[str, ...]:
        return (self.segment[0], self.segment[1].removeprefix("+")) if self.segment else ()

    @property
    def stored_shape(self) -> Dimensions:
        return ()

    @property
    def type_text(self) -> str:
        return f"{self.type} at {self.rate:,} Hz" if self.rate else self.type

    @pydantic.model_validator(mode="after")
    def _check_column(self) -> Self:
        if isinstance(self.column, tuple):
            raise ValueError("a recording comes from one column.")
        return self
