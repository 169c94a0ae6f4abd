"""What a notebook calls and shows."""

import html
import re

import numpy as np
import pandas as pd
import pytest

import shardmill
from shardmill import ConfigError, Dataset
from tests.support import Built, invoke, invoke_json

HOSTILE = "<script>alert(1)</script>"


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


@pytest.fixture
def sales(project):
    frame = pd.DataFrame(
        {
            "at": pd.date_range("2026-07-01", periods=400, freq="h", tz="Asia/Tokyo"),
            "price": 1000.0 + np.arange(400) % 200,
            "city": [HOSTILE, "Bern"] * 199 + ["Graz"] * 2,
            "tags": [["a"], ["b", "a"]] * 199 + [["c"], []],
            "size": pd.Categorical(["S", "L"] * 200),
        }
    )
    features = {
        "*": "infer",
        "price": {"type": "float32", "scale": "standard"},
        "city": {"type": "string", "vocabulary": True},
        "tags": {"type": "string", "shape": [None], "vocabulary": True},
    }
    keys = {"split_where": {"test": "\"at\" >= '2026-07-14'"}, "shuffle": False}
    shardmill.write(frame, project.output, features=features, **keys)
    return project.output


def test_init_gives_the_commands_config_as_a_dict(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("a.csv", "no,zip,null,when\n" + "".join(f"{n},0{n},{n or ''},2026-01-0{n + 1}\n" for n in range(5)))
    config = shardmill.init(project.folder / "a.csv")
    assert list(config["features"]) == ["no", "zip", "null", "when"] and config["features"]["null"]["optional"] is True
    project.write("a.yaml", invoke("init", "a.csv"))
    assert shardmill.build(config)["fingerprint"] == shardmill.build("a.yaml", output="other")["fingerprint"]


def test_the_pages_are_the_commands_and_show_inline(project, sales):
    for name, page, command in [
        ("a", shardmill.report(sales), ["report"]),
        ("b", shardmill.diff(sales, sales), ["diff", sales]),
    ]:
        invoke(*command, sales, "--output", project.folder / "command.html")
        page.save(project.folder / name)
        assert (project.folder / name).read_text() == (project.folder / "command.html").read_text()
        assert re.fullmatch(r'<iframe sandbox="allow-scripts" [^<>]*></iframe>', page._repr_html_())
    with pytest.raises(ConfigError, match="is no page"):
        page.save(project.write("data.csv", "a,b"))
    with pytest.raises(ConfigError, match="a version before its latest"):
        shardmill.diff(sales)


def test_the_report_has_the_sources_units_and_zone_and_no_remark_on_a_split_by_time(sales):
    text = text_of(shardmill.report(sales).html)
    assert "min 1000.0 " not in text and re.search(r"min 1000 \S+ max 1199 ", text)
    assert "2026-07-01 JST 1000.0" in text and "2026-07-01 01:00:00 JST 1001.0" in text
    assert "at differs" not in text and "price differs" in text


def test_times_that_differ_between_other_splits_are_remarked_on(project):
    frame = {"at": np.arange(600).astype("datetime64[D]"), "part": ["a"] * 400 + ["b"] * 200}
    shardmill.write(frame, project.output, split_where={"test": "part = 'b'"})
    differing = [
        remark.split()[0] for remark in invoke_json("inspect", project.output)["remarks"] if "differs" in remark
    ]
    assert differing == ["at"]


def test_a_dataset_shows_its_features_and_first_records_and_uses_no_epoch(sales):
    data = shardmill.load(sales)
    assert re.search(
        r"load: 321 elements at price city tags size timestamp.* JST .* 1 \(S\)", text_of(data._repr_html_())
    )
    shuffled = data.shuffle(seed=0).batch(4)
    assert "4 lists" in shuffled._repr_html_()
    assert iter(shuffled).state_dict()["epoch"] == 0
    stream = Dataset.from_generator(lambda: [{HOSTILE: HOSTILE.encode(), "x": np.ones((9, 3), np.uint8)}])._repr_html_()
    assert "<script" not in stream and text_of(stream).endswith(f"{HOSTILE} x {HOSTILE} uint8 [9, 3]")
    assert "0 elements at price" in text_of(data.take(0)._repr_html_())


def test_decode_gives_values_for_ids_and_nothing_for_an_unknown_one(sales):
    test = shardmill.load(sales, "test", features=["city", "tags"])
    assert test.to_pandas()["city"].tolist()[-3:] == [2, 0, 0]
    assert test.to_arrow(decode=True).to_pylist()[-3:] == [
        {"city": "Bern", "tags": ["b", "a"]},
        {"city": None, "tags": [None]},
        {"city": None, "tags": []},
    ]
    frame = test.batch(7).to_pandas(decode=True)
    assert (frame["city"].iloc[-3], frame["tags"].iloc[-3].tolist(), frame["city"].isna().sum()) == (
        "Bern",
        ["b", "a"],
        2,
    )


def test_the_rest_is_inferred_but_for_the_columns_that_declared_features_read(project):
    rows = [{"a": n, "p0": 1, "p1": 2, "cost": f"{n}.5", "wait": {n}, "user": {"age": 3}} for n in range(3)]
    features = {
        "*": "infer",
        "twice": {"type": "int64", "sql": "a * 2"},
        "p": {"type": "int64", "column": "p0..p1", "shape": [2]},
        "price": {"type": "float32", "column": "cost"},
        "wait": {"type": "int64", "value": 0},
    }
    built = Built(shardmill.write(rows, project.output, features=features, shuffle=False)["path"])
    assert built.examples()[2] == {"a": [2], "wait": [0], "user.age": [3], "twice": [4], "p": [1, 2], "price": [2.5]}
    with pytest.raises(ConfigError, match='takes only "infer"'):
        shardmill.write(rows, project.output, features={"*": "int64"})


def test_a_failed_check_a_rebuild_and_a_server_get_advice_that_they_can_use(project):
    project.write("data.csv", "n\n" + "".join(f"{n}\n" for n in range(100)))
    project.config({"n": "int64"}, key="n", checks={"max_count_change": "10%", "max_missing": 0})
    project.night()
    [afresh] = project.night(overrides={"features.n.min": 0})["afresh"]
    assert afresh["reason"] == "the config has changed at 'features.n.min'"
    with pytest.raises(shardmill.DataError, match=r"^Row 0: feature 'n' is missing\.$"):
        shardmill.encoder(project.output)({"n": None})
    project.write("data.csv", "n\n1\n")
    with pytest.raises(shardmill.CheckError, match=r"file is late.*pass --set checks\.max_count_change=null for one"):
        project.night()
    assert project.night(overrides={"checks.max_count_change": None})["records"] == 1
