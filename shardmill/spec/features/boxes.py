"""Bounding boxes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic

from shardmill import messages
from shardmill.spec.base import ANY_CASE, Name
from shardmill.spec.features.base import Shape, ValueFeature

BoxFormat = Literal["xyxy", "xywh", "cxcywh", "yxyx"]


class Boxes(ValueFeature):
    """Four numbers for each box in an image. They are pixel edges from 0 of the stored image, or shares of it."""

    stored_as = "float32"
    harmless_options = ("per_box",)
    list_syntax = "numbers"

    type: Literal["boxes"]
    shape: Shape = (None, 4)
    box_format: Annotated[BoxFormat, ANY_CASE] = "xyxy"
    normalized: bool = False
    image: Name | None = None
    source_box_format: Annotated[BoxFormat, ANY_CASE] | None = pydantic.Field(default=None, exclude=True)
    source_normalized: bool | None = pydantic.Field(default=None, exclude=True)
    clip: bool = pydantic.Field(default=False, exclude=True)
    per_box: tuple[Name, ...] = ()
    """The stored lists that have an entry for each box. It is worked out from `same_length_as`, for the manifest."""

    @property
    def number_type(self) -> np.dtype[Any]:
        return np.dtype(np.float32)

    @property
    def stores_shape(self) -> bool:
        return False

    @property
    def stored_range(self) -> tuple[float, float | None]:
        return 0, 1 if self.normalized else None

    @property
    def sql_type(self) -> str:
        return "FLOAT[][]"

    @property
    def type_text(self) -> str:
        return f"boxes {self.box_format}" + (", normalized" if self.normalized else "")

    def link(self, name: str, features: Mapping[str, Any]) -> None:
        """Pairs the boxes with the only image, unless they name one."""
        images = [other for other, item in features.items() if item.type == "image"]
        if not images:
            raise ValueError(f"the boxes {name!r} need an image to belong to. Add a feature of the type `image`.")
        if self.image is None and len(images) > 1:
            raise ValueError(f"say which image the boxes {name!r} belong to, as in `image: {images[0]}`.")
        self.image = self.image or images[0]
        if self.image not in images:
            raise ValueError(f"`image` of {name!r} is no image feature. {messages.suggest(self.image, images)}")
        if self.store and not features[self.image].store:
            raise ValueError(f"the boxes {name!r} are measured on {self.image!r}, so remove its `store: false`.")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_options(cls, data: Any, info: pydantic.ValidationInfo) -> Any:
        given = {key for key, value in data.items() if value is not None} if isinstance(data, dict) else set()
        if constants := given & {"default", "value"}:
            raise ValueError(f"an image with no boxes has an empty list. Remove `{min(constants)}`.")
        if "per_box" in given and info.context is not None:
            raise ValueError("the build works out `per_box`. Remove it, and give those lists `same_length_as`.")
        return data

    @pydantic.model_validator(mode="after")
    def _check_shape(self) -> Self:
        if self.shape != (None, 4):
            raise ValueError("boxes always have the shape [null, 4]. Remove `shape`.")
        return self
