"""Which files a cell may name."""

import os

import pytest

import shardmill
from shardmill.spec.config import Config
from shardmill.validation.files.fences import template_fence, whole_path_fence
from tests.support import image_file, noise


def write_cells(project, cells):
    project.write("data.csv", "\n".join(["f", *map(str, cells)]))


def test_a_cell_stays_in_its_templates_folder(project):
    for name in ("files/a", "files/deep/b", "files/~/c", "files2/d", "store/linked/e", "store/secret"):
        project.write(name, os.path.basename(name))
    (project.folder / "files/link").symlink_to("../store/linked")
    good = ["a", "deep/../a", "../files/deep/b", "~/c", "link/e"]
    climbing = ["../files2/d", "deep/../../store/secret", "..\\store\\secret", "link/../secret", "../absent"]
    write_cells(project, [*good, *climbing, project.folder / "store/secret"])
    built = project.build({"file": {"type": "bytes", "path": "files/{f}"}}, max_rejects=6)
    assert built.column("file") == [b"a", b"a", b"b", b"c", b"e"]
    assert ["outside 'files/'" in reject["reason"] for reject in built.rejects] == [True] * 5 + [False]


@pytest.mark.parametrize(
    ("template", "files_under", "path", "is_allowed"),
    [
        ("files/{f}", None, "s3://b/c/files/x", True),
        ("files/{f}", None, "s3://b/c/files2/x", False),
        ("gs://other/files/{f}", None, "gs://elsewhere/x", False),
        ("img_{n}", None, "s3://b/x", False),
        ("{f}", None, "gs://elsewhere/x", False),
        ("{f}", None, "s3://b/c/x", True),
        ("s3://{bucket}/x", ("s3://b",), "s3://b2/x", False),
        (None, ("../photos",), "s3://b/photos/x", True),
        (None, ("../photos",), "/b/photos/x", False),
    ],
)
def test_fences_in_buckets(template, files_under, path, is_allowed):
    keys = {"name": "test", "limits": {"files_under": files_under}}
    config = Config.model_validate(keys, context={"folder": "s3://b/c", "date": None})
    fence = template_fence(template, "s3://b/c") or whole_path_fence(config, "s3://b/c/tables")
    assert (fence(path) is None) == is_allowed


@pytest.mark.parametrize("feature", [{"type": "image"}, {"type": "bytes", "path": "{f}"}])
def test_files_under_confines_whole_paths_and_links(project, feature):
    inside, outside = (project.write(name, image_file(noise(2, 2))) for name in ("disk/a.png", "disk2/b.png"))
    (project.folder / "photos").symlink_to("disk")
    (project.folder / "photos/link.png").symlink_to(outside)
    write_cells(project, ["photos/a.png", inside, outside, "photos/../disk2/b.png", "photos/link.png"])
    assert project.build({"f": feature}).rejects == []
    built = project.build({"f": feature}, limits={"files_under": ["photos"]}, max_rejects=3)
    assert [(reject["line"], "files_under" in reject["reason"]) for reject in built.rejects] == [
        (line, True) for line in (4, 5, 6)
    ]


def test_a_pipe_or_a_device_rejects_its_row_and_the_next_night_is_skipped(project):
    project.write("a.png", image_file(noise(2, 2)))
    os.mkfifo(project.folder / "pipe.png")
    write_cells(project, ["a.png", "pipe.png", os.devnull])
    built = project.build({"f": "image"}, max_rejects=2, limits={"files_under": "/"})
    assert [reject["reason"] for reject in built.rejects] == ["names a pipe or a device, and not a file"] * 2
    assert project.night()["status"] == "unchanged"


def test_by_default_a_whole_path_stays_in_the_configs_and_the_sources_folders(project, tmp_path):
    picture = image_file(noise(2, 2))
    files = [project.write(name, picture) for name in ("a.png", "../download/images/b.png", "../private/c.png")]
    (project.folder / "link.png").symlink_to(files[2])
    cells = [*files, "../../private/c.png", project.folder / "link.png"]
    project.write("../download/tables/data.csv", "\n".join(["f", *map(str, cells)]))
    built = project.build({"f": "image"}, {"format": "csv", "paths": "../download/*/*.csv"}, max_rejects=3)
    assert [(reject["line"], "outside" in reject["reason"]) for reject in built.rejects] == [
        (4, True),
        (5, True),
        (6, True),
    ]
    assert shardmill.write({"f": [str(files[2])]}, tmp_path / "own", features={"f": "image"})["records"] == 1
