"""Converts image files to 8-bit pixels and back, with Pillow."""

from __future__ import annotations

import contextlib
import enum
import functools
import io
import math
import re
import struct
import threading
import zlib
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from shardmill import codec
from shardmill.codec.data import Array, Flags, Integers, Taps
from shardmill.media import metadata, png
from shardmill.media.windows import Axis

T = TypeVar("T")

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
JPEG_QUALITY = 95
_OWN_CHANNELS = {"1": 1, "L": 1, "RGBA": 4}
_LOST_PIXELS = re.compile(r"premature end|bad (Huffman|arithmetic) code|instead of RST", re.IGNORECASE)
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|II\*\0|MM\0\*|BM....\0{4}|GIF8[79]a", re.DOTALL)
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""What each EXIF orientation asks for."""
_RAISING_THE_LIMIT = threading.Lock()

DECODE_ERRORS = (OSError, SyntaxError, ValueError, EOFError, struct.error, zlib.error, Image.DecompressionBombError)
"""What Pillow raises for a damaged file."""


class UnsupportedImage(ValueError):
    """An image is whole, but cannot be used. The message is a predicate, such as "has 32-bit pixels"."""


class Condition(enum.Enum):
    """The state of a file whose picture can be decoded."""

    SOUND = enum.auto()
    UNTIDY = enum.auto()
    """Some decoders would refuse the file, but the picture is whole."""
    DOUBTFUL = enum.auto()
    """The picture ends before its data does. Either junk was added, or a part was overwritten."""


def has_signature(head: bytes) -> bool:
    """Checks whether a file starts as one of FORMATS does."""
    return _SIGNATURE.match(head) is not None


def open_image(data: bytes) -> Image.Image:
    """Reads the header alone, without any metadata that Pillow would refuse. The content decides the format."""
    try:
        return Image.open(io.BytesIO(metadata.without_large_chunks(data)), formats=FORMATS)
    except UnidentifiedImageError:
        if not data.startswith(_JPEG_START):
            raise
    bare, exif = metadata.split_jpeg(data)
    image = Image.open(io.BytesIO(bare), formats=FORMATS)
    if exif:
        image.info["exif"] = exif
    return image


def measure(files: Collection[bytes]) -> Integers:
    """Reads each file's (height, width) from its header. It leaves out one that is damaged there."""
    sizes, jpegs = [], codec.measure_jpegs(files)[:, :2]
    for data, size, is_known in zip(files, jpegs.tolist(), are_usual(jpegs).tolist(), strict=True):
        if is_known:
            sizes.append(size)
        elif header := png.read_header(data):
            sizes.append(header[:2])
        else:
            with contextlib.suppress(*DECODE_ERRORS):
                sizes.append(open_image(data).size[::-1])
    return np.array(sizes, np.int64).reshape(-1, 2)


def with_pixel_limit(most_pixels: int, work: Callable[[], T]) -> T:
    """Does some work with Pillow, on an image that may have up to `most_pixels`.

    Pillow's only limit is global, and guards the rest of the program too. So it is raised only for an image that it
    has refused, and only while that one is worked on.
    """
    with contextlib.suppress(Image.DecompressionBombError, Image.DecompressionBombWarning):
        return work()
    with _RAISING_THE_LIMIT:
        usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, most_pixels
        try:
            return work()
        finally:
            Image.MAX_IMAGE_PIXELS = usual


def is_jpeg(image: Image.Image) -> bool:
    return image.format in ("JPEG", "MPO")


def _libjpeg_complaint(data: bytes) -> str:
    """Decodes a JPEG at an eighth of its size. Returns the first warning or error, which is empty if there is none."""
    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)
    except ValueError as error:
        return str(error)
    return ""


def _is_only_padded(data: bytes) -> bool:
    """Checks whether a JPEG's one flaw is zeros before its end, as some cameras write."""
    picture = data.rpartition(_JPEG_END)[0].rstrip(b"\0")
    # The picture's own last byte may be a zero too.
    return any(not _libjpeg_complaint(picture + last + _JPEG_END) for last in (b"", b"\0"))


def examine(data: bytes, image: Image.Image) -> Condition:
    """Reads a file to its end, as strictly as TensorFlow or more so, which Pillow's decoders do not.

    Raises one of DECODE_ERRORS if the picture is damaged.
    """
    if image.format == "PNG":
        open_image(data).verify()
        is_tidy = data.rfind(png.END) > 0 and metadata.without_large_chunks(data) is data
        return Condition.SOUND if is_tidy else Condition.UNTIDY
    complaint = _libjpeg_complaint(data) if is_jpeg(image) else ""
    if _LOST_PIXELS.search(complaint):
        raise ValueError(complaint)
    if "extraneous bytes" in complaint and not _is_only_padded(data):
        return Condition.DOUBTFUL
    return Condition.UNTIDY if complaint else Condition.SOUND


