import json
import struct

import numpy as np
import pytest
from PIL import Image

from tests.support import TINY, image_file, noise

PHOTOS = {"format": "images", "paths": "photos"}


def test_a_folder_per_class_gives_four_columns_and_plain_files_keep_their_bytes(project):
    files = {
        "cat/a b.JPG": image_file(noise(20, 30, 3), "JPEG"),
        "cat/grey.png": image_file(noise(9, 9)),
        "pets/dog/[1].jpg": image_file(noise(8, 8, 3), "JPEG", progressive=True),
    }
    for name, content in files.items():
        project.write(f"photos/{name}", content)
    project.write("photos/cat/notes.txt", "no image")
    built = project.build({"image": "image", "label": "label", "path": "string", "stem": "string"}, PHOTOS)
    assert built.column("image") == list(files.values())
    assert built.column("path") == [name.encode() for name in files]
    assert built.column("stem") == [b"a b", b"grey", b"[1]"]
    assert (built.column("label"), built.manifest["features"]["label"]["classes"]) == ([0, 0, 1], ["cat", "dog"])
    assert "notes.txt" in built.warnings[0]


def test_a_bad_file_is_rejected_now_and_not_in_training(project):
    jpeg, png = image_file(noise(64, 64, 3), "JPEG"), image_file(noise(64, 64, 3))
    bad = {
        "cut.jpg": jpeg[:-200],
        "cut.png": png[:-200],
        "empty.jpg": b"",
        "page.jpg": b"<html>404</html>",
        "stub.jpg": jpeg[:50],
        "then an end.jpg": jpeg[:1500] + jpeg[-2:],
        "then zeros.jpg": jpeg[:1500].ljust(len(jpeg) * 9, b"\0"),
        "wrong checksum.png": png[:-13] + bytes([png[-13] ^ 1]) + png[-12:],
    }
    for name, content in (bad | {"good.jpg": jpeg}).items():
        project.write(f"photos/a/{name}", content)
    built = project.build({"image": "image"}, PHOTOS, max_rejects=8, tuning=TINY)
    assert [(reject["source"], reject["line"]) for reject in built.rejects] == [(f"photos/a/{n}", None) for n in bad]
    assert [reject["reason"] == "is a cut or damaged image" for reject in built.rejects] == [1, 1, 0, 0, 1, 1, 1, 1]
    assert built.column("image") == [jpeg]


def test_a_csv_cell_is_a_path_relative_to_its_file(project):
    content = image_file(noise(4, 6, 3))
    project.write("lists/img/a.png", content)
    project.write("lists/all.csv", "n,photo\n1,img/a.png\n2, img\\a.png\n3,\n4,img/b.png\n")
    features = {
        "photo": {"type": "image", "optional": True},
        "width": {"type": "int64", "column": "photo.width", "optional": True},
    }
    built = project.build(features, {"format": "csv", "paths": "lists/all.csv"}, max_rejects=1)
    assert built.examples() == [{"photo": [content], "width": [6]}] * 2 + [{}]
    assert [(r["line"], r["reason"], r["value"]) for r in built.rejects] == [
        (5, "names a file that is not there", "img/b.png")
    ]


@pytest.mark.parametrize(("encoding", "channels"), [("jpeg", 1), ("png", 4), ("raw", 3), ("original", 3)])
def test_resize_channels_and_encoding(project, tf, encoding, channels):
    project.write("photos/a/x.png", image_file(Image.new("RGB", (50, 40), (90, 90, 90))))
    feature = {"type": "image", "resize": [8, 16], "encoding": encoding, "channels": channels}
    [stored] = project.build({"image": feature}, PHOTOS).column("image")
    pixels = np.frombuffer(stored, np.uint8).reshape(8, 16, 3) if encoding == "raw" else tf.io.decode_image(stored)
    assert np.array_equal(pixels, np.full((8, 16, channels), [90, 90, 90, 255][:channels]))
    assert stored.startswith({"jpeg": b"\xff\xd8", "raw": b"Z"}.get(encoding, b"\x89PNG"))


