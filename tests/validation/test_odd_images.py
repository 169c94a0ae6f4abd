"""Images whose pixels are whole, though their files are odd, and the reverse."""

import io
import struct
import warnings

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image, ImageOps, PngImagePlugin

import shardmill
from shardmill import codec
from shardmill.media import images
from shardmill.spec import features as spec
from shardmill.spec.limits import Limits
from shardmill.validation.files.images import load_image
from shardmill.validation.files.loading import FileAccess
from tests.support import TINY, image_file, noise

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")

PIXELS = noise(6, 10, 3)
SHORT, ASCII, BYTES = 3, 2, 7


def load(cell, limits=None, **options):
    column = cell if isinstance(cell, pa.Array) else pa.array([cell])
    return load_image("image", column, 0, spec.Image(type="image", **options), FileAccess(limits=limits or Limits()))


def exif(*entries):
    """From (tag, type, count, four bytes)."""
    packed = b"".join(struct.pack(">HHI4s", *entry) for entry in entries)
    return b"Exif\0\0MM\0*" + struct.pack(">IH", 8, len(entries)) + packed + bytes(4)


def orientation(number):
    return 0x0112, SHORT, 1, struct.pack(">H", number)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("number", range(1, 9))
def test_each_orientation_is_turned_once_as_pillow_would(kind, number):
    data = image_file(PIXELS, kind, exif=exif(orientation(number)))
    assert load(data, encoding="raw").stored == ImageOps.exif_transpose(images.open_image(data)).tobytes()


@pytest.mark.parametrize(
    "odd",
    [
        [(0x011B, ASCII, 4, b"300\0")],
        [(0x011A, BYTES, 1, b"H"), (0x0128, SHORT, 1, b"\0\2")],
        [(0x8769, ASCII, 2, b"x\0")],
    ],
    ids=["text for a fraction", "a resolution that stops the opening", "text for an offset"],
)
def test_an_odd_tag_does_not_hide_the_orientation(odd):
    plain, with_odd = (image_file(PIXELS, "JPEG", exif=exif(orientation(8), *more)) for more in ([], odd))
    assert (load(with_odd).shape, load(with_odd).stored) == ((10, 6, 3), load(plain).stored)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("junk", [b"Exif\0\0not a header", b"Exif\0\0MM\0*\0"])
def test_junk_for_exif_leaves_the_picture_as_it_is(kind, junk):
    plain, odd = (image_file(PIXELS, kind, dpi=(96, 96), **options) for options in ({}, {"exif": junk}))
    assert np.array_equal(shardmill.decode_image(load(odd).stored), shardmill.decode_image(plain))


@pytest.mark.parametrize("kind", [b"iCCP", b"zTXt", b"iTXt"])
@pytest.mark.parametrize("at", [33, -12], ids=["before the pixels", "after them"])
def test_a_png_with_more_metadata_than_pillow_takes(kind, at):
    text, size = PngImagePlugin.PngInfo(), 2 * PngImagePlugin.MAX_TEXT_CHUNK
    (text.add_itxt if kind == b"iTXt" else text.add_text)("Notes", "x" * size, zip=True)
    chunk, plain = io.BytesIO(), image_file(PIXELS)
    PngImagePlugin.putchunk(chunk, kind, text.chunks[0][1])
    data = plain[:at] + chunk.getvalue() + plain[at:]
    assert load(data).stored == plain
    assert np.array_equal(shardmill.decode_image(data), PIXELS)


@pytest.mark.parametrize("error", [TypeError, KeyError, ZeroDivisionError, MemoryError])
def test_whatever_pillow_raises_rejects_the_one_row(error, monkeypatch):
    def fail(*_, **__):
        raise error

    data = image_file(PIXELS, "BMP")
    monkeypatch.setattr(Image.Image, "save", fail)
    assert load(data).fault


@pytest.mark.parametrize("cell", [[], [[], []]])
def test_an_array_with_no_pixels_is_rejected(cell):
    assert "is not uint8" in load(pa.array([cell], pa.list_(pa.list_(pa.uint8())))).fault.text


def test_garbled_jpegs_are_rejected_and_padded_ones_are_not(project):
    whole, flat = (image_file(pixels, "JPEG") for pixels in (noise(48, 48), np.zeros((48, 48), np.uint8)))
    garbled = flat[:-2] + whole[len(flat) :]
    files = {"a": garbled, "b": whole, "c": whole[:-2] + bytes(40) + whole[-2:], "d": whole, "e": garbled}
    for name, content in files.items():
        project.write(f"photos/x/{name}.jpg", content)
    project.config({"image": "image"}, {"format": "images", "paths": "photos"}, max_rejects=2)
    for _ in ("afresh", "from the cache"):
        rejects = project.run(tuning=TINY).rejects
        assert [(item["source"], "overwritten" in item["reason"]) for item in rejects] == [
            ("photos/x/a.jpg", True),
            ("photos/x/e.jpg", True),
        ]


def test_a_garbled_jpeg_that_libjpeg_passes_is_rejected():
    whole = image_file(noise(24, 24), "JPEG")
    flipped = (whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :] for at in range(len(whole) - 200, len(whole)))
    unnoticed = [data for data in flipped if not images._libjpeg_complaint(data) and not codec.read_jpeg(data)]
    assert any("overwritten" in fault.text for data in unnoticed if (fault := load(data).fault))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "GIF"])
@pytest.mark.parametrize("own_limit", [10, 50])
def test_the_configs_limit_decides_and_the_programs_own_stays(kind, own_limit, monkeypatch):
    data = image_file(PIXELS, kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", own_limit)
    with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
        assert load(data, Limits(image_pixels=60)).shape == (6, 10, 3)
        assert "too many pixels" in load(data, Limits(image_pixels=59)).fault.text
    assert own_limit == Image.MAX_IMAGE_PIXELS
