"""`min_rows`, `split_last`, `group` and `fit_with`, and the padding that sequences need."""

from collections import Counter

import numpy as np
import pytest

import shardmill
from shardmill import ConfigError, DataError, Dataset
from tests.events.test_frames import csv_of, events
from tests.support import TINY, invoke, listed, plain

FEATURES = {"n": "int64", "t": "int64", "user": "string", "x": {"type": "int64", "default": 0}}
ROWS = [row | {"user": f"u{row['n'] ** 2 % 41}"} for row in events(150, 5)] + [
    {"n": 150, "t": 0, "user": "new", "x": 1, "sold": 0}
]


def by_user(rows):
    found = {}
    for row in sorted(rows, key=lambda row: row["t"]):
        found.setdefault(row["user"], []).append(row["n"])
    return found


@pytest.fixture
def project(project):
    project.write("data.csv", csv_of(ROWS))
    return project


def test_each_minimum_is_applied_once_and_in_order(project):
    built, kept = project.build(FEATURES, min_rows={"t": 5, "user": 4}, tuning=TINY), ROWS
    for name, least in (("t", 5), ("user", 4)):
        counts = Counter(row[name] for row in kept)
        kept = [row for row in kept if counts[row[name]] >= least]
    assert built.column("n") == [row["n"] for row in kept]
    assert built.manifest["dropped"] == {"rare": len(ROWS) - len(kept)}


SPLIT_LAST = {"by": "user", "rows": {"validation": 2, "test": 1}}


def test_the_last_rows_are_held_out(project):
    built = project.build(FEATURES, time="t", split_last=SPLIT_LAST, tuning=TINY)
    long = [own for own in by_user(ROWS).values() if len(own) > 3]
    assert built.column("n", "test") == sorted(own[-1] for own in long)
    assert built.column("n", "validation") == sorted(n for own in long for n in own[-3:-1])
    assert 150 in built.column("n")


@pytest.mark.parametrize("tuning", [None, TINY])
def test_a_group_starts_with_its_rows_from_earlier_splits(project, tuning):
    features = FEATURES | {"pair": {"type": "raw", "dtype": "int16", "shape": [2], "column": ["n", "t"]}}
    built = project.build(
        features, time="t", split_last=SPLIT_LAST, group={"by": "user", "last": 4}, lineage=True, tuning=tuning
    )
    users, too_old = by_user(ROWS), 0
    for split, cut, own_rows in (("train", 3, 99), ("validation", 1, 2), ("test", 0, 1)):
        data, expected = shardmill.load(project.output, split), {}
        for user, own in users.items():
            if len(own) > 3 or split == "train":
                known = own[: len(own) - cut] if len(own) > 3 else own
                expected[user.encode()] = known[-4:], max(len(known[-4:]) - own_rows, 0)
                too_old += max(len(known) - 4, 0) * (split == "train")
        assert {item["user"]: (item["n"], item["context_rows"]) for item in listed(data)} == expected
        first = plain(data[0])
        assert data.locate(0)["line"] == first["n"][first["context_rows"]] + 2
        assert [pair[0] for pair in first["pair"]] == first["n"]
    assert built.manifest["dropped"] == {"too_old": too_old}
    assert built.manifest["rows_kept"] + too_old == built.manifest["rows_read"] == len(ROWS)
    invoke("verify", project.output)
    assert f"{too_old} dropped by `group.last`" in " ".join(invoke("inspect", project.output).split())
    invoke("report", project.output, "--output", project.folder / "report.html")


def test_the_encoder_makes_a_groups_record(project):
    features = FEATURES | {
        "x": {"type": "int64", "default": 0, "vocabulary": True},
        "gap": {"type": "float32", "sql": "t - last(t)", "past": {"by": "user"}, "fill": "mean", "scale": "standard"},
    }
    project.build(
        features, time="t", where="n % 7 > 0", group={"by": "user", "last": 5}, splits={"train": 0.7, "test": 0.3}
    )
    encode = shardmill.encoder(project.output)
    for record in listed(shardmill.load(project.output, "test")):
        own = [row for row in ROWS if row["user"].encode() == record["user"]]
        assert plain(encode.group(own, past=own)) == record
    with pytest.raises(DataError, match="one group's rows"):
        encode.group(ROWS, past=ROWS)
    with pytest.raises(ConfigError, match=r"encode\.group"):
        encode(ROWS[0])


def test_a_group_without_time_keeps_the_sources_order_and_one_split(project):
    project.build(FEATURES, group={"by": "user"}, tuning=TINY)
    assert all(item["n"] == sorted(item["n"]) for item in listed(shardmill.load(project.output)))
    with pytest.raises(DataError, match=r"(?s)in several splits.*split_by"):
        project.build(FEATURES, group={"by": "user"}, split_where={"test": "n > 99"}, output="other")
    with pytest.raises(ConfigError, match="fixed shape"):
        project.build(FEATURES | {"x": {"type": "int64", "optional": True}}, group={"by": "user"})


def test_features_that_share_a_fit_share_their_ids_and_scale(project):
    project.write("data.csv", "a,b,p,q\nx,y,0,4\nx,z,2,\n")
    features = {"a": {"type": "string", "vocabulary": True}, "b": {"type": "string", "fit_with": "a"}}
    features |= {"p": {"type": "float32", "scale": "minmax", "fill": "mean"}, "q": {"type": "float32", "fit_with": "p"}}
    built, data = project.build(features), shardmill.load(project.output)
    assert data.vocabulary("a") == data.vocabulary("b")
    assert [data.vocabulary("a")[index] for index in built.column("a") + built.column("b")] == list("xxyz")
    assert built.column("p") + built.column("q") == [0, 0.5, 1, 0.5]
    assert plain(shardmill.encoder(project.output, features=["b", "q"])({"b": "z", "q": 1})) == {
        "b": built.column("b")[1],
        "q": 0.25,
    }


@pytest.mark.parametrize("step", [lambda data: data, lambda data: data.map(dict), lambda data: data.filter(bool)])
def test_padding_on_the_left_with_lengths(numbers, step):
    batch = listed(
        step(shardmill.load(numbers)).padded_batch(4, side="left", lengths=True, padding_values={"ids": -1})
    )[0]
    assert batch["ids"] == [[-1, -1, -1], [-1, -1, 1], [-1, 2, 2], [3, 3, 3]]
    assert batch["ids_length"] == [0, 1, 2, 3]
    assert set(batch) == {"n", "name", "ids", "ids_length"}


def test_padding_on_the_left_to_a_given_shape():
    data = Dataset.range(1, 3).map(lambda n: {"steps": np.ones((n, 2))})
    [batch] = listed(data.padded_batch(2, {"steps": [3, 2]}, side="left", lengths=True))
    assert batch == {"steps": [[[0, 0], [0, 0], [1, 1]], [[0, 0], [1, 1], [1, 1]]], "steps_length": [1, 2]}
    with pytest.raises(ConfigError, match="'left' or 'right'"):
        data.padded_batch(2, side="start")
