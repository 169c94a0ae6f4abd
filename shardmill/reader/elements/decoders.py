"""Records to arrays, by a manifest's features."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardmill import machine
from shardmill.codec.data import Array, BadRecord, Flags, Integers, Parsed, Spans, offsets_of
from shardmill.reader import threads
from shardmill.reader.elements import collate
from shardmill.reader.elements.ragged import Ragged, zero_of
from shardmill.shards.records import RecordParser
from shardmill.spec import features as spec


def fill_absent(values: Array, present: Flags, fill: Any = None) -> Array:
    """Spreads rows over the records that have them."""
    if len(values) == len(present):
        return values
    filled = np.full((len(present), *values.shape[1:]), zero_of(values.dtype) if fill is None else fill, values.dtype)
    filled[present] = values
    return filled


def _ragged(values: Array, sizes: Integers, feature: spec.ValueFeature) -> Ragged:
    axis, row_splits = feature.shape.index(None), offsets_of(sizes // feature.stride)
    fixed = [size for size in feature.shape if size]
    if axis == 0:
        return Ragged(values.reshape(-1, *fixed), row_splits)
    shape = [size or -1 for size in feature.shape]
    rows = [row.reshape(shape) for row in np.split(values, offsets_of(sizes)[1:-1])]
    return collate.stack_ragged((), rows, axis)


def _values(parsed: Parsed, feature: spec.ValueFeature) -> Any:
    values, sizes = parsed.values, parsed.counts
    if isinstance(feature, spec.Raw):
        if feature.is_variable:
            lengths = np.fromiter(map(len, values), np.int64) // feature.number_type.itemsize
            sizes = fill_absent(lengths, parsed.counts > 0)
        values = np.frombuffer(bytearray().join(values), feature.number_type)
    elif isinstance(feature, spec.Bool):
        values = values.astype(np.bool_)
    if feature.is_variable:
        return _ragged(values, sizes.clip(0), feature)
    values = values.reshape(-1, *feature.shape) if feature.shape else values
    return fill_absent(values, parsed.counts >= 0) if feature.optional else values


class Decoder:
    def __init__(self, features: spec.Features, decode: bool, image_size: tuple[int, int] | None) -> None:
        self._features, self._decode, self._image_size = features, decode, image_size
        self._parse = RecordParser(features)
        self.decodes_images = decode and any(isinstance(feature, spec.Image) for feature in features.values())

    def _pixels(self, name: str, feature: spec.Image, parsed: dict[str, Parsed]) -> Sequence[Array]:
        """Each record's image. An absent one is black."""
        from shardmill.media import images  # Pillow takes a while to import.

        stored, records = parsed[name].values, np.flatnonzero(parsed[name].counts > 0).tolist()
        shapes = parsed[spec.shape_name(name)].values.reshape(-1, 3) if feature.stores_shape else None

        def decode(index: int) -> Array:
            if feature.encoding == "raw":
                shape: Any = feature.dimensions if shapes is None else shapes[index]
                pixels = np.frombuffer(bytearray(stored[index]), np.uint8).reshape(shape)
                return images.resize_pixels(pixels, self._image_size) if self._image_size else pixels
            try:
                if isinstance(feature, spec.Mask):
                    ids = images.class_ids(stored[index], images.open_image(stored[index])).astype(np.int32)
                    return images.resize_nearest(ids, self._image_size) if self._image_size else ids
                return images.decode(stored[index], feature.channels, self._image_size)
            except images.DECODE_ERRORS as error:
                raise BadRecord(records[index], f"feature {name!r} cannot be decoded: {error}.") from None

        machine.expect_large_buffers()
        workers = machine.cores() if sum(map(len, stored)) > 1 << 17 and len(stored) > 1 else 1
        decoded = list(threads.map_in_order(decode, range(len(stored)), workers, threads.Scope()))
        size = self._image_size or feature.resize or (decoded[0].shape[:2] if decoded else (0, 0))
        black = (
            np.zeros(size, np.int32)
            if isinstance(feature, spec.Mask)
            else np.zeros((*size, feature.channels), np.uint8)
        )
        by_record = dict(zip(records, decoded, strict=True))
        return [
            by_record[record] if record in by_record else black.copy() for record in range(len(parsed[name].counts))
        ]

    def __call__(self, records: Spans, stacked: bool) -> dict[str, Any]:
        """A batch. Unless it is `stacked`, images are in lists, so their sizes may differ. Raises BadRecord."""
        parsed, batch = self._parse(records), {}
        for name, feature in self._features.items():
            decoded = isinstance(feature, spec.Image) and self._decode
            if not isinstance(feature, spec.Image):
                batch[name] = _values(parsed[name], feature)
            elif decoded:
                pixels = self._pixels(name, feature, parsed)
                batch[name] = collate.stack_leaves((name,), pixels) if stacked else pixels
            else:
                batch[name] = fill_absent(parsed[name].values, parsed[name].counts >= 0)
            if feature.stores_shape and not decoded:
                shapes = parsed[spec.shape_name(name)].values.reshape(-1, len(feature.dimensions))
                batch[spec.shape_name(name)] = fill_absent(shapes, parsed[name].counts >= 0)
            if feature.optional:
                batch[spec.present_name(name)] = parsed[name].counts >= 0
        return batch
