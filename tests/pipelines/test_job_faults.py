"""Masks, paired files, lists, named splits and transforms, when they are not as they should be."""

import io
import wave

import numpy as np
import pytest
from PIL import Image

import shardmill
from shardmill import ConfigError, DataError
from tests.support import TINY, image_file, noise

PHOTOS = {"format": "images", "paths": "photos"}
PAIR = {"image": "image", "mask": {"type": "mask", "path": "masks/{stem}.png"}}


def test_a_mask_that_is_missing_or_unfit_rejects_its_row(project):
    ids = noise(4, 6)
    masks = {"1": None, "2": image_file(ids.T.copy()), "3": image_file(noise(4, 6, 3)), "4": image_file(ids, "JPEG")}
    for stem, mask in (masks | {"5": image_file(np.dstack([ids] * 3))}).items():
        project.write(f"photos/{stem}.png", image_file(noise(4, 6, 3)))
        if mask:
            project.write(f"masks/{stem}.png", mask)
    built = project.build(PAIR, PHOTOS, max_rejects=4)
    assert [(reject["value"], reject["reason"]) for reject in built.rejects] == [
        ("masks/1.png", "names a file that is not there"),
        ("masks/2.png", "is not the size of 'image'"),
        ("masks/3.png", "has colours, not class ids"),
        ("masks/4.png", "is a JPEG, which blurs class ids"),
    ]
    assert np.array_equal(shardmill.load(project.output)[0]["mask"], ids)


@pytest.mark.parametrize(
    "ids", [np.array([[0, 3], [40000, 300]], np.uint16), np.eye(2, dtype=bool)], ids=["16 bits", "1 bit"]
)
def test_bit_depth_is_kept_and_a_mask_is_resized_with_its_image_without_blending(project, tf, ids):
    project.write("photos/a.png", image_file(noise(2, 2, 3)))
    project.write("masks/a.png", image_file(ids))
    [stored] = project.build(PAIR | {"image": {"type": "image", "resize": [4, 6]}}, PHOTOS).column("mask")
    expected = ids.repeat(2, 0).repeat(3, 1)
    assert np.array_equal(
        tf.io.decode_png(stored, dtype=tf.uint16 if ids.itemsize == 2 else tf.uint8)[..., 0], expected
    )
    assert np.array_equal(shardmill.load(project.output, image_size=(8, 6))[0]["mask"], expected.repeat(2, 0))


@pytest.mark.parametrize(("exif", "warnings"), [(None, 1), ("apply", 0), ("ignore", 0)])
def test_a_rotation_never_parts_a_photo_from_its_mask_in_silence(project, exif, warnings):
    tags = Image.Exif()
    tags[0x0112] = 3
    photo = noise(4, 6, 3)
    project.write("photos/a.png", image_file(photo, exif=tags))
    project.write("masks/a.png", image_file(noise(4, 6)))
    built = project.build(PAIR | {"image": {"type": "image", "exif": exif}}, PHOTOS)
    assert ["1 row were turned" in text and "`exif: ignore`" in text for text in built.warnings] == [True] * warnings
    assert np.array_equal(shardmill.load(project.output)[0]["image"], photo if exif == "ignore" else photo[::-1, ::-1])


def test_lists_of_unequal_length_and_bad_split_names_reject_their_rows(project):
    project.write("data.csv", "a,b,part\n1 2 3 4,x|y,fit\n1 2,x|y,fit\n,, dev\n,,\n,,../up\n1 2,x,\n")
    features = {
        "a": {"type": "int64", "shape": [None, 2]},
        "b": {"type": "string", "shape": [None], "separator": "|", "same_length_as": "a"},
    }
    built = project.build(features, split_from="part", max_rejects=3)
    assert {name: split["records"] for name, split in built.manifest["splits"].items()} == {"dev": 1, "fit": 1}
    assert [(reject["line"], reject["reason"]) for reject in built.rejects] == [
        (3, "is not as long as 'a'"),
        (6, "is not letters, digits and _ alone"),
        (7, "is empty"),
    ]


def test_a_key_is_the_string_and_not_its_bucket(project):
    project.write("data.csv", "s\na\nb\n")
    assert project.build({"s": {"type": "string", "hash_buckets": 1}}, key="s").column("s") == [0, 0]


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (
            "return 1 / 0",
            DataError,
            r"failed on .*data.csv:2:\n  File .*mine.py\", line 2, in f\n.*1 / 0(?s:.*)ZeroDivisionError",
        ),
        ("return batch.slice(1)", DataError, "made 2 rows of 3"),
        ("pass", DataError, "returned NoneType"),
        ("return batch.rename_columns(['nn'])", ConfigError, "The result of mine:f has no column 'n'"),
        ("return (", ConfigError, "SyntaxError"),
    ],
)
def test_a_transform_that_goes_wrong(project, body, error, message):
    project.write("data.csv", "n\n1\n2\n3\n")
    project.write("mine.py", f"def f(batch):\n    {body}\n")
    with pytest.raises(error, match=message):
        project.build({"n": "int64"}, transform="mine:f")


def test_a_transform_sees_the_same_types_in_every_chunk_and_can_make_labels_and_splits(project):
    project.write("data", "".join(f'{{"n": {n if n < 90 else n + 0.5}}}\n' for n in range(99)))
    project.write(
        "mine.py",
        "import pyarrow.compute as pc\n"
        "def f(batch):\n"
        "    return batch.append_column('first', pc.utf8_slice_codeunits(batch['n'], 0, 1))\n",
    )
    features, source = {"n": "float32", "first": "label"}, {"format": "jsonl", "paths": "data"}
    built = project.build(features, source, transform="mine:f", split_from="first", tuning=TINY)
    assert built.examples("9")[:2] == [{"n": [9], "first": [9]}, {"n": [90.5], "first": [9]}]
    with pytest.raises(ConfigError, match="no function 'g'"):
        project.build(features, source, transform="mine:g")


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_wav_files_of_each_width(width):
    file, zero = io.BytesIO(), 128 * (width == 1)
    with wave.open(file, "wb") as clip:
        clip.setparams((2, width, 44100, 0, "NONE", ""))
        levels = (zero + (quarter << 8 * width - 2) for quarter in (-2, -1, 0, 1))
        clip.writeframes(b"".join(level.to_bytes(width, "little", signed=width > 1) for level in levels))
    audio, rate = shardmill.decode_wav(file.getvalue())
    assert (audio.tolist(), rate) == ([[-1, -0.5], [0, 0.5]], 44100)
    with pytest.raises(DataError, match="was cut"):
        shardmill.decode_wav(file.getvalue()[:-1])
