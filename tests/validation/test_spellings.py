"""One value means one thing, however it is spelt, and none is destroyed on its way to a record."""

import datetime

import pandas as pd
import pyarrow as pa
import pytest

import shardmill
from shardmill.errors import ConfigError, DataError
from shardmill.sql.evaluation import Input, evaluate
from shardmill.sql.expression import parse_expression
from tests.support import init_and_build, listed

NOON = datetime.datetime(2026, 3, 1, 12)
INPUTS = {
    "ts": Input(pa.array([NOON]), "TIMESTAMP"),
    "fine": Input(pa.array([NOON], pa.timestamp("ns")), "TIMESTAMP_NS"),
    "text": Input(pa.array(["2026-03-01T04:00:00-08:00"]), "VARCHAR"),
    "p": Input(pa.array([0.001], pa.float32()), "FLOAT"),
    "code": Input(pa.array(["x"]), "VARCHAR"),
}


@pytest.mark.parametrize(
    "condition",
    [
        "ts = '2026-03-01T04:00:00-08:00'",
        "'2026-03-01 21:00+0900' = fine",
        "fine < '2026-03-01T13:00:00.000000001+01'",
        "ts between '2026-03-01T04:00:00-08:00' and '2026-03-01T04:00:01-08:00'",
        "ts + INTERVAL 1 HOUR in ('2026-03-01T05:00:00-08:00')",
        "date_diff('hour', '2026-03-01T03:00:00-08:00', ts) = 1",
        "ts = TIMESTAMP '2026-03-01 04:00:00-08'",
        "ts = text::timestamp and ts = try_cast(text AS datetime) and fine = text::timestamp_ns",
        "[text]::timestamp[] = [ts] and list_transform([text], lambda item: item::timestamp) = [ts]",
        "text = '2026-03-01T04:00:00-08:00' and code || '2026-03-01T04:00:00-08:00' like '%-08:00'",
        "try_cast(code AS timestamp) is null",
        "hour(ts AT TIME ZONE 'Asia/Tokyo') = 21 and hour(timezone('America/New_York', fine)) = 7",
        "hour(ts AT TIME ZONE 'UTC' AT TIME ZONE 'Asia/Tokyo') = 21",
        "hour(ts::timestamp AT TIME ZONE 'Asia/Tokyo') = 3",
        "p <= 1e-3 and p in (1E-3) and p between -1e-3 and 1e-3 and p < 1e300",
        "code = 'x' or code::int > 5",
        "not (code <> 'x' and code::int > 5)",
        "not ((code = '3' and code::int > 1) or (code = '9' and code::int > 1))",
    ],
)
def test_a_condition_means_what_it_seems_to(condition):
    result = evaluate(parse_expression(condition).as_filter(), INPUTS, 1)
    assert (result.error, result.values.to_pylist()) == ("", [True])


@pytest.mark.parametrize("first", ["true", "false", "null"])
@pytest.mark.parametrize("second", ["true", "false", "null"])
@pytest.mark.parametrize("form", ["{} and {}", "{} or {}", "not ({} and {})", "not ({} or not {})"])
def test_a_condition_keeps_sqls_three_values(form, first, second):
    condition = parse_expression(form.format(first, second))
    [expected] = evaluate(condition, {}, 1, as_written=True).values.to_pylist()
    found = [evaluate(condition.as_filter(negated), {}, 1).values.to_pylist() for negated in (False, True)]
    assert found == [[expected is True], [expected is False]]


@pytest.mark.parametrize(
    ("where", "advice"), [("current_date.year() > id", "_date"), ("id = any([1, 2])", "list_contains")]
)
def test_a_refused_expression_names_the_way_that_works(project, where, advice):
    with pytest.raises(ConfigError, match=advice):
        project.build({"id": "int64"}, where=where)


def build_column(project, feature, cells, **keys):
    project.write("data.csv", "id,x\n" + "".join(f'{n},"{cell}"\n' for n, cell in enumerate(cells)))
    return project.build({"id": "int64", "x": feature}, **keys)


@pytest.mark.parametrize("kind", ["int64", "float32", "string", "label"])
def test_a_missing_number_is_missing_in_any_spelling(project, kind):
    feature = {"type": kind, "missing": [-200], "optional": True}
    column = build_column(project, feature, ["-200", "-200.0", "-2e+02", "-2000"]).column("x")
    assert [value is None for value in column] == [True, True, True, False]


def test_a_missing_number_is_compared_in_the_sources_precision(tmp_path):
    features = {"x": {"type": "float32", "missing": [-999.9], "default": 0}}
    shardmill.write({"x": pa.array([-999.9, 1], pa.float32())}, tmp_path, features=features, shuffle=False)
    assert listed(shardmill.load(tmp_path)) == [{"x": 0}, {"x": 1}]


