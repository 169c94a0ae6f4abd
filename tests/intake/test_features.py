"""The features that `write` infers, and the data that it refuses."""

import datetime
import decimal
import math
import uuid
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from PIL import Image

from shardmill import ConfigError, DataError
from shardmill.intake.features import infer_features
from shardmill.intake.spooling import spooled
from shardmill.sources.base import ChunkSize
from shardmill.sources.python.containers import open_container
from shardmill.spec.loading import load_config
from shardmill.versions.manifest import describe_features
from shardmill.versions.output import Output

SIZE = ChunkSize(1 << 20, 2)
NOON = datetime.datetime(2026, 1, 1, 12)
OPTIONAL = {"optional": True}


def spool_of(data):
    with spooled(open_container(data, SIZE), Output("unused"), dry_run=True) as (spool, census):
        return spool, census


def infer(data):
    """The features as a manifest has them, and the warnings."""
    features, warnings = infer_features(spool_of(data)[1])
    return describe_features(load_config({"features": features}, needs=()).features), warnings


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "2", "2026-01-01"], {"type": "string"}),
        (["a", ""], {"type": "string", "default": ""}),
        ([uuid.UUID(int=1)], {"type": "string"}),
        ([1, 2, None], {"type": "int64"} | OPTIONAL),
        ([1, 2, 2.5], {"type": "float32"}),
        ([1, np.int8(2), np.nan, pd.NA, pd.NaT], {"type": "int64"} | OPTIONAL),
        (["x", 1, 2], {"type": "int64"}),
        ([np.True_, False], {"type": "bool"}),
        ([1, 2**63], {"type": "raw", "dtype": "uint64"}),
        ([1.0, 1e300], {"type": "raw", "dtype": "float64"}),
        ([decimal.Decimal("1.50")], {"type": "float32"}),
        ([None, None, None], {"type": "string"} | OPTIONAL),
        ([NOON.date()], {"type": "timestamp"}),
        ([NOON.date(), NOON], {"type": "timestamp", "unit": "us"}),
        ([NOON, NOON, pd.Timestamp(1)], {"type": "timestamp", "unit": "ns"}),
        ([np.datetime64("2026-01-01T12:00")], {"type": "timestamp", "unit": "us"}),
        (
            [NOON.replace(tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo"))],
            {"type": "timestamp", "unit": "us", "display_zone": "Asia/Tokyo"},
        ),
        ([[1, 2], (3, 4), np.array([5, 6])], {"type": "int64", "shape": [2]}),
        ([[], [], ["a"]], {"type": "string", "shape": [None]}),
        ([[1, 2.5], None], {"type": "float32", "shape": [2]} | OPTIONAL),
        ([[1.0, math.nan]], {"type": "float32", "shape": [2], "default": "NaN"}),
        ([np.ones((1, 3)), [np.ones(3)] * 2], {"type": "float32", "shape": [None, 3]}),
        ([np.ones((2, 2), np.uint8)], {"type": "raw", "dtype": "uint8", "shape": [2, 2]}),
        ([Image.new("L", (2, 2))], {"type": "image", "channels": 1}),
        ([Image.new("L", (2, 2)), Image.new("RGBA", (2, 2))], {"type": "image", "channels": 4}),
    ],
)
def test_values(values, expected):
    assert infer({"x": value} for value in values)[0] == infer({"x": values})[0] == {"x": expected}


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.Categorical(["a"], ["b", "a"]), {"type": "label", "classes": ["b", "a"]}),
        (pd.cut([1], [0, 5, 9]), {"type": "label", "classes": ["(0, 5]", "(5, 9]"], "ordered": True}),
        (pl.Series(["a"], dtype=pl.Enum(["b", "a"])), {"type": "label", "classes": ["b", "a"], "ordered": True}),
        (pl.Series(["b", "a"], dtype=pl.Categorical), {"type": "label"}),
        (pd.Series([0, 1], dtype="Sparse[int64]"), {"type": "int64"}),
        (pa.array([None], pa.float32()), {"type": "float32"} | OPTIONAL),
        (np.array([1], np.uint64), {"type": "int64"}),
        (np.array([1], ">i4"), {"type": "int64"}),
        (np.array(["a"]), {"type": "string"}),
        (np.ma.masked_equal([1, 2], 2), {"type": "int64"} | OPTIONAL),
        (np.ones((3, 4, 5), np.bool_), {"type": "bool", "shape": [4, 5]}),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2, 3))), {"type": "float32", "shape": [2, 3]}),
    ],
)
def test_typed_columns(column, expected):
    assert infer({"x": column}) == ({"x": expected}, [])