def needed_turn(image: Image.Image) -> Image.Transpose | None:
    """Finds how EXIF says to turn or flip the stored pixels. As in a viewer, a block of junk says nothing."""
    if image.format == "PNG":
        image.load()  # Its EXIF may follow its pixels, and their errors must not be taken for the block's.
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Pillow's parser raises whatever the junk leads it to.
        return None


def upright(image: Image.Image) -> Image.Image:
    """Turns an image as its EXIF says. Pillow's `exif_transpose` also writes the tags anew, and fails on odd ones."""
    image.load()  # This alone turns a TIFF, and removes its tag.
    turn = needed_turn(image)
    return image if turn is None else image.transpose(turn)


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
    return Axis(0, old, new, 0).taps(new)


def resize_pixels(pixels: Array, size: tuple[int, int]) -> Array:
    """Resizes each channel by itself, as uint8 or else float32."""
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return codec.resize(pixels, _bilinear(len(pixels), size[0]), _bilinear(pixels.shape[1], size[1]))
    planes = np.moveaxis(pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32), 2, 0)
    return np.stack([np.asarray(resize(Image.fromarray(plane), size)) for plane in planes], axis=2)


def resize_nearest(pixels: Array, size: tuple[int, int]) -> Array:
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(size, pixels.shape, strict=False))
    return pixels[rows[:, None], columns]


def shortcuts(lengths: Integers, scaled: Integers) -> tuple[Integers, Any]:
    """Chooses how coarsely to decode JPEGs, given the sizes that are resized from and to along the last axis.

    Returns how many times smaller each can be decoded and still be large enough, and whether its colours need
    smoothing, which enough shrinking does anyway.
    """
    times = (lengths // scaled).min(axis=-1)
    return np.select([times >= 8, times >= 4, times >= 2], [8, 4, 2], 1), (lengths < 1.5 * scaled).any(axis=-1)


def are_usual(sizes: Integers) -> Flags:
    """Tells which JPEGs are within Pillow's limit, and large enough for each reduction to give another size."""
    return (sizes.max(axis=-1) >= 8) & (sizes.prod(axis=-1) <= (Image.MAX_IMAGE_PIXELS or math.inf))


_UNKNOWN_HEADER = (ValueError, KeyError)
"""simplejpeg has no name for the sampling 4:4:1, and raises KeyError for it."""


def decode_plain_jpeg(data: bytes, channels: int | None, reduction: int = 1, smooth: bool = True) -> Array | None:
    """Decodes a grey or YCbCr JPEG, `reduction` times smaller. None leaves the file to Pillow."""
    if channels not in (1, 3) or not data.startswith(_JPEG_START):
        return None
    with contextlib.suppress(*_UNKNOWN_HEADER):
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if (colours == "Gray" or (colours, channels) == ("YCbCr", 3)) and are_usual(np.array([height, width])):
            least = {"min_height": -(-height // reduction), "min_width": -(-width // reduction)}
            return simplejpeg.decode_jpeg(data, "RGB" if channels == 3 else "GRAY", fastupsample=not smooth, **least)
    return None


def _resize_plain_jpeg(data: bytes, size: tuple[int, int]) -> Array | None:
    """Decodes a JPEG as RGB, with every short cut that leaves it large enough, and resizes it."""
    try:
        stored = simplejpeg.decode_jpeg_header(data)[:2]
    except _UNKNOWN_HEADER:
        return None
    reduction, smooth = shortcuts(np.array(stored), np.array(size))
    pixels = decode_plain_jpeg(data, 3, int(reduction), bool(smooth))
    return None if pixels is None else resize_pixels(pixels, size)


def decode(data: bytes, channels: int | None, size: tuple[int, int] | None = None) -> Array:
    """Decodes an image as TensorFlow does: with no EXIF rotation, and dropping an unwanted alpha channel."""
    if channels == 3 and data.startswith(_JPEG_START):
        pixels = _resize_plain_jpeg(data, size) if size else decode_plain_jpeg(data, 3)
        if pixels is not None:
            return pixels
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


def to_jpeg(pixels: Array) -> bytes:
    """Encodes RGB pixels to the bytes that `to_file` gives, without holding the GIL."""
    return simplejpeg.encode_jpeg(pixels, JPEG_QUALITY, colorsubsampling="420")


def resize_roughly(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Resizes as `resize` does to within two grey levels, less than a JPEG loses, and several times as fast."""
    return Image.fromarray(resize_pixels(np.asarray(image), size)) if image.mode == "RGB" else resize(image, size)
