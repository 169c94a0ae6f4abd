"""The kernel's short cuts give what the general paths do."""

import json
import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from shardmill import codec
from shardmill.codec import arrow, native, reference
from shardmill.codec.data import Spans
from shardmill.media import images
from shardmill.sources.textual.csv import read_cells
from shardmill.sources.textual.lines import Syntax, find_rows
from shardmill.spec import features as spec
from shardmill.spec.limits import Limits
from shardmill.validation.files.images import load_image
from shardmill.validation.files.loading import FileAccess
from tests import fuzz
from tests.support import examples, image_file, noise

INTEGERS = st.integers(-(10**18) + 1, 10**18 - 1) | st.integers(0, 10**9)
OBJECTS = st.fixed_dictionaries(
    {"ids": st.lists(INTEGERS), "n": INTEGERS}, optional={"note": st.just("a {b"), "m": st.lists(INTEGERS)}
)


def read_json(*rows):
    if found := native.read_json(Spans.of(rows), [b"ids", b"n"]):
        (ids, splits), (numbers, _) = found
        return [
            {"ids": part.tolist(), "n": n}
            for part, n in zip(np.split(ids, splits[1:-1]), numbers.tolist(), strict=True)
        ]
    return None


@given(st.lists(OBJECTS, min_size=1, max_size=4), st.sampled_from([(",", ":"), (", ", ": "), (" , ", " : ")]))
def test_json_integers(rows, separators):
    texts = [json.dumps(row, separators=separators).encode() for row in rows]
    assert read_json(*texts) == [{"ids": row["ids"], "n": row["n"]} for row in rows]


@examples(1500)
@given(
    st.integers(0, 60),
    st.integers(0, 2),
    st.sampled_from([*'0-+.e,:[]{}" \\\t', "", "null", "9" * 19, ',"n":1', "\xff"]),
)
def test_damaged_json_is_declined_or_means_the_same(place, removed, added):
    whole = b'{"ids": [10, 0, -345678, 123456789], "s": "x", "u": [1], "n": 70}'
    text = whole[:place] + added.encode("latin-1") + whole[place + removed :]
    if found := read_json(whole, text):
        assert found[1] == {name: json.loads(text)[name] for name in ("ids", "n")}
        assert all(type(number) is int for number in [*json.loads(text)["ids"], json.loads(text)["n"]])


@pytest.mark.parametrize("size", [0, 5, 1 << 18, 600_000])
def test_find(size):
    for data in (noise(size).tobytes(), b"\n" * size):
        assert np.array_equal(native.find(data, 10), reference.find(data, 10))


@given(st.lists(st.integers(0, 2**64 - 1) | st.integers(0, 3) | st.integers(2**63, 2**63 + 9)))
def test_key_order(keys):
    keys = np.array(keys, np.uint64)
    assert np.array_equal(native.key_order(keys), reference.key_order(keys))


@pytest.mark.parametrize("most_shift", [0, 50, 63])
def test_key_order_of_many_even_skewed_and_repeated_keys(most_shift):
    rng = np.random.default_rng(most_shift)
    keys = rng.integers(0, 2**64, 50_000, np.uint64) >> rng.integers(0, most_shift + 1, 50_000, np.uint64)
    assert np.array_equal(native.key_order(keys[::-1]), reference.key_order(keys[::-1]))


@pytest.mark.parametrize(("width", "count"), [(1, 1), (3, 64), (40, 200)])
def test_split_cells_are_arrows(width, count):
    rng = random.Random(width)
    cells = (bytes(rng.choices(b"a -\0\xac\xff", k=rng.choice([0, 1, 8, 16, 17, 70]))) for _ in range(width * count))
    lines = [b"x" + b",".join(next(cells) for _ in range(width)) for _ in range(count)]
    text, syntax, wanted = b"\r\n".join(lines), Syntax(","), sorted({0, width // 2, width - 1})
    rows = find_rows(text, syntax, final=True).rows
    ours = [arrow.binary_array(*column) for column in native.split_cells(rows, ord(","), width, wanted)]
    assert ours == [arrow.whole(column) for column in read_cells(text, syntax, width, wanted).columns]
    assert native.split_cells(rows, ord(","), width + 1, wanted) is None
    assert native.split_cells(Spans.of([*lines, lines[0] + b","]), ord(","), width, wanted) is None


@given(*[st.integers(1, 70)] * 4)
def test_resizing_is_the_references_and_within_two_of_pillows(height, width, new_height, new_width):
    pixels, taps = noise(height, width, 3), (images._bilinear(height, new_height), images._bilinear(width, new_width))
    resized = codec.resize(pixels, *taps)
    assert np.array_equal(resized, reference.resize(pixels, *taps))
    assert np.abs(resized - np.array(images.resize(Image.fromarray(pixels), (new_height, new_width)), int)).max() <= 2


def test_a_jpeg_decodes_as_in_tensorflow(tf):
    for pixels in (noise(33, 47, 3), noise(33, 47)):
        data = image_file(pixels, "JPEG")
        assert np.array_equal(images.decode(data, 3), tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE"))
        assert images.decode(data, 3, (4, 5)).shape == (4, 5, 3)


def test_a_jpeg_is_flawless_only_if_libjpeg_has_nothing_to_say():
    rng = random.Random(1)
    for _ in range(300):
        fuzz.fuzz_jpeg(native.read_jpeg, rng)
    whole = fuzz.make_jpeg(rng)
    assert native.read_jpeg(whole + b"a trailer")
    assert not any(native.read_jpeg(whole[:size]) for size in range(len(whole)))
    assert not native.read_jpeg(whole[:-2] + b"extra" + whole[-2:])


@pytest.mark.parametrize("options", [{}, {"channels": 1}, {"channels": 4}, {"resize": [8, 9]}, {"encoding": "png"}])
def test_jpegs_are_stored_as_they_would_be_without_the_kernel(options, monkeypatch):
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    files = [image_file(noise(8, 9, 3), "JPEG", **saved) for saved in ({}, {"exif": turned}, {"progressive": True})]
    files += [image_file(noise(8, 9), "JPEG"), image_file(noise(30, 9, 3), "JPEG"), files[0][:-9]]
    column, access = pa.array(files), FileAccess(limits=Limits(image_pixels=100))

    def load():
        return [load_image("a", column, row, spec.Image(type="image", **options), access) for row in range(len(files))]

    loaded = load()
    monkeypatch.setenv("SHARDMILL_CODEC", "reference")
    assert loaded == load()
    assert [bool(item.fault) for item in loaded] == [False] * 4 + [True] * 2
