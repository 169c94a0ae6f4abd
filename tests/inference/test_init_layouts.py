"""What `init` makes of the ways in which people lay their files out."""

import contextlib
import json
import pickle
import sqlite3

import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pytest
import yaml

from shardmill import DataError
from shardmill.inference.render import infer_config
from tests.support import image_file, init_and_build, noise

pytestmark = pytest.mark.filterwarnings("ignore:(Skipped|Left out)")


def propose(project, *paths):
    with contextlib.chdir(project.folder):
        text = infer_config(list(paths))
    config = yaml.safe_load(text)
    return [(source.get("split"), source["paths"]) for source in config["sources"]], config["features"], text


def write_tables(project, names):
    for number, name in enumerate(names.split()):
        project.write(f"d/{name}", f"n,word\n{number},w\n")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("test.csv dev.csv train.csv", {"train": "d/train.csv", "validation": "d/dev.csv", "test": "d/test.csv"}),
        ("TrainSet.csv my_valid.csv", {"train": "d/TrainSet.csv", "validation": "d/my_valid.csv"}),
        ("x-train.csv-0 x-train.csv-1 x-test.csv-0", {"train": "d/x-train.csv-*", "test": "d/x-test.csv-0"}),
        ("train/test.csv train/b.csv test.csv", {"train": "d/train", "test": "d/test.csv"}),
        (
            "a/split=train/p.csv b/split=train/p.csv a/split=val/p.csv",
            {"train": "d/*/split=train", "validation": "d/a/split=val"},
        ),
        ("a.csv b.csv test.csv", {"train": ["d/a.csv", "d/b.csv"], "test": "d/test.csv"}),
        (
            "train1.csv train2.csv train3test.csv test.csv",
            {"train": ["d/train1.csv", "d/train2.csv"], "test": "d/test.csv"},
        ),
        ("train_times.csv ab_test.csv a.csv b.csv c.csv", {None: "d"}),
        ("latest.csv contest.csv trains.csv", {None: "d"}),
        ("test/a.csv test/b.csv", {None: "d"}),
    ],
)
def test_names_that_say_a_split(project, names, expected):
    write_tables(project, names)
    assert propose(project, "d")[0] == list(expected.items())


def test_splits_are_kept_apart_and_a_file_of_none_is_named(project):
    write_tables(project, "train.csv test.csv submission.csv")
    assert propose(project, "d/test.csv", "d/train.csv")[0] == [("train", "d/train.csv"), ("test", "d/test.csv")]
    with pytest.warns(UserWarning, match="Left out d/submission.csv"):
        built, config = init_and_build(project, "d")
    assert (built.column("n"), built.column("n", "test"), "# Left out d/submission.csv" in config) == ([0], [1], True)


@pytest.mark.parametrize(
    ("folders", "sources", "column"),
    [
        ("cat/images dog/Images", [(None, "d")], "grandparent"),
        (
            "train/cat/images train/dog/images val/images",
            [("train", "d/train"), ("validation", "d/val")],
            "grandparent",
        ),
        ("cat/train dog/train cat/test dog/test", [("train", "d/*/train"), ("test", "d/*/test")], "grandparent"),
        ("seg_train/a seg_train/b seg_test/a", [("train", "d/seg_train"), ("test", "d/seg_test")], "label"),
        ("train/a train/b test", [("train", "d/train"), ("test", "d/test")], "label"),
        ("train test_tube boat", [(None, "d")], "label"),
        ("train test", [("train", "d/train"), ("test", "d/test")], None),
        (".", [(None, "d")], None),
    ],
)
def test_which_folder_names_an_images_class(project, folders, sources, column):
    for folder in folders.split():
        project.write(f"d/{folder}/test.png", image_file(noise(2, 2)))
    found, features, _ = propose(project, "d")
    assert (found, features["label"].get("column", "label") if "label" in features else None) == (sources, column)


def test_classes_above_an_images_folder_build(project):
    for name in ("owl", "hen"):
        project.write(f"d/{name}/images/1.png", image_file(noise(2, 2)))
    assert init_and_build(project, "d")[0].manifest["features"]["label"]["classes"] == ["hen", "owl"]


def test_a_column_that_some_files_lack_is_optional(project):
    project.write("d/train/1.csv", "n,old,answer\n1,5,0\n")
    project.write("d/train/2.csv", "n,new,answer\n2,x,1\n")
    project.write("d/test/3.csv", "n,old,new\n3,6,y\n")
    built, _ = init_and_build(project, "d")
    assert built.examples() == [{"n": [1], "old": [5], "answer": [0]}, {"n": [2], "new": [b"x"], "answer": [1]}]
    assert built.examples("test") == [{"n": [3], "old": [6], "new": [b"y"]}]


def test_lists_that_are_no_array_are_left_out_by_name(project):
    rows = [{"even": [[1] * n] * 2, "uneven": [[1, 2], [3] * n], "deep": [[[1]], [[2] * n]]} for n in (2, 1, 2)]
    project.write("d.jsonl", "\n".join(map(json.dumps, rows)))
    built, config = init_and_build(project, "d.jsonl")
    assert (list(built.manifest["features"]), config.count("differ in length within one row")) == (["even"], 2)


def write_sqlite(table, path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("create table t (n)")


@pytest.mark.parametrize(
    ("write", "kind"),
    [
        (write_sqlite, "an SQLite database"),
        (lambda table, path: path.write_bytes(pickle.dumps(table.to_pylist())), "a Python pickle"),
    ],
)
def test_a_binary_format_is_named_and_not_taken_for_text(project, write, kind):
    write(pa.table({"word": ["one", "two"]}), project.write("d/rows", ""))
    for name in ("dataset_info.json", "state.json"):
        project.write(f"d/{name}", '{"about": "rows"}')
    with pytest.raises(DataError, match=f"d/rows is {kind}"):
        propose(project, "d")


def test_text_may_start_as_a_binary_format_does(project):
    project.write("d.csv", "ORCID,n\nx,1\n")
    assert list(propose(project, "d.csv")[1]) == ["ORCID", "n"]
