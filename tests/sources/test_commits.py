"""Folders as Spark and the table formats leave them."""

import json
import os

import pytest

from shardmill import ConfigError, DataError
from shardmill.sources.columnar.parquet import ParquetFormat
from shardmill.sources.listing import list_files
from shardmill.spec.sources import ParquetSource
from tests.support import image_file, noise


def listed(project, paths):
    format = ParquetFormat(ParquetSource(format="parquet", paths=paths))
    listing = list_files(format, str(project.folder), str(project.output))
    return [os.path.relpath(file.path, project.folder / "t") for file in listing.files], listing


def touch(project, *names):
    for name in names:
        project.write(f"t/{name}", "x")


@pytest.mark.parametrize("paths", ["t", "t/*", "t/**/*"])
def test_bookkeeping_is_skipped_and_said(project, paths):
    others = ["_metadata", "_common_metadata", "_committed_7", "_started_7", "part-0.crc", "d_$folder$"]
    touch(project, "part-0", "_own/part-1", "_temporary/0/part-0", "beam-temp-out-1f/2", *others)
    os.mkfifo(project.folder / "t/pipe")
    files, listing = listed(project, paths)
    assert files == ["_own/part-1", "part-0"]
    assert sorted(map(os.path.basename, listing.skipped)) == sorted([*others, "_temporary", "beam-temp-out-1f", "pipe"])


def test_what_is_named_outright_is_data_unless_it_is_a_pipe(project):
    touch(project, "_temporary/a", "_metadata", "old", "b.crc")
    touch(project, "_delta_log/0.json")
    assert listed(project, ["t/_temporary/a", "t/_metadata", "t/old"])[0] == ["_metadata", "_temporary/a", "old"]
    os.mkfifo(project.folder / "pipe")
    with pytest.raises(ConfigError, match="pipe is a pipe or a device"):
        listed(project, "pipe")


def test_a_class_may_start_with_an_underscore(project):
    for name in ("_background_noise_", "_metadata", "yes"):
        project.write(f"photos/{name}/a.png", image_file(noise(2, 2)))
    built = project.build({"label": "label"}, {"format": "images", "paths": "photos"})
    assert built.manifest["features"]["label"]["classes"] == ["_background_noise_", "_metadata", "yes"]


@pytest.mark.parametrize("paths", ["t", "t/data/*.parquet"])
@pytest.mark.parametrize(
    ("mark", "kind"),
    [
        ("metadata/00001-9c1e.metadata.json", "an Iceberg"),
        (".hoodie/hoodie.properties", "a Hudi"),
        ("_delta_log/0.json", "a Delta"),
    ],
)
def test_a_table_formats_files_are_not_read_as_plain_parquet(project, paths, mark, kind):
    touch(project, "data/a.parquet", "metadata/notes.json")
    assert listed(project, paths)[0] == ["data/a.parquet"]
    touch(project, mark)
    with pytest.raises(DataError, match=f"t is {kind} table"):
        listed(project, paths)


def test_only_what_a_spark_stream_logged_is_read(project):
    touch(project, "k=1/part-a", "k=1/part-b", "k=1/part-failed")
    for batch, name in (("9.compact", "a"), ("10", "b")):
        project.write(f"t/_spark_metadata/{batch}", "v1\n" + json.dumps({"path": f"file:///was/k=1/part-{name}"}))
    assert listed(project, "t")[0] == ["k=1/part-a", "k=1/part-b"]


def test_only_what_a_databricks_job_committed_is_read(project):
    old, new, running = (f"part-00000-tid-{job}-5d-c000.parquet" for job in (1, 2, 3))
    touch(project, old, new, running, "_started_1", "_committed_1", "_started_2", "_started_3")
    project.write("t/_committed_2", json.dumps({"added": [new], "removed": [old]}))
    assert listed(project, "t")[0] == [new]
