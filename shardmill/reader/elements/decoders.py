"""Decodes records to arrays, with one function for each feature type."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shardmill.codec.data import Array, Flags, Integers, Parsed, Spans, offsets_of
from shardmill.errors import ConfigError
from shardmill.reader import threads
from shardmill.reader.elements import boxes, collate, structure
from shardmill.reader.elements.crops import Cropping, Crops, SoundCropping
from shardmill.reader.elements.ragged import Ragged, zero_of
from shardmill.reader.elements.sounds import StoredSounds
from shardmill.shards.records import RecordParser
from shardmill.spec import features as spec
from shardmill.spec.features.base import ValueFeature

if TYPE_CHECKING:
    from shardmill.reader.elements.images import StoredImages


def fill_absent(values: Array, present: Flags, fill: Any = None) -> Array:
    """Spreads values over the records that have them, and fills the others."""
    if len(values) == len(present):
        return values
    filled = np.full((len(present), *values.shape[1:]), zero_of(values.dtype) if fill is None else fill, values.dtype)
    filled[present] = values
    return filled


class Options(NamedTuple):
    decode_media: bool
    image_size: tuple[int, int] | None
    stacked: bool
    """Whether images are stacked into one array. Otherwise they are in a list, and their sizes may differ."""
    pool: threads.ThreadPool


Stored = dict[str, Parsed]
"""Every stored feature of some records, `NAME_shape` included."""


def _ragged(values: Array, sizes: Integers, feature: ValueFeature) -> Ragged:
    axis, row_splits = feature.shape.index(None), offsets_of(sizes // feature.stride)
    fixed = [size for size in feature.shape if size]
    if axis == 0:
        return Ragged(values.reshape(-1, *fixed), row_splits)
    shape = [size or -1 for size in feature.shape]
    rows = [row.reshape(shape) for row in np.split(values, offsets_of(sizes)[1:-1])]
    return collate.stack_ragged((), rows, axis)


def _shaped(values: Array, sizes: Integers, feature: ValueFeature) -> Array | Ragged:
    """Gives flat values the feature's shape. `sizes` counts each record's values, with -1 where it has none."""
    if feature.is_variable:
        return _ragged(values, sizes.clip(0), feature)
    values = values.reshape(-1, *feature.shape) if feature.shape else values
    return fill_absent(values, sizes >= 0) if feature.optional else values


def _decode_values(name: str, feature: ValueFeature, stored: Stored, options: Options) -> Any:
    if stored[name].value_offsets is not None:
        from shardmill.reader.elements.arrow_strings import to_arrow

        return to_arrow(stored[name], feature)
    return _shaped(stored[name].values, stored[name].counts, feature)


def _decode_booleans(name: str, feature: spec.Bool, stored: Stored, options: Options) -> Array | Ragged:
    return _shaped(stored[name].values.astype(np.bool_), stored[name].counts, feature)


def _decode_raw(name: str, feature: spec.Raw, stored: Stored, options: Options) -> Array | Ragged:
    packed, sizes = stored[name].values, stored[name].counts
    if feature.is_variable:
        lengths = np.fromiter(map(len, packed), np.int64) // feature.packed_type.itemsize
        sizes = fill_absent(lengths, sizes > 0)
    return _shaped(np.frombuffer(bytearray().join(packed), feature.packed_type), sizes, feature)


def _images(name: str, feature: Any, stored: Stored, pool: threads.ThreadPool) -> StoredImages:
    from shardmill.reader.elements.images import StoredImages  # Pillow takes a while to import.

    return StoredImages(name, feature, stored, pool)


def _as_column(pixels: Array, options: Options) -> Array | list[Array]:
    """Copies images that are not to be stacked, so that one that is kept does not hold the others in memory."""
    return pixels if options.stacked else [image.copy() for image in pixels]


def _decode_images(name: str, feature: spec.Image, stored: Stored, options: Options) -> Any:
    if not options.decode_media:
        return fill_absent(stored[name].values, stored[name].counts >= 0)
    images = _images(name, feature, stored, options.pool)
    if options.image_size:
        return _as_column(images.resized(options.image_size), options)
    pixels = images.decoded()
    if not options.stacked:
        return pixels
    return collate.stack_leaves((name,), pixels) if pixels else images.black(0, feature.fixed_size or (0, 0))


def _decode_sounds(name: str, feature: spec.Audio, stored: Stored, options: Options) -> Any:
    if not options.decode_media:
        return fill_absent(stored[name].values, stored[name].counts >= 0)
    return StoredSounds(name, feature, stored[name], options.pool).decoded()


DECODERS: dict[str, Callable[[str, Any, Stored, Options], Any]] = {
    "audio": _decode_sounds,
    "bool": _decode_booleans,
    "image": _decode_images,
    "mask": _decode_images,
    "raw": _decode_raw,
}
"""The function that makes a feature's column of a batch, for each type that is not read just as it is stored."""


class Meaning(NamedTuple):
    """What one leaf of a decoded batch stands for."""

    feature: spec.AnyFeature
    absent_mark: Any = None
    """A number that stands for an absent one, where there is no `NAME_present`."""


