"""Sources whose files differ in their columns, or take some from their folders."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from shardmill import ConfigError
from tests.support import write_examples

TABLES = ["csv", "parquet", "numpy"]
SAMPLED = ["jsonl", "tfrecord"]


def save(project, format, name, **columns):
    path, table = project.write(f"d/{name}.{'npz' if format == 'numpy' else format}", b""), pa.table(columns)
    if format == "csv":
        pyarrow.csv.write_csv(table, path)
    elif format == "parquet":
        pq.write_table(table, path)
    elif format == "numpy":
        np.savez(path, **columns)
    elif format == "tfrecord":
        write_examples(path, [{name: [value] for name, value in row.items()} for row in table.to_pylist()])
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    return {"format": format, "paths": "d"}


@pytest.mark.parametrize("format", TABLES + SAMPLED)
def test_a_column_that_some_files_lack_is_missing_there(project, format):
    save(project, format, "a", id=[1, 2], retired=[7, 8])
    save(project, format, "b", id=[3], kind=[5])
    source = save(project, format, "c", id=[4])
    features = {
        "id": "int64",
        "retired": {"type": "float32", "default": 0},
        "kind": {"type": "label", "optional": True},
        "pair": {"type": "int64", "shape": [2], "column": ["id", "kind"], "default": -1},
    }
    built = project.build(features, source)
    assert (built.column("retired"), built.column("kind")) == ([7, 8, 0, 0], [None, None, 0, None])
    assert [example["pair"] for example in built.examples()] == [[1, -1], [2, -1], [3, 5], [4, -1]]
    if format in TABLES:
        assert "In the sources, some files have no column 'kind', so it is missing in 3 rows." in built.warnings


@pytest.mark.parametrize("format", ["csv", "parquet", "jsonl"])
def test_a_transform_gets_nulls_for_such_a_column(project, format):
    save(project, format, "a", id=[1])
    source = save(project, format, "b", id=[2], age=[30])
    project.write("same.py", "def rows(batch):\n    return batch.select(['id', 'age'])\n")
    features = {"id": "int64", "age": {"type": "int64", "default": -1}}
    assert project.build(features, source, transform="same:rows").column("age") == [-1, 30]


@pytest.mark.parametrize("format", TABLES)
def test_a_name_that_no_file_has_is_still_an_error(project, format):
    save(project, format, "a", id=[1], height=[2])
    source = save(project, format, "b", id=[3], height=[4])
    with pytest.raises(ConfigError, match=r"has no column 'hieght'.* Did you mean 'height'"):
        project.build({"id": "int64", "hieght": {"type": "int64", "optional": True}}, source)


@pytest.mark.parametrize(
    ("feature", "older"),
    [
        ({"type": "int64", "shape": [None], "column": "x"}, "id\n1\n"),
        ({"type": "int64", "shape": [2], "column": "x..y", "optional": True}, "id,x\n1,2\n"),
        ({"type": "int64", "column": "x", "optional": True}, "id,X,X \n1,2,3\n"),
    ],
    ids=["no rule for missing values", "half a range", "two that fit"],
)
def test_only_a_plainly_absent_column_is_excused(project, feature, older):
    project.write("d/a.csv", older)
    project.write("d/b.csv", "id,x,y\n1,2,3\n")
    with pytest.raises(ConfigError, match=r"a\.csv has no column"):
        project.build({"id": "int64", "v": feature}, {"format": "csv", "paths": "d"})


def test_a_file_with_none_of_the_columns_is_some_other_table(project):
    save(project, "csv", "a", code=[1])
    source = save(project, "csv", "b", age=[30])
    with pytest.raises(ConfigError, match=r"a\.csv has no column 'age'"):
        project.build({"age": {"type": "int64", "optional": True}}, source)


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet", "text"])
def test_partition_folders_are_columns(project, format):
    for number, folder in enumerate(["year=2023/shop=a%2Fb", "year=2024/shop=__HIVE_DEFAULT_PARTITION__"]):
        if format == "text":
            project.write(f"d/{folder}/part.txt", f"{number}\n")
        else:
            save(project, format, f"{folder}/part", text=[number])
    features = {"text": "int64", "year": "label", "shop": {"type": "string", "optional": True}}
    assert project.build(features, {"format": format, "paths": "d"}).examples() == [
        {"text": [0], "year": [0], "shop": [b"a/b"]},
        {"text": [1], "year": [1]},
    ]


def test_a_files_own_column_wins_over_its_folders(project):
    source = save(project, "csv", "shop=1/part", Shop=[2])
    assert project.build({"shop": "int64"}, source).column("shop") == [2]
