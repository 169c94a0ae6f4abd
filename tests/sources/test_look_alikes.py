"""Files that look like something that they are not."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill.errors import DataError
from shardmill.inference.splits import find_layout

PARQUET = {"format": "parquet", "paths": "data"}


def test_one_broken_row_does_not_turn_paths_into_escapes(project):
    project.write("data.tsv", "id\tp\n1\tC:\\temp\\new\n2\tD:\\bin\\\nbroken\n")
    built = project.build({"id": "int64", "p": "string"}, {"format": "csv", "paths": "data.tsv"}, max_rejects=1)
    assert (built.column("p"), len(built.rejects)) == ([b"C:\\temp\\new", b"D:\\bin\\"], 1)
    declared = project.build({"p": "string"}, {"format": "csv", "paths": "data.tsv", "escapes": "all"})
    assert declared.column("p") == [b"C:\temp\new", b"D:\bin\nbroken"]


def test_parts_of_an_export_that_are_read_by_different_rules_are_refused(project):
    project.write("data/0.csv", 'id,p\n1,"a, \\"b\\", c"\n')
    project.write("data/1.csv", 'id,p\n2,"C:\\\\x, y"\n')
    source = {"format": "csv", "paths": "data"}
    with pytest.raises(DataError, match=r"0\.csv with `escapes: quoted`, and"):
        project.build({"p": "string"}, source)
    built = project.build({"p": "string"}, source | {"escapes": "quoted"})
    assert (built.column("p"), built.warnings) == ([b'a, "b", c', b"C:\\x, y"], [])


def test_a_uuid_that_is_read_as_bytes_is_not_spelt_out(project):
    pq.write_table(pa.table({"k": pa.array([b"0123456789abcdef"], pa.uuid())}), project.write("data/a.parquet", ""))
    assert project.build({"k": "bytes"}, PARQUET).column("k") == [b"0123456789abcdef"]


def test_older_files_may_lack_a_field_of_a_struct(project):
    for name, row in {"a": {"a": 1}, "b": {"a": 2, "b": 3}}.items():
        pq.write_table(pa.table({"m": [row]}), project.write(f"data/{name}.parquet", ""))
    features = {"m.a": "int64", "m.b": {"type": "int64", "default": -1}}
    assert project.build(features, PARQUET).column("m.b") == [-1, 3]


@pytest.mark.parametrize(
    "other", ["_metadata.json", "_tmp.-ext-10000/a.jsonl", "@eaDir/a.jsonl", "$RECYCLE.BIN/a.jsonl"]
)
def test_what_systems_leave_beside_the_data_is_no_row(project, other):
    for name in ("a.jsonl", other):
        project.write(f"data/{name}", '{"id": 1}\n')
    built = project.build({"id": "int64"}, {"format": "jsonl", "paths": "data"})
    assert (built.column("id"), len(built.warnings)) == ([1], 1)


@pytest.mark.parametrize(
    "splits",
    [
        {"adult.data": "train", "adult.test": "test"},
        {"train.csv": "train", "holdout.csv": "test"},
        {"mytrain.csv": "train", "mytest.csv": "test"},
        {"x_train.csv": "train", "x_test.csv": "test", "a.csv": None, "b.csv": None, "c.csv": None},
        {"latest.csv": None, "strain.csv": None, "devices.csv": None},
    ],
    ids=" ".join,
)
def test_init_tells_splits_from_words_that_only_hold_their_names(splits):
    assert find_layout(list(splits), are_images=False).splits == {
        name: split for name, split in splits.items() if split
    }