def test_a_key_is_joined_in_any_spelling_and_a_code_only_as_it_is(project):
    project.write("t.csv", "x,v\n100000,1\n0.00015,2\n12000,3\n")
    project.write("data.csv", "x\n1e+05\n1.0E5\n1.5e-04\n12e3\n012000\n")
    lookups = {"t": {"format": "csv", "paths": "t.csv", "key": "x"}}
    built = project.build({"v": {"type": "int64", "column": "t.v", "default": 0}}, lookups=lookups)
    assert built.column("v") == [1, 1, 2, 0, 0]


@pytest.mark.parametrize("keys", [{}, {"where": "id >= 0"}], ids=["streamed", "held"])
def test_two_spellings_are_one_class_on_one_night_or_two(project, keys):
    assert build_column(project, "label", ["1.0", "0", "1", "1.10", "1.1"], **keys).column("x") == [1, 0, 1, 3, 2]
    assert build_column(project, "label", ["0.0", "2.0"], **keys).column("x") == [0, 4]


@pytest.mark.parametrize(("cells", "keys"), [(["1", "1.0"], {"where": "x <> 'z'"}), (["250.0", "250.00"], {})])
def test_spellings_that_may_not_be_one_class_stop_the_build(project, cells, keys):
    with pytest.raises(DataError, match=r"may be one class\.\nList its `classes`"):
        build_column(project, "label", cells, **keys)
    assert build_column(project, {"type": "label", "classes": cells}, cells).column("x") == [0, 1]


def test_a_class_named_na_is_asked_about(project):
    with pytest.raises(DataError, match=r"missing: \['NA'\]"):
        build_column(project, {"type": "label", "optional": True}, ["EU", "NA"])
    assert build_column(project, {"type": "label", "optional": True, "missing": ["NA"]}, ["EU", "NA"]).column("x") == [
        0,
        None,
    ]
    assert build_column(project, {"type": "label", "missing": []}, ["EU", "NA"]).column("x") == [0, 1]


def test_a_list_of_numbers_is_read_as_strings_and_an_unquoted_list_is_rejected(project):
    cells = ["[7, 8]", "[7 8.5]", "[7]", "[UNK]", "[a, b]", "['a' 'b']"]
    built = build_column(project, {"type": "string", "shape": [None]}, cells, max_rejects=2)
    assert [row["x"] for row in built.examples()] == [[b"7", b"8"], [b"7", b"8.5"], [b"7"], [b"[UNK]"]]
    assert [reject["line"] for reject in built.rejects] == [6, 7]


def test_milliseconds_are_not_taken_for_seconds(project):
    with pytest.raises(DataError, match=r"(?s)after the year 9999.*set `unit`"):
        build_column(project, {"type": "timestamp", "format": "epoch"}, [1_260_000_000_000])


def test_an_infinite_result_is_a_missing_value(project):
    project.write("data.csv", "a,b\n1,2\n3,0\n-3,0\n")
    rate = {"type": "float32", "default": 9}
    features = {
        "a": "int64",
        "b": "int64",
        "one": rate | {"sql": "a / b"},
        "two": rate | {"sql": "[a / b, 1]", "shape": [2]},
    }
    assert [row["one"] + row["two"] for row in project.build(features).examples()] == [
        [0.5, 0.5, 1],
        [9, 9, 1],
        [9, 9, 1],
    ]


def test_a_scale_gives_no_infinity_in_a_build_or_a_server(project):
    feature = {"type": "float32", "scale": "standard"}
    build_column(project, feature, [0, 0.1])
    with pytest.raises(DataError, match="would make it infinite"):
        shardmill.encoder(project.output)({"id": 1, "x": -3.4e38})
    with pytest.raises(DataError, match=r"On line 3, feature 'x' .* infinite"):
        build_column(project, feature, [0, -3.4e38])


@pytest.mark.parametrize(
    ("values", "kind"),
    [([123456789, 123456790, None], "int64"), ([1767225600.25, 1767225610.5], "raw"), ([0.1, 2.0**30], "float32")],
)
def test_write_infers_no_type_that_merges_ids_or_times(tmp_path, values, kind):
    shardmill.write(pd.DataFrame({"x": values}), tmp_path, shuffle=False)
    data = shardmill.load(tmp_path)
    assert data.manifest["features"]["x"]["type"] == kind
    assert data[1]["x"].item() == values[1]


def test_init_proposes_no_type_that_merges_times(project):
    project.write("data.csv", 'time,pair,price\n1767225600.25,"1767225600.25 1",0.123456789\n1767225610.5,"2 3",2\n')
    built, _ = init_and_build(project, "data.csv")
    assert [feature.get("dtype") for feature in built.manifest["features"].values()] == ["float64", "float64", None]
    assert listed(shardmill.load(built.folder))[0]["pair"] == [1767225600.25, 1]
