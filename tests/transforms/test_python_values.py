"""The same Python values give the same records through `build`, `write`, `WriteDataset` and the encoder."""

import datetime
import json
import zoneinfo

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from tests.support import Project, example_values, examples
from tests.transforms.test_transforms import write

ZONES = st.sampled_from([None, datetime.UTC, zoneinfo.ZoneInfo("Asia/Kolkata")])
TIMES = st.datetimes(datetime.datetime(1980, 1, 1), datetime.datetime(2100, 1, 1), timezones=ZONES)
INTEGERS = st.integers(-(2**63), 2**63 - 1)
FLOATS = st.floats(-1e6, 1e6)
TEXTS = st.text(st.characters(codec="utf-8"), max_size=4)
COLUMNS = {
    "n": ({"type": "int64"}, INTEGERS | INTEGERS.map(str) | st.integers(0, 255).map(np.uint8) | st.just(7.0)),
    "x": ({"type": "float32"}, FLOATS | st.integers(-99, 99) | st.just("1e3")),
    "flag": ({"type": "bool"}, st.sampled_from([True, False, np.True_, 0, "yes"])),
    "text": ({"type": "string"}, TEXTS | st.integers(0, 99)),
    "kind": ({"type": "label", "classes": ["1", "a"]}, st.sampled_from([1, 1.0, "1", "a"])),
    "when": ({"type": "timestamp", "unit": "us"}, TIMES | TIMES.map(datetime.datetime.date) | TIMES.map(str)),
    "list": (
        {"type": "float32", "shape": [None]},
        st.lists(FLOATS | st.integers(0, 9), max_size=3) | st.just(np.ones(2)),
    ),
    "words": ({"type": "string", "shape": [None]}, st.lists(TEXTS.filter(len), max_size=2).map(tuple)),
    "nested": (
        {"type": "int64", "column": "nested.a[1]"},
        st.fixed_dictionaries({"a": st.lists(INTEGERS, max_size=3)}),
    ),
}
FEATURES = {"id": "int64"} | {name: feature | {"optional": True} for name, (feature, _) in COLUMNS.items()}
ROW = st.fixed_dictionaries({}, optional={name: values | st.none() for name, (_, values) in COLUMNS.items()})
FULL_ROW = {"n": 1, "x": 1, "flag": True, "text": "a", "kind": "a", "when": "2020-01-01", "list": [1], "words": ["a"]}


def as_json(value):
    return value.isoformat() if isinstance(value, datetime.date) else value.tolist()


def by_id(records):
    return sorted(records, key=lambda record: record["id"])


@examples(8)
@given(rows=st.lists(ROW, min_size=25, max_size=40))
def test_every_way_in_gives_the_same_records(tmp_path_factory, rows):
    rows = [row | {"id": n} for n, row in enumerate([FULL_ROW | {"nested": {"a": [1, 2]}}, *rows])]
    built, written, piped = (Project(tmp_path_factory.mktemp(name)) for name in ("built", "written", "piped"))
    built.write("data.jsonl", "\n".join(json.dumps(row, default=as_json) for row in rows))
    expected = built.build(FEATURES, {"format": "jsonl", "paths": "data.jsonl"}).examples()

    shardmill.write(rows, written.output, features=FEATURES, workers=1)
    assert by_id(written.latest.examples()) == expected
    assert by_id(write(piped, rows, FEATURES).examples()) == expected
    encode = shardmill.encoder(built.output)
    assert [example_values(encode.example(row)) for row in rows] == expected


def test_a_typed_time_needs_no_format_even_beside_text(project):
    rows = [{"id": 0, "t": "02|01|1970"}, {"id": 1, "t": datetime.datetime(1970, 1, 3)}]
    features = {"id": "int64", "t": {"type": "timestamp", "format": "%d|%m|%Y"}}
    shardmill.write(rows, project.output, features=features)
    for version in (project.latest, write(project, rows, features)):
        assert sorted(version.column("t")) == [86400, 2 * 86400]
