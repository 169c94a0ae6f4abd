"""Converts image files to 8-bit pixels and back, with Pillow."""

from __future__ import annotations

import contextlib
import functools
import io
import math
import re
import struct
import zlib

import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from shardmill import codec
from shardmill.codec.data import WEIGHT_BITS, Array, Taps

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
JPEG_QUALITY = 95
_OWN_CHANNELS = {"1": 1, "L": 1, "RGBA": 4}
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_LOST_PIXELS = re.compile(r"premature end|bad (Huffman|arithmetic) code|instead of RST", re.IGNORECASE)
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|II\*\0|MM\0\*|BM....\0{4}|GIF8[79]a", re.DOTALL)

DECODE_ERRORS = (OSError, SyntaxError, ValueError, EOFError, struct.error, zlib.error, Image.DecompressionBombError)
"""What Pillow raises for a damaged file."""


class UnsupportedImage(ValueError):
    """An image is whole, but cannot be used. The message is a predicate, such as "has 32-bit pixels"."""


def has_signature(head: bytes) -> bool:
    """Checks whether a file starts as one of FORMATS does."""
    return _SIGNATURE.match(head) is not None


def open_image(data: bytes) -> Image.Image:
    """Reads the header alone. The content decides the format."""
    return Image.open(io.BytesIO(data), formats=FORMATS)


def is_jpeg(image: Image.Image) -> bool:
    return image.format in ("JPEG", "MPO")


def check_whole(data: bytes, image: Image.Image) -> bool:
    """Reads a file to its end, as strictly as TensorFlow or more so, which Pillow's decoders do not.

    Raises one of DECODE_ERRORS if the picture is damaged. Returns False if only the file is untidy.
    """
    if image.format == "PNG":
        open_image(data).verify()
        return data.rfind(_PNG_END) > 0
    if is_jpeg(image):
        try:
            simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)  # At an eighth of its size.
        except ValueError as error:
            if _LOST_PIXELS.search(str(error)):
                raise
            return False
    return True


def is_rotated(image: Image.Image) -> bool:
    """Checks whether an EXIF tag says to turn or flip the stored pixels."""
    return image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)


def to_eight_bits(image: Image.Image) -> Image.Image:
    """Scales 16-bit grey, which Pillow's own conversion would clip to white."""
    if image.mode in ("I", "F"):
        raise UnsupportedImage("has 32-bit pixels, whose range is unknown")
    if not image.mode.startswith("I;16"):
        return image
    deep = np.asarray(image)
    grey = Image.fromarray((deep >> 8).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(deep != image.info["transparency"]).convert("L"))
    return grey


def to_channels(image: Image.Image, channels: int) -> Image.Image:
    """Converts an image as a viewer would show it. Without an alpha channel, transparent parts are white."""
    image = to_eight_bits(image)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if channels != 4:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == MODES[channels] else image.convert(MODES[channels])


def class_ids(data: bytes, image: Image.Image) -> Array:
    """Reads a mask's palette indices, or its grey levels as stored, as [height, width] of uint8 or uint16."""
    if is_jpeg(image):
        raise UnsupportedImage("is a JPEG, which blurs class ids")
    ids = np.asarray(image)
    if ids.ndim == 3:
        if image.mode not in ("RGB", "RGBA", "LA") or (image.mode != "LA" and np.ptp(ids[..., :3], axis=2).any()):
            raise UnsupportedImage("has colours, not class ids")
        ids = ids[..., 0]
    if image.format == "PNG" and image.mode == "L":  # Pillow stretches 2 and 4 bits to 8.
        ids = ids // (255 // (2 ** data[24] - 1))
    if ids.dtype.kind == "f" or ids.min() < 0 or ids.max() > 65535:
        raise UnsupportedImage("has values that are not class ids below 65,536")
    if ids.dtype == np.bool_:
        ids = ids > 0  # Pillow stores True as 255.
    return ids.astype(np.uint8 if ids.dtype.itemsize == 1 else np.uint16)


def resize(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Resizes an image to (height, width), bilinear with antialiasing."""
    return image.resize(size[::-1], Image.Resampling.BILINEAR)


def to_pixels(image: Image.Image) -> Array:
    """Copies an image into a writable array of [height, width, channels]."""
    return np.array(image).reshape(image.height, image.width, -1)


@functools.lru_cache(1024)
def _bilinear(old: int, new: int) -> Taps:
    """Computes the taps of one axis: a triangle that widens as the image shrinks, as in Pillow."""
    reach, centres = max(old / new, 1), (np.arange(new) + 0.5) * old / new
    count = min(math.ceil(2 * reach), old)
    starts = np.floor(centres - reach + 0.5).astype(np.int64).clip(0, old - count)
    weights = (1 - np.abs(starts[:, None] + np.arange(count) + 0.5 - centres[:, None]) / reach).clip(0).cumsum(axis=1)
    return Taps(starts, np.diff(np.rint(weights / weights[:, -1:] * 2**WEIGHT_BITS).astype(np.int64), prepend=0))


def resize_pixels(pixels: Array, size: tuple[int, int]) -> Array:
    """Resizes each channel by itself, as uint8 or else float32."""
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return codec.resize(pixels, _bilinear(len(pixels), size[0]), _bilinear(pixels.shape[1], size[1]))
    planes = np.moveaxis(pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32), 2, 0)
    return np.stack([np.asarray(resize(Image.fromarray(plane), size)) for plane in planes], axis=2)


def resize_nearest(pixels: Array, size: tuple[int, int]) -> Array:
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(size, pixels.shape, strict=False))
    return pixels[rows[:, None], columns]


def _decode_plain_jpeg(data: bytes, size: tuple[int, int] | None) -> Array | None:
    """Decodes a JPEG as RGB, at the smallest quick scale that is large enough. None leaves it to Pillow."""
    with contextlib.suppress(ValueError):
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        scale = next((n for n in (8, 4, 2) if size and height // n >= size[0] and width // n >= size[1]), 1)
        if colours in ("YCbCr", "Gray") and height * width <= (Image.MAX_IMAGE_PIXELS or math.inf):
            least = {"min_height": -(-height // scale), "min_width": -(-width // scale)}
            shrinks = size is not None and height >= 1.5 * size[0] and width >= 1.5 * size[1]
            return simplejpeg.decode_jpeg(data, fastupsample=shrinks, **least)  # Shrinking smooths the colours anyway.
    return None


def decode(data: bytes, channels: int | None, size: tuple[int, int] | None = None) -> Array:
    """Decodes an image as TensorFlow does: with no EXIF rotation, and dropping an unwanted alpha channel."""
    if channels == 3 and data.startswith(b"\xff\xd8"):
        pixels = _decode_plain_jpeg(data, size)
        if pixels is not None:
            return resize_pixels(pixels, size) if size else pixels
    image: Image.Image = open_image(data)
    if size:
        image.draft(None, size[::-1])  # A large JPEG is drawn at the smallest scale that is large enough.
    image = to_eight_bits(image)
    if image.has_transparency_data:
        image = image.convert("RGBA")
    mode = MODES[channels or _OWN_CHANNELS.get(image.mode, 3)]
    image = image if image.mode == mode else image.convert(mode)
    if size and mode == "RGB":
        return resize_pixels(to_pixels(image), size)
    return to_pixels(resize(image, size) if size else image)


def to_file(image: Image.Image, encoding: str) -> bytes:
    """Encodes an image as "jpeg" or "png", without metadata."""
    image.info = {}
    file = io.BytesIO()
    image.save(file, encoding, **({"quality": JPEG_QUALITY} if encoding == "jpeg" else {}))
    return file.getvalue()
