"""Small tables that are joined to each row."""

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from shardmill import ConfigError, DataError
from shardmill.transforms import WriteDataset
from tests.support import image_file, noise

ITEMS = {"format": "csv", "paths": "items.csv", "key": "id", "column": "item"}
FEATURES = {"n": "int64", "kind": {"type": "label", "column": "items.kind", "default": "none"}}


@pytest.fixture
def shop(project):
    project.write("items.csv", "id,kind,w,h\n7,hat,1,2\n007,gun,3,4\n,lost,0,0\n,lost,0,0\n9,unsold,5,6\n")
    project.write("data.csv", "n,item\n1,7\n2,007\n3, 7.0 \n4,8\n5,\n")
    return project


def kinds(built):
    return [built.manifest["features"]["kind"]["classes"][index] for index in built.column("kind")]


def test_keys_are_compared_as_text_and_no_match_is_a_missing_value(shop):
    size = {"type": "int64", "column": "items.w..items.h", "shape": [2], "default": 0}
    built = shop.build(FEATURES | {"size": size, "item": {"type": "int64", "default": 0}}, lookups={"items": ITEMS})
    assert kinds(built) == ["hat", "gun", "hat", "none", "none"]
    assert built.manifest["features"]["kind"]["classes"] == ["gun", "hat", "none"]
    assert [example["size"] for example in built.examples()] == [[1, 2], [3, 4], [1, 2], [0, 0], [0, 0]]
    with pytest.raises(DataError, match=r"data\.csv:5: kind is missing"):
        shop.build({"kind": {"type": "string", "column": "items.kind"}}, lookups={"items": ITEMS})


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_a_typed_table_in_several_files(shop, format):
    for name, row in {"a": {"id": 7, "kind": "hat"}, "b": {"id": 8, "kind": "cap"}}.items():
        path = shop.write(f"items/{name}.{format}", str(row).replace("'", '"'))
        if format == "parquet":
            pq.write_table(pa.Table.from_pylist([row]), path)
    built = shop.build(FEATURES, lookups={"items": ITEMS | {"format": format, "paths": "items"}})
    assert kinds(built) == ["hat", "none", "hat", "cap", "none"]


def test_a_key_of_two_columns_and_a_template(project):
    project.write("files.csv", "a,b,name\n1,11,x\n11,1,y\n")
    project.write("data.csv", "a,b\n11,1\n1,11\n")
    photos = {name: image_file(noise(2, 2, 3, seed=seed)) for seed, name in enumerate("xy")}
    for name, content in photos.items():
        project.write(f"photos/{name}.png", content)
    lookups = {"files": {"format": "csv", "paths": "files.csv", "key": ["a", "b"]}}
    built = project.build({"photo": {"type": "image", "path": "photos/{files.name}.png"}}, lookups=lookups)
    assert built.column("photo") == [photos["y"], photos["x"]]


def test_a_transform_sees_the_joined_columns(shop):
    shop.write("prepare.py", "def apply(batch):\n    return batch.append_column('copy', batch['items.kind'])\n")
    features = FEATURES | {"copy": {"type": "string", "optional": True}}
    built = shop.build(features, lookups={"items": ITEMS}, transform="prepare:apply")
    assert (built.column("copy"), kinds(built)[:2]) == ([b"hat", b"gun", b"hat", None, None], ["hat", "gun"])


def test_dicts_are_joined_and_chosen_too(shop):
    config = shop.config(FEATURES, lookups={"items": ITEMS}, key="n", shuffle=True, where="kind <> 'none'")
    with beam.Pipeline(FnApiRunner()) as pipeline:
        pipeline | beam.Create([{"n": 1, "item": 7}, {"n": 2, "item": 1}, {"n": 3}]) | WriteDataset(config)
    assert (kinds(shop.latest), shop.latest.manifest["dropped"]) == (["hat"], {"where": 2})


