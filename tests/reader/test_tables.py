"""`to_arrow` and `to_pandas`."""

import datetime
import sys

import numpy as np
import pyarrow as pa
import pytest

import shardmill
from shardmill import ConfigError, DataError, Dataset
from shardmill.reader.elements import collate

ROWS = [
    {
        "id": n,
        "name": None if n == 1 else f"é{n}",
        "kinds": ["b", "a"][: n % 3],
        "at": datetime.datetime(2026, 1, 1, 0, 0, n),
        "wide": [[n] * (n + 1)] * 2,
    }
    for n in range(7)
]
FEATURES = {
    "id": "int64",
    "name": {"type": "string", "optional": True},
    "kinds": {"type": "label", "shape": [None], "classes": ["a", "b"], "first_id": 5},
    "at": {"type": "timestamp", "format": "iso"},
    "wide": {"type": "int64", "shape": [2, None]},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    output = tmp_path_factory.mktemp("tables")
    shardmill.write(ROWS, output, features=FEATURES, shuffle=False)
    return shardmill.load(output)


@pytest.mark.parametrize(
    ("pipeline", "ids"),
    [
        (lambda data: data, range(7)),
        (lambda data: data.repeat().skip(5).take(3), [5, 6, 0]),
        (lambda data: data.batch(3), range(7)),
        (lambda data: data.batch(3).unbatch(), range(7)),
        (lambda data: data.batch(2).batch(2).take(1), range(4)),
        (lambda data: data.filter(lambda row: row["id"] % 2).repeat().take(4), [1, 3, 5, 1]),
        (lambda data: data.map(dict).batch(4).distribute(1, 2).prefetch(), [2, 3, 6]),
    ],
)
def test_a_row_for_each_record(data, pipeline, ids):
    assert pipeline(data).to_arrow().to_pylist() == [ROWS[n] for n in ids]


def test_a_shuffle_is_parsed_in_blocks(data, monkeypatch):
    order = [int(row["id"]) for row in data.shuffle(seed=1)]
    monkeypatch.delattr(collate, "unstack")
    assert data.shuffle(seed=1).to_arrow()["id"].to_pylist() == order != sorted(order)


def test_no_rows_have_the_same_columns(data):
    assert data.take(0).to_arrow().schema == data.to_arrow().schema
    assert data.filter(lambda row: False).to_pandas().shape == (0, 5)


def test_pandas_gets_an_array_for_each_list(data):
    frame = data.to_pandas()
    assert [cell.tolist() for cell in frame["wide"]] == [row["wide"] for row in ROWS]
    assert [cell.tolist() for cell in frame["kinds"]] == [row["kinds"] for row in ROWS]


def test_a_map_may_change_features(data):
    table = data.map(lambda row: {"at": row["at"] / 2, "more": {"ones": np.ones(row["id"])}}).take(2).to_arrow()
    assert (table["at"].type, table["more.ones"].to_pylist()) == (pa.float64(), [[], [1]])
    with pytest.raises(DataError, match="'kinds' no longer holds the values of a label"):
        data.map(lambda row: {"kinds": row["kinds"] * 9}).to_arrow()


def test_what_no_table_can_hold(data, tmp_path, monkeypatch):
    for endless in (data.repeat(), data.filter(bool).repeat().batch(2)):
        with pytest.raises(ConfigError, match="repeats for ever"):
            endless.to_arrow()
    with pytest.raises(ConfigError, match="an element is a single value"):
        Dataset.range(3).to_arrow()
    with pytest.raises(DataError, match="cannot hold feature 'x'"):
        Dataset.range(3).map(lambda n: {"x": object()}).to_arrow()
    shardmill.write({"kinds": ["z"]}, tmp_path, features={"kinds": "label"})
    with pytest.raises(ConfigError, match="'kinds' differs in its type, classes or unit"):
        data.concatenate(shardmill.load(tmp_path)).to_arrow()
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ConfigError, match="pip install pandas"):
        data.to_pandas()
