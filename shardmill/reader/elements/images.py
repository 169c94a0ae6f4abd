"""Decodes an image or mask feature of some records: as it is stored, resized or cropped."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from shardmill import codec, machine
from shardmill.codec.data import Array, BadRecord, Integers, Parsed
from shardmill.media import cropping, images
from shardmill.media.windows import Size, Windows
from shardmill.reader import threads
from shardmill.spec import features as spec

_PARALLEL_BYTES = 1 << 17
"""Images that take fewer bytes than this in all are decoded on one thread."""

_PARTS_PER_THREAD = 2


class StoredImages:
    """One feature's files, or raw pixels, with an entry for each record. An absent image decodes as black."""

    def __init__(self, name: str, feature: spec.Image, stored: dict[str, Parsed], pool: threads.ThreadPool) -> None:
        self._name, self._feature, self._stored, self._pool = name, feature, stored, pool
        self._present = stored[name].counts > 0
        self._files = np.full(len(self._present), b"", object)
        self._files[self._present] = stored[name].values
        self._may_be_jpegs = not feature.packed_type and not feature.holds_class_ids and feature.channels != 4

    @functools.cached_property
    def _jpeg_shapes(self) -> Integers:
        return codec.measure_jpegs(self._files) if self._may_be_jpegs else np.zeros((len(self._files), 3), np.int64)

    @functools.cached_property
    def sizes(self) -> Integers:
        """The (height, width) of each image, found without decoding it. An absent one counts as a single pixel."""
        sizes = np.ones((len(self._files), 2), np.int64)
        if self._feature.fixed_size:
            sizes[:] = self._feature.fixed_size
        elif self._feature.stores_shape:
            sizes[self._present] = self._stored[spec.shape_name(self._name)].values.reshape(-1, 3)[:, :2]
        else:
            is_measured = self._jpeg_shapes[:, 0] > 0
            sizes[is_measured] = self._jpeg_shapes[is_measured, :2]
            for record in np.flatnonzero(self._present & ~is_measured).tolist():
                with self._blaming(record):
                    sizes[record] = images.open_image(self._files[record]).size[::-1]
        return sizes

    def black(self, count: int, size: tuple[int, ...]) -> Array:
        """Makes a batch of black images, or of masks that are all class 0."""
        if self._feature.holds_class_ids:
            return np.zeros((count, *size), np.int32)
        return np.zeros((count, *size, self._feature.channels), np.uint8)

    def decoded(self) -> list[Array]:
        """Decodes each image at its own size."""
        records = np.flatnonzero(self._present).tolist()

        def decode(record: int) -> Array:
            with self._blaming(record):
                return self._decode(record)

        found = dict(zip(records, threads.map_in_order(decode, records, self._threads(), self._pool), strict=True))
        size = self._feature.fixed_size or (found[records[0]].shape[:2] if records else (0, 0))
        return [found[record] if record in found else self.black(1, size)[0] for record in range(len(self._files))]

    def resized(self, size: Size) -> Array:
        """Decodes the images into one array, each resized as a whole."""
        feature = self._feature

        def resize(record: int) -> Array:
            if feature.holds_class_ids:
                return images.resize_nearest(self._decode(record), size)
            if feature.packed_type:
                return images.resize_pixels(self._decode(record), size)
            return images.decode(self._files[record], feature.channels, size)

        is_rgb = self._may_be_jpegs and feature.channels == 3
        return self._fill(size, cropping.cuts_to_resize(self._jpeg_shapes, size) if is_rgb else None, resize)

    def cropped(self, windows: Windows, size: Size, fast: bool) -> Array:
        """Decodes a window of each image, into one array."""
        channels = self._feature.channels

        def crop(record: int) -> Array:
            if self._feature.packed_type:
                return cropping.crop_pixels(self._decode(record), windows, record, size)
            return cropping.crop_file(self._files[record], channels, windows, record, size, fast)

        cuts = cropping.cuts_to_crop(windows, self._jpeg_shapes, channels, fast) if self._may_be_jpegs else None
        return self._fill(size, cuts, crop)

    def cropped_masks(self, windows: Windows, size: Size, image_sizes: Integers) -> Array:
        """Decodes the part of each mask that lies under its image's window, into one array."""

        def crop(record: int) -> Array:
            return cropping.crop_mask(self._decode(record), windows, record, size, tuple(image_sizes[record]))

        return self._fill(size, None, crop)

    def _decode(self, record: int) -> Array:
        file, feature = self._files[record], self._feature
        if feature.packed_type:
            return np.frombuffer(bytearray(file), np.uint8).reshape(*self.sizes[record], feature.channels)
        if feature.holds_class_ids:
            return images.class_ids(file, images.open_image(file)).astype(np.int32)
        return images.decode(file, feature.channels)

    def _fill(self, size: Size, cuts: Integers | None, make: Callable[[int], Array]) -> Array:
        """Fills a batch in parts, on several threads. The kernel makes what it can of `cuts`, and `make` the rest."""
        count, workers, like = len(self._files), self._threads(), self.black(0, size)
        batch: Any = np.empty((count, *like.shape[1:]), like.dtype)
        batch[~self._present] = 0
        step = max(-(-count // (workers * _PARTS_PER_THREAD)), 1)

        def fill_part(first: int) -> None:
            part = slice(first, first + step)
            left = self._present[part]
            if cuts is not None:
                left = left & ~codec.crop_jpegs(self._files[part], cuts[part], batch[part])
            for record in (first + np.flatnonzero(left)).tolist():
                with self._blaming(record):
                    batch[record] = make(record)

        list(threads.map_in_order(fill_part, range(0, count, step), workers, self._pool))
        return batch

    def _threads(self) -> int:
        return machine.cores() if self._present.sum() > 1 and sum(map(len, self._files)) > _PARALLEL_BYTES else 1

    @contextlib.contextmanager
    def _blaming(self, record: int) -> Iterator[None]:
        try:
            yield
        except images.DECODE_ERRORS as error:
            raise BadRecord(record, f"feature {self._name!r} cannot be decoded: {error}.") from None
