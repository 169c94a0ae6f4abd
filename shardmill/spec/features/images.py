"""Images and masks."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pydantic

from shardmill.spec.base import ANY_CASE
from shardmill.spec.features.base import BaseFeature, Dimensions, Template
from shardmill.spec.limits import Limits


class Image(BaseFeature):
    stored_as = "bytes"
    harmless_options = ("exif",)
    is_image: ClassVar[Literal[True]] = True
    holds_class_ids: ClassVar[bool] = False
    """Whether its pixels are ids, which must never be blended, rather than colours."""

    type: Literal["image"]
    path: Template | None = pydantic.Field(default=None, exclude=True)
    channels: int = 3
    resize: tuple[pydantic.PositiveInt, pydantic.PositiveInt] | None = None
    encoding: Annotated[Literal["original", "jpeg", "png", "raw"], ANY_CASE] = "original"
    exif: Annotated[Literal["apply", "ignore"], ANY_CASE] = "apply"

    @property
    def dimensions(self) -> Dimensions:
        return (*(self.resize or (None, None)), self.channels)

    @property
    def reads_files(self) -> bool:
        return True

    @property
    def stored_shape(self) -> Dimensions:
        return ()

    @property
    def packed_type(self) -> np.dtype[Any] | None:
        return np.dtype(np.uint8) if self.encoding == "raw" else None

    @property
    def stores_shape(self) -> bool:
        return self.encoding == "raw" and self.resize is None

    @property
    def type_text(self) -> str:
        return f"{self.type} {list(self.dimensions)}" if self.resize else self.type

    def check_size(self, limits: Limits) -> None:
        if self.resize and math.prod(self.resize) > limits.image_pixels:
            raise ValueError(
                f"`resize` makes {math.prod(self.resize):,} pixels, which is {limits.exceeded('image_pixels')}. "
                "Correct it, or raise the limit."
            )

    @pydantic.model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.channels not in (1, 3, 4):
            raise ValueError("`channels` is 1 (grey), 3 (RGB) or 4 (RGBA).")
        if self.channels == 4 and self.encoding == "jpeg":
            raise ValueError("JPEG has no alpha channel. Use `encoding: png` or `channels: 3`.")
        if isinstance(self.column, tuple):
            raise ValueError("an image comes from one column.")
        return self


class Mask(Image):
    """A one-channel PNG of class ids."""

    holds_class_ids = True

    type: Literal["mask"]  # type: ignore[assignment]
    channels: int = 1

    def link(self, name: str, features: Mapping[str, Any]) -> None:
        """Pairs the mask with the only image, unless it names one, and takes that image's `resize`."""
        images = {other: item for other, item in features.items() if item.is_image and not item.holds_class_ids}
        if self.same_length_as is None and len(images) > 1:
            raise ValueError(f"say which image the mask {name!r} belongs to, with `same_length_as`.")
        self.same_length_as = self.same_length_as or next(iter(images), None)
        if image := images.get(self.same_length_as or ""):
            self.resize = self.resize or image.resize

    @pydantic.model_validator(mode="after")
    def _check_mask(self) -> Self:
        if given := self.model_fields_set & {"channels", "encoding", "exif"}:
            raise ValueError(f"a mask is always a one-channel PNG, as it is stored. Remove `{min(given)}`.")
        return self
