"""The short cut for flawless PNGs must give what Pillow's path gives, for any file."""

import random
import struct
import zlib

import pytest

from shardmill.media import png
from shardmill.spec import features as spec
from shardmill.spec.limits import Limits
from shardmill.validation.files import images

ROWS = b"".join(bytes([filter, *range(12)]) for filter in range(5))
PACKED = zlib.compress(ROWS)
KINDS = [(12, 0, 1), (4, 2, 3), (3, 6, 4)]
"""The width, colour type and channels of each picture that ROWS can be."""


def chunk(kind, body=b""):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def make_png(*chunks, width=12, colours=0, bits=8, methods=b"\0\0\0"):
    header = chunk(b"IHDR", struct.pack(">IIBB", width, 5, bits, colours) + methods)
    return b"\x89PNG\r\n\x1a\n" + header + b"".join(chunks) + chunk(b"IEND")


def is_flawless(data):
    header = png.read_header(data)
    return bool(header and png.is_flawless(data, header))


def assert_alike(files, channels, monkeypatch, limits=None):
    def convert_all():
        feature = spec.Image(type="image", channels=channels)
        return [images._convert_or_reject(data, b"digest", feature, limits or Limits()) for data in files]

    quick = convert_all()
    monkeypatch.setattr(png, "read_header", lambda data: None)
    assert quick == convert_all()


@pytest.mark.parametrize(("width", "colours", "channels"), KINDS)
def test_flawless_files_are_recognised(width, colours, channels, monkeypatch):
    notes = chunk(b"gAMA", bytes(4)), chunk(b"cHRM", bytes(32)), chunk(b"sRGB", b"\xff"), chunk(b"pHYs", b"\1" * 9)
    data = make_png(*notes, chunk(b"IDAT", PACKED[:9]), chunk(b"IDAT", PACKED[9:]), width=width, colours=colours)
    assert png.read_header(data) == (5, width, channels)
    assert is_flawless(data)
    assert_alike([data], channels, monkeypatch)


def test_the_pixel_limit_holds(monkeypatch):
    assert_alike([make_png(chunk(b"IDAT", PACKED))], 1, monkeypatch, Limits(image_pixels=59))


def test_any_flaw_or_metadata_is_left_to_pillow():
    pixels = chunk(b"IDAT", PACKED)
    streams = [PACKED[:-1], PACKED + b"\0", *map(zlib.compress, [ROWS[:-1], ROWS + b"\0", b"\5" + ROWS[1:]])]
    files = [
        *(make_png(chunk(b"IDAT", stream)) for stream in streams),
        *(make_png(chunk(kind, bytes(2)), pixels) for kind in (b"tRNS", b"eXIf", b"acTL", b"tEXt", b"pHYs", b"IHDR")),
        make_png(chunk(b"IDAT", PACKED[:9]), chunk(b"sRGB", b"\0"), chunk(b"IDAT", PACKED[9:])),
        make_png(pixels[:-1] + bytes([pixels[-1] ^ 1])),
        make_png(pixels, methods=b"\0\0\1"),
        make_png(pixels, width=6, bits=16),
        make_png(pixels, colours=3),
        make_png(),
        *(make_png(pixels)[:size] for size in range(len(make_png(pixels)))),
    ]
    assert not any(map(is_flawless, files))


@pytest.mark.parametrize(("width", "colours", "channels"), KINDS)
def test_changed_files_fare_as_they_do_with_pillow(width, colours, channels, monkeypatch):
    chance = random.Random(colours)

    def perhaps_changed(data):
        at = chance.randrange(len(data))
        return data if chance.random() < 0.6 else data[:at] + chance.randbytes(chance.randrange(3)) + data[at + 1 :]

    streams = (perhaps_changed(zlib.compress(perhaps_changed(ROWS))) for _ in range(500))
    files = [perhaps_changed(make_png(chunk(b"IDAT", stream), width=width, colours=colours)) for stream in streams]
    assert 50 < sum(map(is_flawless, files)) < 450
    assert_alike(files, channels, monkeypatch)