def test_a_tiff_that_pillow_cannot_open_is_not_just_called_damaged(project):
    floats = image_file(np.zeros((2, 2), np.float32), "TIFF")
    bits_per_sample = struct.pack("<HHI", 258, 3, 1)
    project.write("photos/a/doubles.tif", floats.replace(bits_per_sample + b"\x20", bits_per_sample + b"\x40"))
    project.write("photos/a/good.png", image_file(noise(2, 2)))
    [reject] = project.build({"image": "image"}, PHOTOS, max_rejects=1).rejects
    assert "has pixels that Pillow cannot read" in reject["reason"]


def test_a_bound_on_a_dimension_rejects_the_row(project):
    project.write("photos/a/small.png", image_file(noise(3, 9)))
    project.write("photos/a/tall.png", image_file(noise(30, 9)))
    features = {"image": "image", "height": {"type": "int64", "column": "image.height", "min": 8}}
    built = project.build(features, PHOTOS, max_rejects=1)
    assert (built.column("height"), built.rejects[0]["text"]) == ([30], "a/small.png")


def test_whatever_damage_gets_through_tensorflow_decodes(project, tf):
    random = np.random.default_rng(0)
    for kind in ("JPEG", "PNG"):
        whole = image_file(noise(24, 24, 3), kind)
        for n in range(150):
            at = random.integers(len(whole))
            damaged = whole[: -n - 1] if n < 16 else whole[:at] + random.bytes(1) + whole[at + 1 :]
            project.write(f"photos/a/{n}.{kind}", damaged)
    built = project.build({"image": "image"}, PHOTOS, max_rejects="100%")
    shapes = [tf.io.decode_image(stored, channels=3).shape[2] for stored in built.column("image")]
    assert 30 < shapes.count(3) == 300 - len(built.rejects)


def decoded_by_stem(project, tf, folder, **options):
    built = project.build(
        {"image": {"type": "image"} | options, "stem": "string"}, {"format": "images", "paths": str(folder)}
    )
    channels = options.get("channels", 3)
    return {
        row["stem"][0].decode(): tf.io.decode_image(row["image"][0], channels).numpy().astype(int)
        for row in built.examples()
    }


def test_pngsuite_matches_its_answers(project, tf, public_data):
    with_alpha = decoded_by_stem(project, tf, public_data / "pngsuite/png", channels=4)
    on_white = decoded_by_stem(project, tf, public_data / "pngsuite/png")
    answers = sorted((public_data / "pngsuite/json").glob("*.json"))
    assert (len(with_alpha), len(answers)) == (161, 30)
    for path in answers:
        answer = np.reshape(json.loads(path.read_text()), (32, 32, 4)) >> 8 * path.stem.endswith("16")
        alpha = answer[..., 3:] / 255
        assert np.abs(with_alpha[path.stem] - answer).max() <= 1, path.stem
        assert np.abs(on_white[path.stem] - (answer[..., :3] * alpha + 255 * (1 - alpha))).max() <= 2, path.stem


def test_exif_photos_come_out_upright(project, tf, public_data):
    photos = decoded_by_stem(project, tf, public_data / "exif-orientation", resize=[40, 60])
    assert len(photos) == 9
    assert max(np.abs(photo - photos["Landscape_1"]).mean() for photo in photos.values()) < 3


def test_cmyk_and_other_jpegs_show_the_same_flower(project, tf, public_data):
    photos = [v for k, v in decoded_by_stem(project, tf, public_data / "jpeg-variants").items() if "small" in k]
    assert len(photos) == 5
    assert max(np.abs(photo - photos[-1]).mean() for photo in photos) < 12


def test_other_formats_are_told_by_content(project, tf):
    picture = noise(6, 8, 3) // 64 * 64
    for kind in ("WEBP", "TIFF", "BMP", "GIF"):
        project.write(f"photos/a/{kind}.jpg", image_file(picture, kind, lossless=True))
    decoded = decoded_by_stem(project, tf, "photos")
    assert [np.array_equal(pixels, picture) for pixels in decoded.values()] == [True] * 4