@pytest.mark.parametrize(
    ("column", "warning"),
    [
        ([0.1], "Floats in 'x' were rounded to float32."),
        (["", None], "Empty strings in 'x' were stored as missing"),
        (pd.Categorical(["a", " a"]), "Categories in 'x' were stored as strings"),
    ],
)
def test_what_is_not_kept_is_said(column, warning):
    [said] = infer({"x": column})[1]
    assert said.startswith(warning)


def test_names():
    assert list(infer([{"a": None, 7: 1}, {"a": {"b": {"c": 1}}, "items": [{"id": 1}]}])[0]) == [
        "7",
        "a.b.c",
        "items.id",
    ]
    assert list(infer(pd.DataFrame([[1, 2]], columns=pd.MultiIndex.from_tuples([("a", 1), ("b", "")])))[0]) == [
        "a.1",
        "b",
    ]


def test_an_index_is_stored_unless_it_only_numbers_the_rows():
    frame = pd.DataFrame({"id": [5, 6], "n": [1, 2]})
    assert list(infer(frame.set_index("id"))[0]) == list(infer(frame.set_index("id", drop=False))[0]) == ["id", "n"]
    assert list(infer(frame.set_axis(["a", "b"]))[0]) == ["index", "id", "n"]
    assert list(infer(frame[1:])[0]) == ["id", "n"]
    assert [len(open_container(data, SIZE).notes) for data in (frame, frame[1:])] == [0, 1]


def test_a_generator_may_reuse_its_buffers():
    def refilled():
        row = {"array": np.zeros(1), "list": [0]}
        for n in range(2):
            row["array"][0] = row["list"][0] = n
            yield row

    copies = [{"array": np.array([n], float), "list": [n]} for n in range(2)]
    assert spool_of(refilled())[0].checksum == spool_of(copies)[0].checksum


def test_other_data_has_another_checksum():
    columns = [[1, None], [None, 1], [1, "a"], ["a", 1], ["ab", "c"], ["a", "bc"], [[1], []], [[], [1]], [[1], None]]
    columns += [[[1, None], []], [[None, 1], []], [True, False], [False, True]]
    assert len({spool_of({"x": column})[0].checksum for column in columns}) == len(columns)


def test_large_rows_make_short_parts():
    rows = ({"x": bytes(1 << 20)} for _ in range(12))
    assert max(part.rows for part in open_container(rows, ChunkSize(1 << 20, 1000)).parts) == 4


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ("rows.csv", ConfigError, "To read files, use shardmill.build"),
        (7, ConfigError, "and not a value of type int"),
        ([(1, 2)], ConfigError, "the first item is a value of type tuple"),
        ({"x": 1}, ConfigError, "'x' is a value of type int, and not an array"),
        (pl.Series([1]), DataError, "Pass a table with named columns"),
        ([], DataError, "has no rows"),
        ([{}], DataError, "has no columns"),
        ({"a": [1], "b": [1, 2]}, DataError, "'a' has 1, and 'b' has 2"),
        ({1: [1], "1": [1]}, DataError, "2 columns named '1'"),
        ([{"a.b": 1, "a": {"b": 2}}], DataError, "'a.b' has two values"),
        ({"": [1]}, DataError, "empty name"),
        ({"x": [{1}, None]}, DataError, "'x' has a value of type set, which no feature can hold"),
        (pd.DataFrame({"x": [1j]}), DataError, "'x' has a value of type complex128"),
        (pd.DataFrame({"x": pd.to_timedelta([1], "s")}), DataError, "'x' has a value of type duration"),
        (pd.DataFrame({"x": pd.period_range("2026", periods=1, freq="Y")}), DataError, "'x' has .*period"),
        ({"x": [np.ones((1, 1)), np.ones((2, 2))]}, DataError, "'x' varies in 2 dimensions"),
    ],
)
def test_what_cannot_be_stored(data, error, message):
    with pytest.raises(error, match=message):
        infer(data)