def test_a_changed_table_is_a_change(shop):
    shop.config(FEATURES, lookups={"items": ITEMS})
    shop.night()
    assert shop.night()["status"] == "unchanged"
    shop.write("items.csv", "id,kind\n7,cap\n")
    assert shop.night()["reasons"] == ["a look-up or an excluded table has changed in 'items.csv'"]
    assert kinds(shop.latest)[0] == "cap"


@pytest.mark.parametrize(
    ("table", "keys", "error", "message"),
    [
        ("id,kind\n1,a\n2,b\n1.0,c\n", {}, DataError, r"both have '1':\n.*items\.csv:2\n.*items\.csv:4\n"),
        ("id,kind\n1,a\n2,b\n3,c\n4,d,e\n", {}, DataError, r"items\.csv:5: this row of the look-up 'items'"),
        ("id,kind\n", {}, DataError, "no rows in .*items.csv"),
        ("idd,kind\n1,a\n", {}, ConfigError, "has no column 'id'.*Did you mean 'idd'"),
        ("id,kinds\n1,a\n", {}, ConfigError, "items.csv has no column 'kind'.*Did you mean 'kinds'"),
        ("id,kind\n1,a\n", {"limits": {"lookup_bytes": 2}}, DataError, r"over `limits\.lookup_bytes`"),
    ],
)
def test_a_table_that_cannot_serve(shop, table, keys, error, message):
    shop.write("items.csv", table)
    with pytest.raises(error, match=message):
        shop.build(FEATURES, lookups={"items": ITEMS}, **keys)


@pytest.mark.parametrize("table", ["id;price\n7;1.500,5\n8;2,25\n", 'id,price\n7,"1,500.5"\n8,2.25\n'])
def test_a_tables_numbers_are_read_as_a_sources_are(shop, table):
    shop.write("items.csv", table)
    built = shop.build({"price": {"type": "float32", "column": "items.price", "default": 0}}, lookups={"items": ITEMS})
    assert built.column("price") == [1500.5, 0, 1500.5, 2.25, 0]


@pytest.mark.parametrize(
    ("typed", "written"),
    [
        (pa.array([12345678901.0, 0.5, np.nan]), ["12345678901", "0.5", "nan"]),
        (
            pa.array([3600, 0, None], pa.timestamp("s")).cast("timestamp[ns]"),
            ["1970-01-01T01:00:00Z", "1970-01-01", "x"],
        ),
        (pa.array([1500, 0, None], pa.timestamp("ms", "Asia/Tokyo")), ["1970-01-01 00:00:01.5", "1970-01-01", "x"]),
        (pa.array([True, False, None]), ["True", "FALSE", "x"]),
    ],
    ids=["floats", "times", "times with a zone", "booleans"],
)
def test_typed_keys_match_their_usual_spellings(project, typed, written):
    pq.write_table(pa.table({"item": typed}), project.folder / "data.parquet")
    project.write("items.csv", "id,n\n" + "".join(f"{key},{n}\n" for n, key in enumerate(written)))
    features = {"n": {"type": "int64", "column": "items.n", "optional": True}}
    built = project.build(features, {"format": "parquet", "paths": "data.parquet"}, lookups={"items": ITEMS})
    assert built.column("n") == [0, 1, None]


def test_lists_cannot_be_joined_on(shop):
    shop.write("data.jsonl", '{"n": 1, "item": [7, 9]}\n')
    with pytest.raises(DataError, match="joined on a column that holds lists"):
        shop.build(FEATURES, {"format": "jsonl", "paths": "data.jsonl"}, lookups={"items": ITEMS})


def test_each_file_of_a_table_needs_the_key_in_any_case_and_order(shop):
    shop.write("items/a.csv", "id,kind\n7,hat\n")
    shop.write("items/b.csv", "Kind,ID\ncap,8\n")
    assert kinds(shop.build(FEATURES, lookups={"items": ITEMS | {"paths": "items"}}))[2:4] == ["hat", "cap"]
    shop.write("items/b.csv", "kind,number\ncap,8\n")
    with pytest.raises(ConfigError, match=r"b\.csv has no column 'id', which `lookups\.items\.key"):
        shop.run()
