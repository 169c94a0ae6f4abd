"""`past` and `future`, against a plain loop over the rows, in a build and in the encoder."""

import math
import random
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from shardmill import ConfigError, DataError
from shardmill.steps.read.scanning import _Scanner
from tests.support import TINY, Built, Project, examples, listed, plain

ROW = {
    "n": "int64",
    "t": "int64",
    "user": {"type": "string", "optional": True},
    "x": {"type": "int64", "optional": True},
}


def csv_of(rows):
    names = list(rows[0])
    return "".join(
        ",".join("" if cell is None else str(cell) for cell in line) + "\n" for line in [names, *map(dict.values, rows)]
    )


def events(count, seed, span=30):
    """One user has half of the rows, and many times tie."""
    draw = random.Random(seed)
    return [
        {
            "n": n,
            "t": (t := draw.randrange(span)),
            "user": draw.choice(["a", "a", "a", "a", "b", "c", "d", None]),
            "x": draw.choice([None, *range(-3, 6)]),
            "sold": draw.choice([None, t, t + 4]),
        }
        for n in range(count)
    ]


def frame_of(row, rows, *, within=None, last=None, first=None, where=None, known_at=None, by=None, future=False):
    def time(other):
        return other["sold" if known_at else "t"]

    found = [item for item in rows if (not by or (row[by] and item[by] == row[by])) and time(item) is not None]
    found = sorted((item for item in found if not where or (item["x"] or 0) > 0), key=time)
    if future:
        return [item for item in found if row["t"] < time(item) <= row["t"] + (within or math.inf)][:first]
    return [item for item in found if row["t"] - (within or math.inf) <= time(item) < row["t"]][-(last or len(rows)) :]


def present(values):
    return [value for value in values if value is not None]


AGGREGATES = {
    "count(*)": len,
    "count(x)": lambda values: len(present(values)),
    "count(distinct x)": lambda values: len(set(present(values))),
    "count(*) filter (where x < 2)": lambda values: sum(value < 2 for value in present(values)),
    "sum(x)": lambda values: sum(present(values)) if present(values) else -99,
    "min(x)": lambda values: min(present(values), default=-99),
    "max(x * 2) + 1": lambda values: max(present(values), default=-50) * 2 + 1,
    "first(x)": lambda values: [*present(values[:1]), -99][0],
    "last(x)": lambda values: [*present(values[-1:]), -99][0],
    "round(avg(x * 0.5) * 1000)": lambda values: (
        pytest.approx(statistics.mean(present(values)) * 500, abs=0.51) if present(values) else -99
    ),
}
FRAMES = st.fixed_dictionaries(
    {},
    optional={
        "by": st.just("user"),
        "within": st.integers(1, 12),
        "last": st.integers(1, 5),
        "where": st.just("x > 0"),
        "known_at": st.just("sold"),
    },
)


def past_features(frame):
    features = {
        f"f{index}": {"type": "int64", "sql": sql, "past": frame, "default": -99}
        for index, sql in enumerate(AGGREGATES)
    }
    seen = {"type": "int64", "shape": [None], "sql": "list(n)", "past": {"last": 99} | frame}
    return ROW | {"sold": {"type": "int64", "optional": True}, "seen": seen} | features


@examples(48)
@given(FRAMES, st.integers(0, 999))
def test_a_past_is_what_a_loop_finds_and_the_encoder_agrees(tmp_path_factory, frame, seed):
    project, rows = Project(tmp_path_factory.mktemp("past")), events(60, seed)
    project.write("data.csv", csv_of(rows))
    project.build(past_features(frame), time="t", where="n % 9 > 0")
    kept, records = [row for row in rows if row["n"] % 9], listed(shardmill.load(project.output))
    for row, record in zip(kept, records, strict=True):
        others = frame_of(row, kept, **frame)
        assert record["seen"] == [item["n"] for item in others]
        for index, compute in enumerate(AGGREGATES.values()):
            assert record[f"f{index}"] == compute([item["x"] for item in others]), list(AGGREGATES)[index]
    encode = shardmill.encoder(project.output)
    assert plain(encode.batch(kept, past=rows)) == listed(shardmill.load(project.output).batch(99))[0]
    assert plain(encode(kept[5], past=[row for row in rows if row["t"] < kept[5]["t"]])) == records[5]


@examples(16)
@given(FRAMES, st.integers(0, 999), st.integers(5, 25))
def test_no_later_row_changes_a_past(tmp_path_factory, frame, seed, now):
    early, results = [row for row in events(50, seed) if row["t"] <= now], []
    for other in (1, 2):
        project = Project(tmp_path_factory.mktemp("leak"))
        late = [row | {"n": 100 + row["n"]} for row in events(50, seed + other) if row["t"] >= now]
        project.write("data.csv", csv_of(late + early))
        records = project.build(past_features(frame), time="t").examples()
        results.append([record for record in records if record["n"][0] < 100])
    assert results[0] == results[1]
    assert len(results[0]) == len(early)


