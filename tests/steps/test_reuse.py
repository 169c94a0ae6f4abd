import shutil

import pytest

from shardmill.validation.files import images
from tests.support import Built, image_file, noise

SMALL = {"type": "image", "resize": [16, 16]}


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def decoded(monkeypatch):
    calls, real = [], images._convert
    monkeypatch.setattr(images, "_convert", lambda *arguments: calls.append(1) or real(*arguments))
    return calls


@pytest.fixture
def photos(project):
    for n in range(12):
        project.write(f"photos/c{n % 2}/{n}.jpg", image_file(noise(30, 40, 3, seed=n), "JPEG"))
    project.write("photos/c0/cut.jpg", image_file(noise(30, 40, 3), "JPEG")[:-300])
    project.write("photos/c0/clear.png", image_file(noise(30, 40, 4)))
    features = {"image": SMALL, "whole": {"type": "image", "column": "image"}, "label": "label"}
    options = {"shuffle": True, "splits": {"a": 0.5, "b": 0.5}, "max_rejects": 1}
    project.config(features, {"format": "images", "paths": "photos"}, **options)
    project.night()
    project.write("photos/c0/0 comes first.jpg", image_file(noise(30, 40, 3, seed=99), "JPEG"))
    (project.folder / "photos/c1/1.jpg").rename(project.folder / "photos/c0/moved.jpg")
    return project


def assert_as_a_clean_build(project, summary, **options):
    clean = project.night(output=project.folder / "clean", **options)
    assert Built(summary["path"]).files() == Built(clean["path"]).files()
    assert (summary["warnings"], clean["reused"]) == (clean["warnings"], 0)


def test_only_new_images_are_decoded(photos, decoded):
    summary = photos.night(overrides={"seed": 3})
    assert (len(decoded), summary["reused"]) == (2, 28)
    assert_as_a_clean_build(photos, summary, overrides={"seed": 3})
    assert [path.name for path in (photos.output / ".cache").iterdir()] == [summary["version"]]
    assert size_of(photos.output / ".cache") < size_of(photos.latest.folder)


def test_other_options_are_other_work(photos):
    options = {"overrides": {"features.image.resize": [8, 8]}}
    summary = photos.night(**options)
    assert summary["reused"] == 14
    summary["warnings"].remove("Feature 'image' had `resize: [16, 16]`, and now has `resize: [8, 8]`.")
    assert_as_a_clean_build(photos, summary, **options)


@pytest.mark.parametrize("damage", ["flipped", "cut", "index", "deleted"])
def test_damage_only_costs_the_work(photos, damage):
    [folder] = (photos.output / ".cache").iterdir()
    for path in folder.iterdir():
        content = bytearray(path.read_bytes())
        if (path.name == "index") == (damage == "index"):
            content[20::57] = bytes(byte ^ 0xFF for byte in content[20::57])
            path.write_bytes(content[:100] if damage == "cut" else content)
    if damage == "deleted":
        shutil.rmtree(folder.parent)
    summary = photos.night()
    assert summary["reused"] < 28
    assert_as_a_clean_build(photos, summary)


def test_it_is_never_larger_than_the_version(project):
    for n in range(3):
        project.write(f"photos/a/{n}.png", image_file(noise(1, 1, 3, seed=n)))
    features = {"image": {"type": "image", "resize": [200, 200], "encoding": "raw"}}
    project.config(features, {"format": "images", "paths": "photos"}, compression="gzip")
    project.night()
    assert size_of(project.output / ".cache") < size_of(project.latest.folder)


def test_it_can_be_turned_off(photos):
    assert photos.night(overrides={"reuse": False})["reused"] == 0
    assert not (photos.output / ".cache").exists()


def test_rows_that_name_images_are_reused_until_an_image_changes(project, decoded):
    for day in "ab":
        project.write(f"{day}.png", image_file(noise(30, 40, 3, seed=ord(day))))
        project.write(f"{day}.csv", f"id,image\n{day},{day}.png\n")
    sources = [{"format": "csv", "paths": f"{day}.csv"} for day in "ab"]
    project.config({"id": "string", "image": SMALL}, sources, key="id")
    project.night()
    project.write("b.png", image_file(noise(30, 40, 3, seed=0)))
    summary = project.night()
    assert (summary["reused_rows"], summary["reused"], len(decoded)) == (1, 1, 3)
    assert_as_a_clean_build(project, summary)
    assert project.night(overrides={"seed": 1})["reused"] == 2  # The reused row has passed its image on.
