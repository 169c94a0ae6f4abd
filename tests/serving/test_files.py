"""Images and other files in rows: given whole, or opened only under `files_under`."""

import pytest

import shardmill
from shardmill import DataError
from tests.support import image_file, listed, noise, plain

PIXELS, IDS = noise(4, 5, 3), noise(4, 5) % 3
WHOLE = {"image": image_file(PIXELS), "mask": image_file(IDS), "note": b"text"}


@pytest.fixture(scope="module")
def photos(shared_project):
    for name, content in zip(["photos/0.png", "masks/0.png", "notes/0.txt"], WHOLE.values(), strict=True):
        shared_project.write(f"site/{name}", content)
        shared_project.write(f"private/{name}", content)
    (shared_project.folder / "site/photos/link.png").symlink_to("../../private/photos/0.png")
    (shared_project.folder / "site/notes/link.txt").symlink_to("../../private/notes/0.txt")
    shared_project.write("data.csv", "image,stem\nsite/photos/0.png,0\n")
    features = {
        "image": "image",
        "width": {"type": "int64", "column": "image.width"},
        "mask": {"type": "mask", "path": "site/masks/{stem}.png"},
        "note": {"type": "bytes", "path": "site/notes/{stem}.txt"},
    }
    shared_project.build(features)
    return shared_project


def test_bytes_pixels_and_paths_give_the_same(photos):
    paths, pixels = {"image": "site/photos/0.png", "stem": 0}, WHOLE | {"image": PIXELS, "mask": IDS}
    [record], [element] = photos.latest.records(), listed(shardmill.load(photos.output))
    assert shardmill.encoder(photos.output).example(WHOLE) == record
    assert plain(shardmill.encoder(photos.output)(pixels)) == element

    encode = shardmill.encoder(photos.output, files_under=photos.folder)
    assert encode.example(paths) == record
    assert plain(encode.batch([paths, WHOLE, pixels])) == {name: [value] * 3 for name, value in element.items()}
    with pytest.raises(DataError, match="Row 2: feature 'mask' is not the size of 'image'"):
        encode.batch([paths, WHOLE, pixels | {"mask": IDS[:2]}])


def test_a_feature_needs_no_partner_but_needs_its_image(photos):
    assert plain(shardmill.encoder(photos.output, features=["mask"])({"mask": IDS})) == {"mask": IDS.tolist()}
    assert shardmill.encoder(photos.output, features=["width"])({"image": PIXELS}) == {"width": 5}


def test_no_path_is_opened_by_default(photos, monkeypatch):
    monkeypatch.chdir(photos.folder)
    for name, row in {"image": {"image": "site/photos/0.png"}, "mask": {"stem": "0"}, "note": {"stem": "0"}}.items():
        with pytest.raises(DataError, match=f"(?s)feature '{name}' is taken for a path.*files_under="):
            shardmill.encoder(photos.output, features=[name])(row)


@pytest.mark.parametrize("path", ["../private/photos/0.png", "{}/private/photos/0.png", "photos/link.png", "../no.png"])
def test_a_cell_cannot_leave_the_folder(photos, path):
    encode = shardmill.encoder(photos.output, features=["width"], files_under=photos.folder / "site")
    assert encode({"image": "photos/0.png"}) == {"width": 5}
    with pytest.raises(DataError, match="names a file outside `files_under`"):
        encode({"image": path.format(photos.folder)})


def test_a_template_keeps_to_its_own_folder_and_to_files_under(photos, tmp_path):
    (tmp_path / "site").symlink_to(photos.folder / "site")
    encode = shardmill.encoder(photos.output, features=["note"], files_under=[tmp_path, photos.folder / "site"])
    assert encode({"stem": "0"}) == {"note": b"text"}
    for stem, message in [
        ("link", "outside `files_under`"),
        ("../photos/0", "the folder of its `path`"),
        ([0], "list"),
    ]:
        with pytest.raises(DataError, match=message):
            encode({"stem": stem})


def test_a_batch_has_images_of_one_size_or_none(photos):
    encode = shardmill.encoder(photos.output, features=["image"])
    assert encode.batch([])["image"].shape == (0, 0, 0, 3)
    with pytest.raises(DataError, match=r"(?s)feature 'image'.*\(4, 5, 3\) and \(2, 5, 3\).*one at a time"):
        encode.batch([{"image": PIXELS}, {"image": PIXELS[:2]}])