class Decoder:
    """Turns records into a batch of some of a manifest's features.

    With an `image_size`, boxes need their image's stored size. If that image is not among `features`, it is looked up
    in `available`. With `arrow_strings`, the strings of a stacked batch are Arrow arrays.
    """

    def __init__(
        self,
        features: spec.Features,
        decode: bool,
        image_size: tuple[int, int] | None,
        available: spec.Features | None = None,
        arrow_strings: bool = False,
    ) -> None:
        strings = [name for name, item in features.items() if item.holds_strings and item.stored_kind == "bytes"]
        self._joined = strings if arrow_strings else []
        if self._joined:  # Now, and not in the midst of the first batch.
            importlib.import_module("shardmill.reader.elements.arrow_strings")
        self.features, self._decode, self._image_size = features, decode, image_size
        self._available = available or features
        self._moved = {
            name: item for name, item in spec.boxes_in(features).items() if image_size and not item.normalized
        }
        """The boxes that `image_size` moves."""
        box_images = {str(item.image) for item in self._moved.values()}
        self._box_images: dict[str, Any] = {name: self._available[name] for name in box_images}
        self._parse = RecordParser(features | self._box_images)
        self.decodes_images = decode and any(isinstance(feature, spec.Image) for feature in features.values())
        has_lists = any(item.is_variable and item.stored_kind == "int64" for item in features.values())
        self.is_mostly_varints = has_lists and not any(item.stored_kind == "bytes" for item in features.values())
        """Whether records are probably lists of integers, such as tokens, and little else."""

    @property
    def pixel_bytes(self) -> int:
        """About how much a record's images take at `image_size`, or 0 without one."""
        if not self._image_size:
            return 0
        return (
            3 * math.prod(self._image_size) * sum(isinstance(feature, spec.Image) for feature in self.features.values())
        )

    def meanings(self) -> dict[structure.Path, Meaning]:
        """Describes the leaves of a batch that hold the values of a stored feature."""
        return {(name,): Meaning(feature) for name, feature in self.features.items()}

    def check_crop(self, cropping: Cropping) -> None:
        if not self._decode:
            raise ConfigError("crop decodes images and recordings. Leave decode=False out of load.")
        if self._image_size and not isinstance(cropping, SoundCropping):
            raise ConfigError("crop gives images their size. Leave image_size out of load.")
        cropping.check_against(self.features, self._available)

    def changed_by(self, cropping: Cropping) -> set[str]:
        """Names the features whose shapes a crop changes."""
        lists = (
            {name, *feature.per_box} for name, feature in cropping.boxes_in(self.features, self._available).items()
        )
        return {cropping.image, *cropping.masks_in(self.features)}.union(*lists)

    def _crop(
        self, crops: Crops, records: Spans, stored: Stored, options: Options, have_area: dict[str, list[Ragged]]
    ) -> dict[str, Any]:
        """Decodes the columns of one image and its masks.

        It moves the image's boxes in `stored`, and notes in `have_area`, for each of their lists, which are left.
        """
        cropping = crops.cropping
        if isinstance(feature := self.features[cropping.image], spec.Audio):
            sounds = StoredSounds(cropping.image, feature, stored[cropping.image], options.pool)
            return {cropping.image: _as_column(sounds.cropped(crops.starts(sounds.lengths), cropping.size[0]), options)}
        images = _images(cropping.image, self.features[cropping.image], stored, options.pool)
        windows = crops.windows(images.sizes)
        pixels = {cropping.image: images.cropped(windows, cropping.size, cropping.fast)}
        for name in cropping.masks_in(self.features):
            masks = _images(name, self.features[name], stored, options.pool)
            pixels[name] = masks.cropped_masks(windows, cropping.size, images.sizes)
        for name, own in cropping.boxes_in(self.features, self._available).items():
            parsed = stored[name] if name in self.features else RecordParser({name: own})(records)[name]
            stored[name], flags = boxes.cropped(parsed, own, images.sizes, windows, cropping.size)
            for linked in (name, *own.per_box):
                have_area.setdefault(linked, []).append(flags)
        return {name: _as_column(batch, options) for name, batch in pixels.items()}

    def __call__(
        self, records: Spans, stacked: bool, pool: threads.ThreadPool, crops: Sequence[Crops] = ()
    ) -> dict[str, Any]:
        """Decodes one batch. Unless it is `stacked`, images are in lists. Raises BadRecord."""
        stored = self._parse(records, self._joined if stacked else ())
        if self._image_size:
            sizes = {name: _images(name, image, stored, pool).sizes for name, image in self._box_images.items()}
            for name, moved in self._moved.items():
                stored[name] = boxes.resized(stored[name], moved, sizes[str(moved.image)], self._image_size)
        options = Options(self._decode, self._image_size, stacked, pool)
        cropped: dict[str, Any] = {}
        have_area: dict[str, list[Ragged]] = {}
        for each in crops:
            cropped |= self._crop(each, records, stored, options, have_area)
        batch = {}
        for name, feature in self.features.items():
            decode = DECODERS.get(feature.type, _decode_values)
            batch[name] = cropped[name] if name in cropped else decode(name, feature, stored, options)
            if name in have_area:
                batch[name] = boxes.without_emptied(batch[name], have_area[name])
            if feature.stores_shape and not (feature.is_media and self._decode):
                shapes = stored[spec.shape_name(name)].values.reshape(-1, len(feature.dimensions))
                batch[spec.shape_name(name)] = fill_absent(shapes, stored[name].counts >= 0)
                if name in have_area:
                    batch[spec.shape_name(name)][:, 0] = batch[name].row_lengths()
            if feature.optional:
                batch[spec.present_name(name)] = stored[name].counts >= 0
        return batch
