"""A request that differs from the build's rows gets the build's value, or a DataError."""

import functools
import runpy

import pandas as pd
import pyarrow as pa
import pytest

import shardmill
from shardmill.errors import DataError
from tests.support import Project
from tests.tokenizing import json_lines

AS_TABLES = [list, pd.DataFrame, pa.Table.from_pylist]


@pytest.fixture(scope="module")
def trips(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("trips"))
    project.write("data.jsonl", json_lines([{"trip_miles": 1, "trip_mins": 2, "stops": [1], "rider": {"age": 30}}]))
    features = {
        "miles": {"type": "float32", "column": "trip_miles", "fill": "median"},
        "age": {"type": "int64", "column": "rider.age", "default": -1},
        "stops": {"type": "int64", "shape": [None]},
    }
    return shardmill.encoder(project.build(features, {"format": "jsonl", "paths": "data.jsonl"}).folder)


@pytest.mark.parametrize("as_table", AS_TABLES)
@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"stops": [1], "trip_mils": 3}, "has 'trip_mils', and not the column 'trip_miles'"),
        ({"stops": [1], "tripMiles": 3}, "not the column 'trip_miles'"),
        ({"stops": [1], "miles": 3}, "not the column 'trip_miles'"),
        ({"stops": [1], "ridr": {"age": 3}}, r"not the column 'rider\.age'"),
        ({"stop": [1]}, "has 'stop', and not the column 'stops'"),
        ({"trip_miles": 3}, "has no column 'stops'"),
    ],
)
def test_a_column_that_is_absent_by_mistake_is_refused(trips, row, problem, as_table):
    with pytest.raises(DataError, match=problem):
        trips.batch(as_table([row]))


def test_a_nested_slip_is_refused_in_its_own_row(trips):
    with pytest.raises(DataError, match=r"Row 1: it has 'rider\.agee'"):
        trips.batch([{"stops": [], "rider": {"age": 3}}, {"stops": [], "rider": {"agee": 3}}])


@pytest.mark.parametrize("as_table", AS_TABLES)
@pytest.mark.parametrize("others", [{"trip_mins": 9}, {"request": "a"}, {"trip_miles": None, "trip_mils": 3}], ids=str)
def test_a_value_that_is_only_missing_is_filled(trips, others, as_table):
    assert trips.batch(as_table([{"stops": [1]} | others]))["miles"].tolist() == [1]


@pytest.mark.parametrize("kind", [{"type": "string", "vocabulary": True}, {"type": "label"}], ids=str)
@pytest.mark.parametrize(
    "cells", [["17.0", "18.0"], ["17", "18"], ["True", "False"], ["TRUE", "FALSE"], ["1e+05", "2.5"]], ids=str
)
def test_a_file_as_pandas_reads_it_gets_the_builds_ids(project, kind, cells):
    path = project.write("data.csv", "id,x\n" + "".join(f"1,{cell}\n" for cell in [*cells, ""]))
    built = project.build({"x": kind | {"optional": True}})
    served = shardmill.encoder(project.output).batch(pd.read_csv(path))
    assert served["x"].tolist()[:2] == built.column("x")[:2]


@pytest.mark.parametrize(
    ("option", "problem"), [({"vocabulary": True}, "could be any of"), ({"hash_buckets": 9}, "several spellings")]
)
def test_a_number_whose_spelling_cannot_be_known_is_refused(project, option, problem):
    project.write("data.csv", "x\n17\n17.0\n")
    project.build({"x": {"type": "string"} | option})
    with pytest.raises(DataError, match=f"(?s)Row 1: .*{problem}.*Give it as a string"):
        shardmill.encoder(project.output).batch([{"x": "17"}, {"x": 17.0}])


@pytest.mark.parametrize("edited", ["prepare.py", "rate.txt"])
def test_an_edited_transform_is_refused_unless_that_is_waived(project, edited):
    project.write("data.csv", "x\n1\n")
    project.write("rate.txt", "2")
    module = project.write("prepare.py", "def add(batch):\n    return batch\n\n\ndef other(batch):\n    return batch\n")
    project.build({"x": "int64"}, transform="prepare:add", watch=["rate.txt"])
    functions = runpy.run_path(str(module))
    assert shardmill.encoder(project.output, transform=functools.partial(functions["add"]))({"x": "1"}) == {"x": 1}
    with pytest.raises(DataError, match="is not the function 'prepare:add'"):
        shardmill.encoder(project.output, transform=lambda batch: batch)
    with (project.folder / edited).open("a") as file:
        file.write("\n")
    with pytest.raises(DataError, match=f"{edited} has changed since the build"):
        shardmill.encoder(project.output, transform=functions["add"])
    assert shardmill.encoder(project.output, transform=functions["add"], check_transform=False)({"x": "1"}) == {"x": 1}


def test_a_transform_that_depends_on_a_spelling_needs_text(project):
    project.write("data.csv", "n,flag\n17.0,True\n")
    code = "import pyarrow.compute as pc\ndef add(b):\n    return b.append_column('y', pc.equal(b['flag'], 'True'))\n"
    add = runpy.run_path(str(project.write("prepare.py", code)))["add"]
    project.build({"n": "float32", "y": "bool"}, transform="prepare:add")
    encode = shardmill.encoder(project.output, transform=add)
    assert encode({"n": 17.0, "flag": "True"}) == {"n": 17, "y": True}
    with pytest.raises(DataError, match="depends on their spelling"):
        encode({"n": 17.0, "flag": True})


def test_jumbled_and_doubled_names_are_refused(project):
    project.write("data.csv", "years\n30\n")
    source = {"format": "csv", "paths": "data.csv", "rename": {"years": "age"}}
    project.build({"age": {"type": "int64", "default": 0}}, source)
    encode = shardmill.encoder(project.output)
    with pytest.raises(DataError, match="'aeg'"):
        encode({"aeg": 3})
    with pytest.raises(DataError, match="which are one column"):
        encode.batch(pd.DataFrame({"years": [10, None], "age": [None, 20]}))
