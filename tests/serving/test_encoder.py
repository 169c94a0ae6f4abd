"""What the encoder takes, what it refuses, and how long it lasts."""

import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pyarrow as pa
import pytest

import shardmill
from shardmill import ConfigError, DataError, DataLossError
from tests.support import ROOT, Built, invoke_json, plain

FEATURES = {
    "id": {"type": "int64", "store": False},
    "bot": {"type": "bool", "store": False},
    "user": {"type": "string", "column": "User ID", "vocabulary": True},
    "a": {"type": "int64", "default": 0},
    "b": {"type": "int64", "default": 0},
    "price": {"type": "float32", "column": "items.price", "store": False},
    "double": {"type": "float32", "sql": "2 * price"},
    "clicked": "label",
}
ROW = {"User ID": "ann", "a": 1, "b": 2, "item": 7, "clicked": "yes"}
ENCODED = {"user": 1, "a": 1, "b": 2, "double": 3.0, "clicked": 1}


def build_shop(project, **keys):
    project.write("data.csv", "id,bot,User ID,a,b,item,clicked\n1,no,ann,1,2,7,yes\n2,no,bo,,4,8,no\n")
    project.write("items.csv", "item,price,secret\n7,1.5,hush\n8,2,hush\n")
    lookups = {"items": {"format": "csv", "paths": "items.csv", "key": "item"}}
    return project.build(FEATURES, lookups=lookups, key="id", where="not bot", **keys)


@pytest.fixture(scope="module")
def shop(shared_project):
    return build_shop(shared_project).folder


@pytest.fixture(scope="module")
def encode(shop):
    return shardmill.encoder(shop)


def test_only_the_columns_of_the_chosen_features_are_read(shop, encode):
    assert encode(ROW | {"bot": "yes", "id": "none", "other": {1, 2}}) == ENCODED
    assert shardmill.encoder(shop, features=["double", "user"])({"item": 8, "User ID": "new"}) == {
        "double": 4,
        "user": 0,
    }


def test_each_row_of_a_batch_may_have_its_own_types_and_spellings(encode):
    rows = [ROW, {" user  id": "ann", "A": "1", "b": 2.0, "ITEM": "7.0", "clicked": b"yes"}, ROW | {"A": 5}]
    assert plain(encode.batch(rows)) == {name: [value] * 3 for name, value in ENCODED.items()}


@pytest.mark.parametrize("container", [list, pd.DataFrame, pa.Table.from_pylist])
def test_an_absent_column_is_a_missing_value(encode, container):
    assert encode.batch(container([{"user id": "bo", "item": 8, "clicked": "no"}]))["a"].tolist() == [0]
    with pytest.raises(DataError, match=r"Row 0: feature 'user' is missing \(from 'User ID'\)"):
        encode.batch(container([{"item": 8, "clicked": "no"}]))
    assert plain(encode.batch(container([]))) == {name: [] for name in ENCODED}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"b": "two"}, "feature 'b' is not a number: 'two'"),
        ({"b": 2.5}, r"feature 'b' is not a whole number: '2\.5'"),
        ({"b": 2**70}, "feature 'b' does not fit int64"),
        ({"b": [1, 2]}, "feature 'b' is a list"),
        ({"b": {"c": 1}}, "the column 'b' has a dict"),
        ({"b": {1}}, "the column 'b' has a value of type set"),
        ({"User ID": "\ud800"}, "the column 'User ID' has a string with a lone surrogate"),
        ({"clicked": "maybe"}, "feature 'clicked' is not one of the classes: 'maybe'"),
        ({"item": 9}, r"feature 'price' is missing \(from 'items\.price'\)"),
    ],
)
def test_a_reject_names_the_row_the_feature_and_the_value(encode, change, message):
    with pytest.raises(DataError, match=f"^Row 2: {message}"):
        encode.batch([ROW, ROW, ROW | change])


