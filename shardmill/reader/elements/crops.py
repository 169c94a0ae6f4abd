"""What a call of `crop` asks for, the features that it moves, and the windows that it draws."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardmill import messages
from shardmill.codec.data import Array, Integers
from shardmill.errors import ConfigError
from shardmill.media import windows
from shardmill.media.windows import Size, Windows
from shardmill.reader.arguments import whole_number
from shardmill.spec import features as spec

_USUAL_SCALE = (0.08, 1.0)
_USUAL_RATIO = (3 / 4, 4 / 3)
_LONGEST_SIDE = 16_384


def _side(name: str, value: Any) -> int:
    if whole_number(name, value, 1) > _LONGEST_SIDE:
        raise ConfigError(f"{name} can be at most {_LONGEST_SIDE:,} pixels, not {value:,}.")
    return int(value)


def _range(name: str, value: Any, usual: tuple[float, float], most: float) -> tuple[float, float]:
    if value is None:
        return usual
    is_pair = isinstance(value, tuple | list) and len(value) == 2 and all(isinstance(n, numbers.Real) for n in value)
    if not is_pair or not 0 < value[0] <= value[1] <= most or value[1] == math.inf:
        limit = "" if most == math.inf else f" and at most {most:g}"
        raise ConfigError(
            f"{name} is (least, most), both above 0{limit}, as in ({usual[0]:g}, {usual[1]:g}). Got {value!r}."
        )
    return float(value[0]), float(value[1])


def _uniform(key: int, positions: Integers, count: int) -> Array:
    """Draws `count` numbers in [0, 1) for each position, from the key and the position alone, by SplitMix64."""
    counters = positions.astype(np.uint64)[:, None] * np.uint64(count) + np.arange(count, dtype=np.uint64)
    bits = np.uint64(key) + counters * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(multiplier)
    return (bits >> np.uint64(11)) / 2**53


@dataclass(frozen=True)
class Cropping:
    """The arguments of `crop`. It has either `resize`, or `scale` and `ratio`."""

    image: str
    size: Size
    resize: int | None
    scale: tuple[float, float] | None
    ratio: tuple[float, float] | None
    flip: bool
    fast: bool
    masks: tuple[str, ...] | None
    """None stands for all of them."""

    @classmethod
    def checked(
        cls,
        image: str,
        size: Any,
        *,
        random: bool,
        resize: Any,
        scale: Any,
        ratio: Any,
        flip: bool,
        fast: bool,
        masks: str | Sequence[str] | None,
    ) -> Cropping:
        if not isinstance(size, tuple | list) or len(size) != 2:
            raise ConfigError(f"crop's size is (height, width), not {size!r}.")
        size = _side("The height", size[0]), _side("The width", size[1])
        for name, flag in (("random", random), ("flip", flip), ("fast", fast)):
            if not isinstance(flag, bool | np.bool_):
                raise ConfigError(f"{name} is True or False, not {flag!r}.")
        if random:
            if resize is not None:
                raise ConfigError("resize is for the centre crop. With random=True, use scale, or leave it out.")
            scale, ratio = _range("scale", scale, _USUAL_SCALE, 1), _range("ratio", ratio, _USUAL_RATIO, math.inf)
        else:
            if scale is not None or ratio is not None:
                raise ConfigError("scale and ratio are for random crops. Pass random=True, or leave them out.")
            resize = max(size) if resize is None else _side("resize", resize)
            if resize < max(size):
                raise ConfigError(
                    f"A crop of {size} may not fit in a shorter side of {resize}. Use resize={max(size)} or more."
                )
        named = None if masks is None else (masks,) if isinstance(masks, str) else tuple(masks)
        return cls(image, size, resize, scale, ratio, bool(flip), bool(fast), named)

    @property
    def is_random(self) -> bool:
        return self.flip or self.resize is None

    def describe(self) -> str:
        """Names what decides the windows, as a saved state does."""
        rule = f"resize={self.resize}" if self.resize else f"scale={self.scale}, ratio={self.ratio}"
        return f"{self.image}, {self.size}, {rule}" + (", flip" if self.flip else "")

    def masks_in(self, features: spec.Features) -> list[str]:
        """Lists the masks that follow the image."""
        masks = [name for name, item in features.items() if isinstance(item, spec.Image) and item.holds_class_ids]
        return masks if self.masks is None else [name for name in masks if name in self.masks]

    def boxes_in(self, features: spec.Features, available: spec.Features) -> dict[str, spec.Boxes]:
        """Finds the image's boxes that bear on `features`. Even ones that are not read decide their lists' entries."""
        mine = {name: item for name, item in spec.boxes_in(available).items() if item.image == self.image}
        return {name: item for name, item in mine.items() if features.keys() & {name, *item.per_box}}

    def check_against(self, features: spec.Features, available: spec.Features) -> None:
        """Checks that it can crop these features, which were loaded from among the `available` ones."""
        pictures = {name: item for name, item in available.items() if isinstance(item, spec.Image)}
        images = [name for name, item in pictures.items() if not item.holds_class_ids]
        if self.image not in images:
            fix = messages.suggest(self.image, images) if images else "This dataset has none."
            fix = (
                "Give a recording's size as a number of samples."
                if isinstance(available.get(self.image), spec.Audio)
                else fix
            )
            raise ConfigError(f"crop needs a feature of the type `image`, and {self.image!r} is not one. {fix}")
        if self.image not in features:
            raise ConfigError(f"{self.image!r} was not loaded. Add it to load's features.")
        masks = [name for name in pictures if name not in images and name in features]
        for name in self.masks or ():
            if name not in masks:
                raise ConfigError(f"masks names {name!r}, which is not a mask that was loaded.")
        if self.masks is None and masks and len(images) > 1:
            raise ConfigError(
                f"This dataset has several images. Say which masks belong to {self.image!r}, "
                f"as in masks=[{masks[0]!r}], or masks=[] for none."
            )
        for boxes, item in self.boxes_in(features, available).items():
            for name in item.per_box:
                if name in features and features[name].dimensions[:1] != (None,):
                    raise ConfigError(
                        f"{name!r} has an entry for each of {boxes!r}, but a fixed length, so crop cannot remove "
                        "any. Leave it out of load's features, or build it with a shape that starts with null."
                    )


class SoundCropping(Cropping):
    """The arguments of `crop` for a recording.

    Its `size` is (samples, 1), and it has a `resize` unless it is random.
    """

    @classmethod
    def of(cls, name: str, samples: int, random: bool, others: Mapping[str, Any]) -> SoundCropping:
        if given := [key for key, value in others.items() if value]:
            raise ConfigError(f"{given[0]} is for images, whose size is (height, width), not {samples!r}.")
        return cls(name, (whole_number("size", samples, 1), 1), None if random else 1, None, None, False, False, ())

    def describe(self) -> str:
        return f"{self.image}, {self.size[0]}"

    def check_against(self, features: spec.Features, available: spec.Features) -> None:
        if isinstance(features.get(self.image), spec.Image):
            raise ConfigError(f"crop's size is (height, width), not {self.size[0]}.")
        sounds = [name for name, item in features.items() if isinstance(item, spec.Audio)]
        if self.image not in sounds:
            fix = messages.suggest(self.image, sounds) if sounds else "None was loaded."
            raise ConfigError(f"A crop to a number of samples needs audio, and {self.image!r} is not. {fix}")


class Crops(NamedTuple):
    """The crops of some elements. Those at the same positions, with the same key, are the same."""

    cropping: Cropping
    key: int
    positions: Integers

    def select(self, indices: Array) -> Crops:
        return self._replace(positions=self.positions[indices])

    def windows(self, sizes: Integers) -> Windows:
        """Chooses a window in each element's image, given its (height, width)."""
        cropping, draws = self.cropping, _uniform(self.key, self.positions, 1 + windows.DRAWS)
        if cropping.scale and cropping.ratio:
            chosen = windows.random_windows(sizes, cropping.size, cropping.scale, cropping.ratio, draws[:, 1:])
        else:
            chosen = windows.centre_windows(sizes, cropping.size, cropping.resize or max(cropping.size))
        return chosen._replace(flipped=(draws[:, 0] < 0.5) & cropping.flip)

    def starts(self, lengths: Integers) -> Integers:
        """Chooses where the crop of each element's recording starts."""
        spare = (lengths - self.cropping.size[0]).clip(0)
        return (
            (_uniform(self.key, self.positions, 1)[:, 0] * (spare + 1)).astype(np.int64)
            if self.cropping.is_random
            else spare // 2
        )
