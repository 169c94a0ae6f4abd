"""The arguments of `pack`, and what they ask of each record."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardmill import messages
from shardmill.codec.data import Array, Integers
from shardmill.errors import ConfigError, DataError
from shardmill.reader.arguments import whole_number
from shardmill.reader.elements.lists import look_up
from shardmill.reader.elements.ragged import Ragged

SEGMENT_IDS = "segment_ids"
POSITIONS = "positions"
LABELS, IGNORED = "labels", -100
_LOSS_MASK_SUFFIX = "_loss_mask"


def _is_list(value: Any) -> bool:
    return isinstance(value, list | Ragged) or getattr(value, "ndim", 0) > 0


@dataclass(frozen=True)
class Packing:
    """The arguments of `pack`. The first of `features` holds the tokens, and the others have a value for each."""

    features: tuple[str, ...]
    length: int
    eos: int | None
    cut: bool
    segments: bool
    labels: bool
    adds_mask: bool = False
    """Whether the last of `features` is a loss mask that the user did not name."""

    @classmethod
    def checked(cls, feature: Any, length: int, eos: int | None, cut: bool, segments: bool, labels: bool) -> Packing:
        """Checks the arguments as users give them."""
        is_one = isinstance(feature, str | bytes) or not isinstance(feature, Iterable)
        features = (feature,) if is_one else tuple(feature)
        if not features or len(set(features)) < len(features) or isinstance(feature, Set):
            raise ConfigError(f"pack takes a name, or a list of different names with the tokens first, not {feature}.")
        if len(features) > 1 and str(features[0]).removesuffix(_LOSS_MASK_SUFFIX) in features[1:]:
            raise ConfigError(f"pack takes the tokens first, and {features[0]!r} is their loss mask. Swap the two.")
        if isinstance(eos, str | bytes | list | tuple):
            raise ConfigError(f"eos is the id of one token, such as 50256, and not {eos!r}.")
        for name in features:
            if segments and name in (SEGMENT_IDS, POSITIONS):
                raise ConfigError(f"segments=True adds {name!r}, but that feature is packed too. Rename it in a map.")
        if labels and LABELS in features:
            raise ConfigError(f"labels=True adds {LABELS!r}, but that feature is packed too. Rename it in a map.")
        return cls(features, whole_number("length", length, 1), eos, bool(cut), bool(segments), bool(labels))

    @property
    def tokens(self) -> str:
        return self.features[0]

    @property
    def mask(self) -> str | None:
        """The tokens' loss mask, if that is packed."""
        masks = [name for name in self.features[1:] if name.endswith(_LOSS_MASK_SUFFIX)]
        return self.tokens + _LOSS_MASK_SUFFIX if self.tokens + _LOSS_MASK_SUFFIX in masks else next(iter(masks), None)

    def describe(self) -> str:
        """Spells the arguments as a saved state does."""
        named = self.features[:-1] if self.adds_mask else self.features
        features = self.tokens if len(named) == 1 else list(named)
        text = f"{features!r}, {self.length}, eos={self.eos}"
        if not self.cut:
            text += ", cut=False"
        if self.segments:
            text += ", segments=True"
        return text

    def end_of(self, name: str) -> int | None:
        """Chooses the value that follows each record in one of the lists, if any does."""
        if self.eos is None or name == self.tokens:
            return self.eos
        return 1 if name.endswith(_LOSS_MASK_SUFFIX) else 0

    def _unnamed_mask(self, element: Any) -> str | None:
        """Finds the tokens' loss mask: by their name or, after a renaming, as the one that has lost its own tokens."""
        names = list(map(str, element)) if isinstance(element, Mapping) else []
        owners = {name: name.removesuffix(_LOSS_MASK_SUFFIX) for name in names if name.endswith(_LOSS_MASK_SUFFIX)}
        own = [mask for mask, owner in owners.items() if owner == self.tokens]
        masks = own or [mask for mask, owner in owners.items() if owner not in names]
        return masks[0] if len(masks) == 1 and masks[0] not in self.features else None

    def with_mask_of(self, element: Any) -> Packing:
        """Adds the tokens' loss mask if an element has one. Without it, a model would be trained on its prompts."""
        mask = self._unnamed_mask(element)
        return replace(self, features=(*self.features, mask), adds_mask=True) if mask else self

    def check_first(self, element: Any) -> None:
        """Checks that an element has the features. Warns of a second `eos`, and of lists that are left out."""
        for name in self.features:
            if isinstance(look_up(element, name), Ragged):
                raise self._type_error(name)
        if mask := self._unnamed_mask(element):
            raise ConfigError(
                f"pack would leave out {mask!r}, and a model would then be trained on its prompts. "
                f"On a stream, name it too: pack({[*self.features, mask]}, ...)."
            )
        if self.eos is not None and np.ravel(element[self.tokens])[-1:].tolist() == [self.eos]:
            warnings.warn(
                f"The first record's {self.tokens!r} already ends with {self.eos}, and pack adds another. "
                "If the records were built with an `eos`, give pack none.",
                stacklevel=1,
            )
        others = [name for name, value in element.items() if name not in self.features and _is_list(value)]
        if others:
            warnings.warn(
                f"pack keeps only {messages.listing(self.features)}, and leaves out {messages.listing(others)}. "
                f"To keep a list that has a value for each token, name it too: pack({[*self.features, others[0]]}, "
                f"...). If none is needed, load with features={list(self.features)}.",
                stacklevel=1,
            )

    def _type_error(self, name: str) -> ConfigError:
        items = "integers" if name == self.tokens else "numbers"
        return ConfigError(f"pack needs {name!r} to be a list of {items}, before any batch.")

    def check_values(self, name: str, values: Array) -> None:
        """Checks that a list holds numbers, and that the tokens are integers of a type that can hold `eos`."""
        is_tokens, dtype = name == self.tokens, values.dtype
        if values.ndim != 1 or (values.size and dtype.kind not in ("iu" if is_tokens else "biuf")):
            raise self._type_error(name)
        if is_tokens and self.eos and dtype.kind in "iu":
            limits = np.iinfo(dtype)
            if not limits.min <= self.eos <= limits.max:
                raise ConfigError(f"eos is {self.eos}, which {name!r}, of {dtype}, cannot hold.")

    def unequal_error(self, position: int, name: str, length: int, tokens: int) -> DataError:
        return DataError(
            f"pack needs lists that are equally long, but element {position:,} has {tokens:,} of {self.tokens!r} "
            f"and {length:,} of {name!r}. Name only the lists that have a value for each token."
        )

    def too_long_error(self, position: int, size: int) -> DataError:
        """`size` counts any `eos`."""
        with_eos, room = ("", self.length) if self.eos is None else (" with its eos", self.length - 1)
        return DataError(
            f"pack(cut=False) keeps each record whole, but element {position:,} has {size:,} tokens{with_eos}, and a "
            f"window holds {self.length:,}. Build {self.tokens!r} with `max_length: {room}`, or use longer windows."
        )

    def sizes_of(self, lengths: Integers) -> Integers:
        """Counts the tokens that records of these lengths take in a window."""
        return lengths if self.eos is None else lengths + 1
