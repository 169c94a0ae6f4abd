"""Image cells: each file is read, decoded in full, and stored in a form that TensorFlow decodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import pyarrow as pa
import xxhash
from PIL import Image, UnidentifiedImageError

from shardmill import codec
from shardmill.codec import arrow
from shardmill.media import images, png
from shardmill.reasons import MISSING, Reason
from shardmill.spec import features as spec
from shardmill.spec.limits import Limits
from shardmill.validation import text
from shardmill.validation.files.loading import NO_MEMORY, FileAccess, Loaded
from shardmill.validation.lists import flatten_levels

_ENCODINGS = {"JPEG": "jpeg", "MPO": "jpeg", "PNG": "png"}
_TURNED = (
    "the images of {count} were turned upright, as their EXIF tags say. If masks or boxes were drawn on them "
    "as they are stored, set `exif: ignore`. Otherwise `exif: apply` ends this warning."
)
_FLATTENED = "transparent images in {count} were put on a white ground. `channels: 4` keeps the transparency."
_NARROWED = "16-bit images in {count} were scaled to 8 bits. A `bytes` feature keeps a file as it is."
_FIRST_FRAME = "images of several frames or pages in {count} were cut to the first."
_TIDIED = "images in {count} had flaws in their files, and were encoded again."
_GARBLED = "is a JPEG whose data does not fit its picture, as when a part has been overwritten"
_NOT_PIXELS = Reason("is not uint8 [height, width] or [height, width, channels]")


def _is_plain(encoding: str | None, mode: str, size: tuple[int, int], feature: spec.Image) -> bool:
    """Checks whether a file of that (height, width) can be stored as it is, and decoded to `channels` later."""
    modes = {1: ("L",), 3: ("L", "RGB"), 4: ("RGBA",)}[feature.channels]
    return (
        encoding is not None
        and feature.encoding in ("original", encoding)
        and mode in modes
        and feature.stored_size(size) == size
    )


def _as_it_is(data: bytes, digest: bytes, size: tuple[int, int], feature: spec.Image) -> Loaded:
    return Loaded(data, (*size, feature.channels), digest, source_size=size[::-1])


def _convert_mask(data: bytes, image: Image.Image, feature: spec.Image, digest: bytes) -> Loaded:
    """Encodes a mask again as plain grey, since TensorFlow would turn a palette into colours."""
    ids = images.class_ids(data, image)
    resized = images.resize_nearest(ids, feature.stored_size((image.height, image.width))) if feature.resize else ids
    stored = images.to_file(Image.fromarray(resized), "png")
    return Loaded(stored, (len(resized), resized.shape[1], 1), digest, source_size=image.size)


def _changes(data: bytes, image: Image.Image, feature: spec.Image, condition: images.Condition) -> Iterator[str]:
    """Yields a notice for each change that storing an image needs, other than turning it upright."""
    if feature.channels != 4 and image.has_transparency_data:
        yield _FLATTENED
    if image.mode.startswith("I;16") or (image.format == "PNG" and data[24] == 16):
        yield _NARROWED
    if not images.is_jpeg(image) and getattr(image, "is_animated", False):
        yield _FIRST_FRAME
    if condition is images.Condition.UNTIDY:
        yield _TIDIED


def _too_many_pixels(limits: Limits) -> str:
    return f"has too many pixels: {limits.exceeded('image_pixels')}"


def _is_plain_png(data: bytes, header: png.Header, feature: spec.Image, limits: Limits) -> bool:
    return (
        not feature.holds_class_ids
        and header.height * header.width <= limits.image_pixels
        and _is_plain("png", images.MODES[header.channels], header[:2], feature)
        and png.is_flawless(data, header)
    )


def _convert(data: bytes, digest: bytes, feature: spec.Image, limits: Limits) -> Loaded:
    """Checks an image file, and converts it only if it cannot be stored as it is. Raises if it is unusable."""
    header = png.read_header(data)
    if header and _is_plain_png(data, header, feature, limits):
        return _as_it_is(data, digest, header[:2], feature)
    jpeg = None if feature.holds_class_ids else codec.read_jpeg(data)
    needs_no_pillow = jpeg and not jpeg.has_metadata and jpeg.height * jpeg.width <= limits.image_pixels
    if jpeg and needs_no_pillow and _is_plain("jpeg", images.MODES[jpeg.channels], jpeg[:2], feature):
        return _as_it_is(data, digest, jpeg[:2], feature)
    stays_jpeg = jpeg and jpeg.channels == feature.channels == 3 and feature.encoding in ("original", "jpeg")
    if jpeg and needs_no_pillow and stays_jpeg and (pixels := images.decode_plain_jpeg(data, 3)) is not None:
        pixels = images.resize_pixels(pixels, feature.stored_size(jpeg[:2]))
        return Loaded(images.to_jpeg(pixels), pixels.shape, digest, source_size=jpeg[1::-1])
    image: Image.Image = images.open_image(data)
    if image.width * image.height > limits.image_pixels:
        raise images.UnsupportedImage(_too_many_pixels(limits))
    condition = images.Condition.SOUND if jpeg else images.examine(data, image)
    if feature.holds_class_ids:
        return _convert_mask(data, image, feature, digest)
    turn = feature.exif == "apply" and images.needed_turn(image) is not None
    notices = tuple(_changes(data, image, feature, condition))
    kind, size = _ENCODINGS.get(image.format or ""), (image.height, image.width)
    if condition is images.Condition.DOUBTFUL or (not jpeg and codec.has_bad_jpeg_code(data)):
        raise images.UnsupportedImage(_GARBLED)
    if not (turn or notices or "transparency" in image.info) and _is_plain(kind, image.mode, size, feature):
        if not images.is_jpeg(image):
            image.load()
        return _as_it_is(data, digest, size, feature)
    if turn and "exif" not in feature.model_fields_set:
        notices = (_TURNED, *notices)

    encoding = feature.encoding
    if encoding == "original":
        encoding = "jpeg" if images.is_jpeg(image) and feature.channels != 4 else "png"
    image = images.to_channels(images.upright(image) if turn else image, feature.channels)
    source_size = image.size
    if feature.resize:
        resize = images.resize_roughly if encoding == "jpeg" else images.resize
        image = resize(image, feature.stored_size((image.height, image.width)))
    stored = image.tobytes() if encoding == "raw" else images.to_file(image, encoding)
    shape = image.height, image.width, feature.channels
    return Loaded(stored, shape, digest, notices, source_size=source_size)


def _holds_pixels(kind: pa.DataType) -> bool:
    return arrow.is_list(kind) and not text.is_text(kind.value_type)


def _from_pixels(column: pa.Array) -> bytes | None:
    """Encodes one row of [height, width] or [height, width, channels] as a PNG."""
    values, levels = flatten_levels(column)
    shape = [int(splits[1]) if len(splits) > 1 else 0 for splits in levels]
    if (
        values.type != pa.uint8()
        or shape[2:] not in ([], [1], [3], [4])
        or len(shape) < 2
        or len(values) != math.prod(shape)
        or len(values) == 0
    ):
        return None
    pixels = arrow.numbers(values).reshape(shape[:2] if shape[2:] == [1] else shape)
    return images.to_file(Image.fromarray(pixels), "png")


def _convert_or_reject(data: bytes, digest: bytes, feature: spec.Image, limits: Limits) -> Loaded:
    try:
        return images.with_pixel_limit(limits.image_pixels, lambda: _convert(data, digest, feature, limits))
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        return Loaded(fault=Reason(_too_many_pixels(limits)))
    except MemoryError:
        return Loaded(fault=NO_MEMORY)
    except images.UnsupportedImage as error:
        return Loaded(fault=Reason(str(error)))
    except Exception as error:  # An odd file can lead Pillow to raise anything.
        if isinstance(error, UnidentifiedImageError):
            if not images.has_signature(data):
                return Loaded(fault=Reason("is not JPEG, PNG, WebP, TIFF, BMP or GIF"))
            if data.startswith((b"II", b"MM")):
                return Loaded(fault=Reason("is a damaged TIFF, or has pixels that Pillow cannot read, such as float64"))
        return Loaded(fault=Reason("is a cut or damaged image"))


def _load(name: str, digest: bytes, read: Callable[[], bytes], feature: spec.Image, access: FileAccess) -> Loaded:
    return access.converted(name, digest, read, lambda data: _convert_or_reject(data, digest, feature, access.limits))


def load_image(name: str, column: pa.Array, row: int, feature: spec.Image, access: FileAccess) -> Loaded:
    """Checks and converts one cell, which holds an image's path, its file or its pixels."""
    scalar = column[row]
    if _holds_pixels(column.type) and scalar.is_valid:
        data = _from_pixels(column.slice(row, 1))
        if data is None:
            return Loaded(fault=_NOT_PIXELS)
    else:
        cell = scalar.as_py()
        if isinstance(cell, list) and len(cell) < 2:
            cell = cell[0] if cell else None
        data = cell if cell is None or isinstance(cell, bytes) else str(cell).encode()
        if not data or data.isspace():
            return Loaded(fault=None if feature.optional else MISSING)
        if not images.has_signature(data) or b"\0" not in data:
            found = access.find(data, feature)
            if isinstance(found, Reason):
                return Loaded(fault=found)
            _, digest, read = found
            return _load(name, digest, read, feature, access)
    return _load(name, xxhash.xxh3_128_digest(data), lambda: data, feature, access)