def test_rows_of_the_wrong_kind(encode):
    with pytest.raises(DataError, match="Row 0: it is a value of type list, and not a dict"):
        encode([ROW])
    with pytest.raises(ConfigError, match="To encode one row, call the encoder itself"):
        encode.batch(ROW)
    with pytest.raises(DataError, match="Row 1: it has 'USER ID', 'user id', and any of them could be 'User ID'"):
        encode.batch([ROW, {"user id": "a", "USER ID": "b"}])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["usr"]}, "Did you mean 'user'"),
        ({"features": ["price"]}, "has no feature 'price'"),
        ({"transform": print}, "built without a `transform`"),
        ({"date": "soon"}, "is not a date"),
        ({"files_under": "/no/such/folder"}, "is not a folder"),
        ({"files_under": [""]}, "is not a folder"),
    ],
)
def test_wrong_arguments(shop, options, message):
    with pytest.raises(ConfigError, match=message):
        shardmill.encoder(shop, **options)


def test_threads_share_one(encode):
    rows = [ROW | {"a": n} for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(encode, rows)) == [ENCODED | {"a": n} for n in range(60)]


def test_it_outlives_its_version_and_imports_no_beam(project):
    first = build_shop(project, keep=1).folder
    encode = shardmill.encoder(project.output, version=first.name)
    project.write("items.csv", "item,price\n7,10\n8,20\n")
    assert project.night()["status"] == "built"
    assert not first.exists()
    assert (encode(ROW), shardmill.encoder(project.output)(ROW)["double"]) == (ENCODED, 20)

    program = f"import pickle, sys; print(pickle.load(sys.stdin.buffer)({ROW})['double'], 'apache_beam' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], input=pickle.dumps(encode), capture_output=True, check=True)
    assert done.stdout == b"3.0 False\n"


def test_a_version_keeps_only_the_columns_of_a_look_up_that_are_used(shop):
    assert pa.ipc.open_file(shop / "lookup-0.arrow").schema.names == ["item", "price"]


def test_the_stored_config_makes_the_same_version(shop, shared_project, tmp_path, monkeypatch):
    monkeypatch.chdir(shared_project.folder)
    keys = json.loads((shop / "config.json").read_text())["config"]
    assert Built(shardmill.build(keys, output=tmp_path, workers=1)["path"]).files() == Built(shop).files()


@pytest.mark.parametrize("name", ["config.json", "lookup-0.arrow"])
def test_a_damaged_file_is_noticed(shop, tmp_path, name):
    copy = shutil.copytree(shop, tmp_path / "copy")
    (copy / name).write_bytes((copy / name).read_bytes().replace(b"price", b"prize"))
    for use in (shardmill.encoder, lambda path: invoke_json("verify", path)):
        with pytest.raises(DataLossError, match=f"{name} is missing or damaged"):
            use(copy)


def test_a_released_version_is_served_from_its_recipe(tmp_path):
    nightly = ROOT / "tests/releases/91773c5/nightly"
    version = shutil.copytree(nightly / "out/latest", tmp_path / "copy")
    record = json.loads((version / "run.json").read_text()) | {"detected": []}
    record["recipe"]["config"]["features"]["when"]["format"] = "day-first"  # As if the build had inferred nothing.
    (version / "run.json").write_text(json.dumps(record))
    built, encode = Built(version), shardmill.encoder(version)
    days = pd.concat(pd.read_csv(nightly / f"days/{n}.csv", dtype=str) for n in range(2))
    rows = days[days["id"].str.isdigit()].to_dict("records")
    assert sorted(map(encode.example, rows)) == sorted(built.records("train") + built.records("test"))


@pytest.mark.parametrize(
    "change",
    [
        lambda record: record["recipe"].clear(),
        lambda record: record["recipe"]["config"].update(transform="a:b"),
        lambda record: record["recipe"]["config"]["features"]["tokens"].update(column="a..z"),
        lambda record: record.update(detected=["days/0.csv: decimal commas."]),
    ],
)
def test_a_released_version_whose_recipe_is_not_enough(tmp_path, change):
    copy = shutil.copytree(ROOT / "tests/releases/91773c5/nightly/out/latest", tmp_path / "copy")
    record = json.loads((copy / "run.json").read_text()) | {"detected": []}
    change(record)
    (copy / "run.json").write_text(json.dumps(record))
    with pytest.raises(ConfigError, match=r"(?s)does not record how.*Build it again"):
        shardmill.encoder(copy)
