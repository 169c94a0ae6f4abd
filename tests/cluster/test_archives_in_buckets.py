"""Archives and tables that are read in place, from a bucket."""

import shutil
from pathlib import Path

import pytest

import shardmill
from shardmill import storage
from tests.archiving import packed, photos
from tests.cluster.conftest import on_s3
from tests.sources import test_lakes


@on_s3
def test_archives_in_a_bucket_are_built_skipped_and_noticed(project, bucket):
    names = ["a.tar", "b.tar.gz", "c.zip"]
    files = photos("cat/1.png", "dog/2.png")
    for name in names:
        storage.write(bucket / name, [packed(name, files)])
    project.config({"image": "image"}, {"format": "images", "paths": [bucket / f"{n}/**/*.png" for n in names]})
    shardmill.build(project.folder / "config.yaml")
    assert project.latest.column("image") == [*files.values()] * 3
    assert project.night()["status"] == "unchanged"
    storage.write(bucket / "a.tar", [packed("a.tar", {name: data[:-1] + b"!" for name, data in files.items()})])
    assert project.night(dry_run=True)["reasons"][0].endswith("a.tar' has changed")


@on_s3
@pytest.mark.parametrize("write", [test_lakes.write_changed_delta, test_lakes.write_changed_iceberg])
def test_a_delta_or_iceberg_table_in_a_bucket(project, bucket, write):
    source, features = write(project.folder / "db/t"), test_lakes.OPTIONAL
    expected = project.build(features, source).records("train")
    for path in filter(Path.is_file, project.folder.glob("db/t/**/*")):
        storage.write(bucket / str(path.relative_to(project.folder)), [path.read_bytes()])
    shutil.rmtree(project.folder / "db")
    project.config(features, source | {"paths": bucket / "db/t"})
    assert [project.night()["status"] for _ in range(2)] == ["built", "unchanged"]
    assert project.latest.records("train") == expected