@pytest.mark.parametrize(
    "frame", [{"within": 4}, {"first": 2}, {"within": 6, "first": 2}, {"first": 2, "where": "x > 0"}]
)
def test_a_future_is_whole_and_stays_in_its_split(project, frame):
    rows, frame = events(200, 1), frame | {"by": "user"}
    project.write("data.csv", csv_of(rows))
    features = ROW | {"next": {"type": "int64", "shape": [None], "sql": "list(n)", "future": frame}}
    built = project.build(features, time="t", split_where={"test": "t >= 20"}, tuning=TINY)
    for split in ("train", "test"):
        own, expected = [row for row in rows if (row["t"] >= 20) == (split == "test")], []
        for row in own:
            found = [item["n"] for item in frame_of(row, own, future=True, **frame)]
            if row["t"] + frame["within"] <= max(item["t"] for item in own) if "within" in frame else len(found) == 2:
                expected.append((row["n"], found))
        assert [(item["n"], item["next"]) for item in listed(shardmill.load(project.output, split))] == expected
    manifest = built.manifest
    assert manifest["dropped"]["no_future"] + sum(item["records"] for item in manifest["splits"].values()) == 200
    assert set(shardmill.encoder(project.output)(rows[0])) == set(listed(shardmill.load(project.output))[0]) - {"next"}
    with pytest.raises(ConfigError, match="`future`"):
        shardmill.encoder(project.output, features=["next"])


def everything():
    by_user = {"by": "user", "within": 9}
    features = {
        "n": "int64",
        "t": "int64",
        "user": {"type": "string", "default": "nobody", "vocabulary": True},
        "x": {"type": "int64", "default": 0, "vocabulary": True},
        "y": {"type": "float32", "sql": "exp(x * 9) / 7"},
        "recent": {"type": "int64", "shape": [None], "sql": "list(x)", "past": by_user, "fit_with": "x"},
        "total": {"type": "float32", "sql": "sum(y)", "past": by_user, "fill": "median", "scale": "standard"},
        "crowd": {"type": "int64", "sql": "count(*)", "past": {"by": "x", "last": 7}},
        "both": {"type": "int64", "sql": "crowd + length(recent)"},
        "back": {"type": "bool", "sql": "count(*) > 0", "future": {"by": "user", "within": 2}},
    }
    keys = {"time": "t", "key": "n", "dedupe": {"by": ["t", "user", "x"]}, "min_rows": {"x": 30}, "qualify": "t >= 3"}
    return features, keys | {"split_where": {"test": "t >= 45"}, "shuffle": True, "shards": 2, "lineage": False}


def test_the_bytes_do_not_depend_on_workers_chunks_or_files(project):
    rows, (features, keys) = events(500, 2, span=60), everything()
    project.write("data.csv", csv_of(rows))
    whole = project.build(features, **keys)
    assert set(whole.manifest["dropped"]) == {"duplicate", "rare", "no_future", "qualify"}
    for index in range(5):
        project.write(f"parts/{index}.csv", csv_of(rows[index * 100 : index * 100 + 100]))
    project.config(features, {"format": "csv", "paths": "parts"}, **keys | {"output": "again"})
    assert project.run(tuning=TINY, workers=3).shards() == whole.shards()


def test_a_rolling_split_reuses_the_days_and_a_late_file_gives_a_clean_builds_bytes(project, monkeypatch):
    monkeypatch.setattr(_Scanner, "join_key", lambda *_: None)  # As for days that are too large to be joined.

    def write_day(day, seed):
        rows = [
            row | {"n": day * 100 + row["n"], "t": f"2026-03-0{day} {row['t']:02}:00"} for row in events(40, seed, 24)
        ]
        project.write(f"2026-03-0{day}.csv", csv_of(rows))

    for day in range(1, 7):
        write_day(day, day)
    features = ROW | {
        "t": "timestamp",
        "views": {"type": "int64", "sql": "count(*)", "past": {"by": "user", "within": "2d"}},
    }
    keys = {"split_where": {"test": "t >= _date - INTERVAL 1 DAY"}, "qualify": "t >= _date - INTERVAL 4 DAY"}
    project.config(features, {"format": "csv", "paths": "{date}.csv", "days": [-5, -1]}, time="t", key="n", **keys)
    project.night(date="2026-03-06")
    write_day(3, 99)
    summary = project.night(date="2026-03-07")
    assert summary["reused_rows"] == 120
    clean = project.night(date="2026-03-07", output=project.folder / "clean")
    assert project.latest.shards() == Built(clean["path"]).shards()


