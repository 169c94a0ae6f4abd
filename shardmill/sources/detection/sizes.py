"""Compares the size that an annotation states with that of its image."""

from __future__ import annotations

from collections.abc import Sequence

from PIL import Image

from shardmill import storage
from shardmill.media import images
from shardmill.reasons import Reason
from shardmill.sources.files import fault_of_size, read_start
from shardmill.spec.limits import Limits

_HEAD_BYTES = 1 << 16
_SIDEWAYS = (
    Image.Transpose.ROTATE_90,
    Image.Transpose.ROTATE_270,
    Image.Transpose.TRANSPOSE,
    Image.Transpose.TRANSVERSE,
)

_OTHER_SIZE = Reason(
    "states another size than its image has",
    "Use the images that were annotated or, if the boxes fit these, correct the stated size.",
)
_BEFORE_TURNING = Reason(
    "states the size that its image has before its EXIF rotation",
    "If the boxes were drawn without the rotation, set `exif: ignore` on the image. If they were drawn on the "
    "upright photo, as in Label Studio, set `stated_size: stored` on the source.",
)
_AFTER_TURNING = Reason(
    "states the size that its image has after its EXIF rotation",
    "If the boxes were drawn on the upright image, set `exif: apply` on it.",
)


def _measure(data: bytes) -> tuple[tuple[int, int], bool] | None:
    """Gives an image's size as it is stored, and whether EXIF turns it on its side. None if the data does not say."""
    try:
        image = images.open_image(data)
        # Pillow gives a TIFF's upright size already, and decodes all of a PNG to look for its EXIF.
        is_sideways = "exif" in image.info and images.needed_turn(image) in _SIDEWAYS
    except Exception:  # An odd file can lead Pillow to raise anything.
        return None
    return image.size, is_sideways


def _measure_file(path: str, limits: Limits) -> tuple[tuple[int, int], bool] | None:
    entry = None if "\0" in path else storage.stat(path)
    if entry is None or entry.is_folder or entry.is_special or fault_of_size(path, entry.size, limits):
        return None
    measured = _measure(read_start(path, _HEAD_BYTES) or b"")
    if measured is None and entry.size > _HEAD_BYTES:
        return _measure(read_start(path, entry.size) or b"")
    return measured


def size_fault(path: str, stated: Sequence[int], exif: str | None, are_upright: bool, limits: Limits) -> Reason | None:
    """Says why boxes that were drawn at the stated width and height would not fit an image.

    `exif` is the option of the feature that stores the image, if that is known. A file that is missing or damaged
    has no fault here, since that feature rejects it. Boxes that `are_upright` fit a turned photo whatever is stated.
    """
    measured = _measure_file(path, limits)
    if measured is None:
        return None
    (stored, is_sideways), size = measured, (stated[0], stated[1])
    upright = stored[::-1] if is_sideways else stored
    if are_upright and size == stored:
        size = upright
    if size in {"apply": [upright], "ignore": [stored]}.get(exif or "", [upright, stored]):
        return None
    reason = {stored: _BEFORE_TURNING, upright: _AFTER_TURNING}.get(size, _OTHER_SIZE)
    width, height = stored if exif == "ignore" else upright
    return reason._replace(detail=f"{size[0]}x{size[1]}, and the image is {width}x{height}")
