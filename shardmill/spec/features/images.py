"""Images and masks."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pydantic

from shardmill.spec.base import ANY_CASE, Model
from shardmill.spec.features.base import BaseFeature, Dimensions, Template
from shardmill.spec.limits import Limits

_RESIZE_FORMS = "this is [height, width], {shorter: PIXELS} or {longer: PIXELS}."


class SideLimits(Model):
    """A `resize` that keeps the aspect: the most pixels that an image's shorter and longer sides may have."""

    shorter: pydantic.PositiveInt | None = None
    longer: pydantic.PositiveInt | None = None

    def applied_to(self, size: tuple[int, int]) -> tuple[int, int]:
        """Shrinks a size until it is within the limits."""
        sides = (self.shorter, min(size)), (self.longer, max(size))
        scale = min(Fraction(1), *(Fraction(limit, side) for limit, side in sides if limit))
        height, width = (max(round(side * scale), 1) for side in size)
        return height, width

    @pydantic.model_validator(mode="after")
    def _check_given(self) -> Self:
        if not self.shorter and not self.longer:
            raise ValueError(_RESIZE_FORMS)
        return self


def _check_resize_form(value: Any) -> Any:
    if isinstance(value, int | float | str):
        raise ValueError(_RESIZE_FORMS)
    return value


Resize = Annotated[
    Annotated[tuple[pydantic.PositiveInt, pydantic.PositiveInt], pydantic.Tag("size")]
    | Annotated[SideLimits, pydantic.Tag("limits")],
    pydantic.Discriminator(lambda value: "limits" if isinstance(value, dict | SideLimits) else "size"),
    pydantic.BeforeValidator(_check_resize_form),
]


class Image(BaseFeature):
    stored_as = "bytes"
    harmless_options = ("exif",)
    is_media = True
    properties: ClassVar[Mapping[str, str]] = dict.fromkeys(("height", "width", "channels"), "int64")
    holds_class_ids: ClassVar[bool] = False
    """Whether its pixels are ids, which must never be blended, rather than colours."""

    type: Literal["image"]
    path: Template | None = pydantic.Field(default=None, exclude=True)
    channels: int = 3
    resize: Resize | None = None
    encoding: Annotated[Literal["original", "jpeg", "png", "raw"], ANY_CASE] = "original"
    exif: Annotated[Literal["apply", "ignore"], ANY_CASE] = "apply"

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        """The (height, width) of every stored image, if `resize` gives them all one."""
        return self.resize if isinstance(self.resize, tuple) else None

    def stored_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """Works out the (height, width) at which an image of some (height, width) is stored."""
        return self.resize.applied_to(size) if isinstance(self.resize, SideLimits) else self.resize or size

    @property
    def dimensions(self) -> Dimensions:
        return (*(self.fixed_size or (None, None)), self.channels)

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
        return self.encoding == "raw" and self.fixed_size is None

    @property
    def type_text(self) -> str:
        return f"{self.type} {list(self.dimensions)}" if self.fixed_size else self.type

    def check_size(self, limits: Limits) -> None:
        if self.fixed_size and math.prod(self.fixed_size) > limits.image_pixels:
            raise ValueError(
                f"`resize` makes {math.prod(self.fixed_size):,} pixels, which is {limits.exceeded('image_pixels')}. "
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
        images = {other: item for other, item in features.items() if item.type == "image"}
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