def test_a_candidate_needs_only_its_own_columns_or_may_bring_the_values(project):
    project.write("data.csv", csv_of(events(50, 3)))
    views = {
        "type": "float32",
        "sql": "count(*) / (1 + max(x))",
        "past": {"by": "user", "where": "x > 0"},
        "default": 0,
    }
    project.build(ROW | {"x": {"type": "int64", "default": 0, "max": 9}, "views": views}, time="t")
    encode = shardmill.encoder(project.output, features=["views"])
    past = [{"t": 1, "user": "a", "x": 3}, {"t": 2, "user": "a", "x": 1}, {"t": 2, "user": "b", "x": 1}]
    assert encode({"t": 5, "user": "a"}, past=past)["views"] == 0.5
    assert encode({"t": 5, "user": "a"}, past=[])["views"] == 0
    assert encode({"views": 2.5})["views"] == 2.5
    with pytest.raises(DataError, match=r"(?s)no column 'views'.*past="):
        encode({"t": 5, "user": "a"})
    with pytest.raises(DataError, match=r"In past=, row 3: feature 'x'"):
        encode({"t": 5, "user": "a"}, past=[*past, {"t": 1, "user": "a", "x": 10}])
    with pytest.raises(DataError, match="feature 't'"):
        encode({"user": "a"}, past=past)


def test_sums_of_floats_are_exact_whatever_comes_before_the_frame(project):
    project.write("data.csv", "t,y\n1,1e30\n2,0.5\n3,0.25\n4,0\n")
    features = {
        "t": "int64",
        "y": "float32",
        "sum": {"type": "float32", "sql": "sum(y)", "past": {"last": 2}, "default": 0},
    }
    assert project.build(features, time="t").column("sum") == [0, np.float32(1e30), np.float32(1e30), 0.75]


def test_a_missing_item_rejects_its_row_and_others_still_see_that_row(project):
    project.write("data.csv", "t,x\n1,\n2,5\n3,6\n")
    recent = {"type": "int64", "shape": [None], "sql": "list(x)", "past": {"last": 1}}
    built = project.build({"t": "int64", "x": ROW["x"], "recent": recent}, time="t", max_rejects=1)
    assert [item["recent"] for item in listed(shardmill.load(project.output))] == [[], [5]]
    assert [(item["source"], item["line"], item["feature"]) for item in built.rejects] == [("data.csv", 3, "recent")]


COUNT = {"type": "int64", "sql": "count(*)", "past": {"by": "user"}}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"splits": {"train": 0.5, "test": 0.5}},
            r"(?s)do not follow each other in time.*data\.csv:\d+.*split_by: user",
        ),
        ({"split_where": {"test": "t < 10"}}, "training split first"),
        ({"limits": {"group_bytes": 1500}}, r"user = 'a'.*group_bytes"),
    ],
)
def test_rows_that_would_leak_or_not_fit_stop_the_build(project, keys, message):
    project.write("data.csv", csv_of(events(100, 4)))
    with pytest.raises(DataError, match=message):
        project.build(ROW | {"views": COUNT}, time="t", **keys)
    assert (
        project.build(ROW | {"views": COUNT}, time="t", splits={"train": 0.5, "test": 0.5}, split_by="user").rejects
        == []
    )


@pytest.mark.parametrize(
    ("feature", "keys", "message"),
    [
        ({}, {"time": None}, r"views\.past.*`time: ts`"),
        ({}, {"time": "user"}, "timestamp or int64"),
        ({"past": {"by": "usr"}}, {}, r"past\.by.*'user'"),
        ({"past": {"within": "7d"}}, {}, r"past\.within.*int64"),
        ({"past": {"within": "soon"}}, {}, "not a length of time"),
        ({"past": {"first": 1}}, {}, "unknown key 'first'"),
        ({"past": {"where": "views > 0"}}, {}, "from itself"),
        ({"past": {"known_at": "user"}}, {}, "same kind as `time`"),
        ({"past": None, "future": {"by": "user"}}, {}, "`within` or `first`"),
        ({"past": None}, {}, "give a feature `past` or `future`"),
        ({"sql": "x + 1"}, {}, "must aggregate"),
        ({"sql": "sum(x)"}, {}, "`optional`, `default` or `fill`"),
        ({"sql": "sum(user)", "default": 0}, {}, "takes numbers"),
        ({"sql": "any_value(x)", "default": 0}, {}, "cannot be used in a frame"),
        ({"sql": "list(x)", "shape": [None]}, {}, "`last` or `within`"),
        ({}, {"where": "views > 0"}, "use `qualify`"),
        ({}, {"where": "_draw < 0.5"}, "`qualify`"),
        ({}, {"key": "views"}, "worked out after this"),
    ],
)
def test_a_mistake_is_a_config_error_that_points_at_it(project, feature, keys, message):
    with pytest.raises(ConfigError, match=f"(?s){message}"):
        project.build(ROW | {"views": COUNT | feature}, **{"time": "t"} | keys)
