"""`shardmill.write` is a build: it has the same shards, rejects, checks and versions."""

import datetime
import json
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardmill
from shardmill import CheckError, ConfigError, DataError
from shardmill.pipelines import write as writing
from shardmill.sources.base import ChunkSize
from tests.support import Built, invoke, noise

ROWS = [
    {
        "id": n,
        "price": None if n == 45 else n / 4,
        "name": f"{n:03}",
        "at": datetime.datetime(2026, 1, 1, 0, n, 0, n),
        "ids": list(range(n % 3)),
        "user": {"is_new": n % 2 == 0},
    }
    for n in range(50)
]


@pytest.fixture(autouse=True)
def small_parts(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(writing, "_PART_SIZE", ChunkSize(1 << 20, 20))


def read(**options):
    return shardmill.load("out", **options).to_arrow().to_pydict()


def test_the_shards_are_those_of_the_same_table_in_a_file():
    table, keys = pa.Table.from_pylist(ROWS), {"splits": {"train": 0.7, "test": 0.3}, "seed": 3, "name": "out"}
    written = shardmill.write(iter(ROWS), "out", **keys)
    pq.write_table(table, "rows.parquet")
    features = Built(written["path"]).manifest["features"]
    source = {"format": "parquet", "paths": "rows.parquet"}
    built = shardmill.build({"sources": source, "features": features, **keys}, output="built")
    assert (written["status"], written["records"]) == ("built", 50)
    assert (written["fingerprint"], written.keys()) == (built["fingerprint"], built.keys())


def test_the_same_rows_are_unchanged_in_any_container():
    table = pa.Table.from_pylist(ROWS)
    assert shardmill.write(table, "out")["status"] == "built"
    containers = [
        ROWS,
        pd.DataFrame(ROWS),
        pl.from_arrow(table),
        pl.from_arrow(table).lazy(),
        table.to_reader(max_chunksize=7),
        table.to_pydict(),
        {name: table[name] for name in table.column_names},
        pl.from_arrow(table).to_dict(),
    ]
    assert [shardmill.write(data, "out")["status"] for data in containers] == ["unchanged"] * len(containers)
    plan = shardmill.write([*ROWS[:-1], ROWS[-1] | {"id": 0}], "out", dry_run=True)
    assert (plan["status"], plan["reasons"]) == ("planned", ["'<data>' has changed"])
    assert shardmill.write(ROWS, "out", dry_run=True, force=True)["status"] == "planned"


def test_a_frame_comes_back_as_it_was():
    frame = pd.DataFrame(
        {
            "text": ["007", "", "NA"],
            "gaps": ["é", None, " "],
            "count": pd.array([2**62 + 1, None, 3], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "price": np.array([0.1, np.nan, np.inf], np.float32),
            "hash": np.array([2**64 - 1, 0, 1], np.uint64),
            "naive": pd.to_datetime(["2026-01-01 00:00:00.000000001", None, "1969-01-01"], format="ISO8601"),
            "zoned": pd.date_range("2026-03-28 12:00", periods=3, tz="Europe/Paris", unit="us"),
            "size": pd.Categorical(["S", None, "L"], ["S", "M", "L"], ordered=True),
            "tags": [np.array(["a", "b"], object), np.array([], object), None],
            "matrix": [np.ones((2, 3), np.int64), np.zeros((1, 3), np.int64), None],
            "blob": [b"\0", b"\xff", b"a\0"],
        }
    )
    summary = shardmill.write(frame, "out", shuffle=False)
    back = shardmill.load("out").to_pandas()
    pd.testing.assert_frame_equal(back, frame, check_exact=True, check_freq=False)
    assert (back["matrix"][0].shape, summary["warnings"]) == ((2, 3), [])


def test_an_odd_value_rejects_its_row_and_no_other():
    rows = [{"n": n, "ids": [n, n]} for n in range(45)]
    rows[3]["n"], rows[21]["n"], rows[22]["n"], rows[30]["ids"], rows[44] = "3", {1}, [22], [1, "a"], "text"
    summary = shardmill.write(rows, "out", max_rejects=5, shuffle=False)
    built = Built(summary["path"])
    assert [(item["source"], item["line"], item["reason"]) for item in built.rejects] == [
        ("<data>", 4, "has a value of type string in 'n', which holds int64"),
        ("<data>", 22, "has a value of type set in 'n'"),
        ("<data>", 23, "has a value of type list<int64> in 'n', which holds int64"),
        ("<data>", 31, "has a list that mixes types or depths in 'ids'"),
        ("<data>", 45, "is a value of type str, and not a dict"),
    ]
    assert read()["n"] == [n for n in range(44) if n not in (3, 21, 22, 30)]
    assert built.manifest["features"] == {"n": {"type": "int64"}, "ids": {"type": "int64", "shape": [2]}}
    assert not any(b".drafts" in path.read_bytes() for path in built.folder.glob("*.json*"))


def test_features_read_only_their_own_columns():
    rows = [
        {"n": "1", "odd": object(), "items": [{"sku": "a"}, {"sku": "b"}]},
        {"n": 2, "odd": object(), "items": [{"sku": "c"}]},
    ]
    features = {
        "n": "int64",
        "first": {"type": "string", "column": "items[0].sku"},
    }
    shardmill.write(rows, "out", features=features, shuffle=False)
    assert read() == {"n": [1, 2], "first": ["a", "c"]}
    with pytest.raises(ConfigError, match="<data> has no column 'item', which feature"):
        shardmill.write(rows, "out", features={"item": "string"})


def test_late_keys_gaps_and_fields_across_parts():
    rows = [{"n": n, "boxes": []} for n in range(40)] + [{"n": 0.5, "late": "x", "boxes": [{"at": [1, 2]}]}]
    shardmill.write(iter(rows), "out", shuffle=False)
    assert read() == {"n": [*range(40), 0.5], "boxes.at": [[]] * 40 + [[[1, 2]]], "late": [None] * 40 + ["x"]}


def test_images_and_arrays():
    pixels = [noise(4, 5, 3), noise(6, 2, 3)]
    shardmill.write({"photo": list(map(Image.fromarray, pixels)), "digit": noise(2, 3, 3)}, "out", shuffle=False)
    back = shardmill.load("out").to_pandas()
    np.testing.assert_equal([*back["photo"], *back["digit"]], [*pixels, *noise(2, 3, 3)])
    assert back["digit"][0].dtype == np.uint8


def test_rows_are_chosen_as_in_a_build(project):
    project.write("items.csv", "item,kind\n0,even\n1,odd\n")
    frame = pd.DataFrame({"id": [1, 2, 2, 3, 4], "item": [1, 0, 1, 1, 0]})
    lookups = {"items": {"format": "csv", "paths": "items.csv", "key": "item"}}
    rules = {"where": "id < 4", "dedupe": {"by": "id", "keep": "last"}, "key": "id", "shuffle": False}
    summary = shardmill.write(frame, "out", lookups=lookups, **rules)
    assert summary["dropped"] == {"where": 1, "duplicate": 1}
    assert read() == {"id": [1, 2, 3], "item": [1, 1, 1], "items.kind": ["odd"] * 3}


def test_a_transform_gets_one_type_and_its_columns_are_features(project):
    project.write(
        "doubling.py",
        "import pyarrow.compute as pc\n"
        "def double(batch):\n"
        "    assert batch['n'].type == 'double'\n"
        "    return batch.append_column('twice', pc.multiply(batch['n'], 2))\n",
    )
    rows = [{"n": n} for n in [*range(30), "oops", 0.5]]
    summary = shardmill.write(rows, "out", transform="doubling:double", max_rejects=1, shuffle=False)
    assert read()["twice"] == [*range(0, 60, 2), 1]
    assert [item["line"] for item in Built(summary["path"]).rejects] == [31]


def test_checks_and_rollbacks_hold():
    good = shardmill.write({"n": [1, 2, 3]}, "out")
    with pytest.raises(CheckError, match="min_records"):
        shardmill.write({"n": [1]}, "out", checks={"min_records": 2})
    shardmill.write({"n": [4, 5, 6]}, "out")
    invoke("rollback", "out")
    held = shardmill.write({"n": [4, 5, 6]}, "out")
    assert (held["status"], held["version"]) == ("held", good["version"])


def test_a_failure_names_the_row_and_leaves_no_scratch_file(project, monkeypatch):
    def interrupted():
        yield from ROWS
        assert [path.name for path in project.folder.glob("out/.drafts/*/spool")] == ["spool"]
        raise FileNotFoundError("the generator's own")

    with pytest.raises(FileNotFoundError, match="the generator's own"):
        shardmill.write(interrupted(), "out")
    with pytest.raises(DataError, match="\n  <data>:46: price is missing"):
        shardmill.write(ROWS, "out", features={"price": "float32"})
    assert [path.name for path in project.folder.glob("out/**/*")] == ["failed-rejects.jsonl"]
    assert json.loads((project.folder / "out/failed-rejects.jsonl").read_text())["line"] == 46

    monkeypatch.setattr(tempfile, "tempdir", str(project.folder / "absent"))
    with pytest.raises(shardmill.ShardmillError, match="Cannot keep a copy of the data in absent"):
        shardmill.write(ROWS, "out", dry_run=True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sources": []}, "takes no `sources`"),
        ({"split": {}}, "unknown key 'split'. Did you mean 'splits'"),
        ({"features": {"id": "int"}}, "Did you mean 'int64'"),
        ({"transform": "absent:function"}, "there is no absent.py"),
        ({"workers": 0}, "at least 1"),
    ],
)
def test_a_mistake_in_the_config_does_not_use_up_an_iterator(keys, message):
    rows = iter(ROWS)
    with pytest.raises(ConfigError, match=message):
        shardmill.write(rows, "out", **keys)
    assert next(rows) is ROWS[0]
