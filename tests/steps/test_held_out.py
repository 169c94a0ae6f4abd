"""No default lets a held-out row reach training, or drops a row that is no duplicate."""

import collections

import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from shardmill.errors import CheckError, ConfigError, DataError
from tests.support import TINY, Project, examples

SHARES = {"train": 0.75, "test": 0.25}


@examples(16)
@given(copies=st.lists(st.integers(1, 4), min_size=30, max_size=60), is_stored=st.booleans(), order=st.randoms())
def test_stratify_keeps_equal_rows_together_in_any_order_and_chunks(tmp_path_factory, copies, is_stored, order):
    rows = [f"t{n},{(n + copy * (not is_stored)) % 2}\n" for n, count in enumerate(copies) for copy in range(count)]
    features, found = {"text": "string", "y": {"type": "label", "store": is_stored}}, []
    for tuning in (None, TINY):
        project = Project(tmp_path_factory.mktemp("strata"))
        project.write("data.csv", "text,y\n" + "".join(order.sample(rows, len(rows))))
        built = project.build(features, splits=SHARES, stratify="y", tuning=tuning)
        found.append(collections.Counter(built.column("text", "test")))
        assert not found[-1].keys() & set(built.column("text"))
    assert found[0] == found[1]
    assert abs(found[0].total() - len(rows) / 4) <= 6


@pytest.mark.parametrize("keep", ["first", "last"])
@pytest.mark.parametrize("keys", [{"split_from": "part"}, {"split_where": {"test": "part = 'test'"}}], ids=str)
def test_dedupe_keeps_the_held_out_copy(project, keys, keep):
    project.write("data.csv", "text,part\na,train\na,test\na,train\nb,train\n")
    features = {"text": "string", "part": {"type": "string", "store": False}}
    built = project.build(features, dedupe={"keep": keep}, **keys)
    assert (built.column("text"), built.column("text", "test")) == ([b"b"], [b"a"])


def test_editing_which_duplicate_is_kept_rebuilds(project):
    project.write("data.csv", "id,x\n1,10\n1,20\n")
    for keep, kept in (("first", 10), ("last", 20)):
        project.config({"id": "int64", "x": "int64"}, dedupe={"by": "id", "keep": keep})
        project.night()
        assert project.latest.column("x") == [kept]


@pytest.mark.parametrize("tuning", [None, TINY], ids=["one part", "many"])
@pytest.mark.parametrize(
    ("feature", "cells"),
    [
        ("timestamp", ["2026-01-01T10:00:00.1", "2026-01-01T10:00:00.9", "2026-01-01T10:00:00"]),
        ("float32", ["123456789", "123456790", "123456792"]),
        ({"type": "float32", "shape": [2]}, ["16777217 16777216", "16777216 16777217", "16777216 16777216"]),
        ({"type": "int64", "default": 0}, ["0", "", "1"]),
    ],
)
def test_rows_that_only_became_equal_are_no_duplicates(project, feature, cells, tuning):
    project.write("data.csv", "k,x\n" + "".join(f"k,{cell}\n" for cell in cells * 9))
    assert project.build({"k": "string", "x": feature}, dedupe=True, tuning=tuning).manifest["dropped"] == {
        "duplicate": 24
    }


@pytest.mark.parametrize("by", ["email", "lower"])
def test_rows_that_took_a_default_are_not_the_same_customer(project, by):
    project.write("data.csv", "id,email\n1,a\n2,\n3,\n4,a\n")
    features = {
        "id": "int64",
        "email": {"type": "string", "default": "-"},
        "lower": {"type": "string", "sql": "lower(email)"},
    }
    assert project.build(features, dedupe={"by": by}).column("id") == [1, 2, 3]


def test_splits_that_differ_only_in_case_are_refused(project):
    project.write("data.csv", "id,part\n1,Train\n2,train\n")
    with pytest.raises(DataError, match="'Train' and 'train' differ only in case"):
        project.build({"id": "int64"}, split_from="part")
    with pytest.raises(ConfigError, match="differ only in case"):
        project.build({"id": "int64"}, split_where={"Train": "id = 1"})


def test_folds_follow_split_by(project):
    project.write("data.csv", "id,patient\n" + "".join(f"{n},{n % 20}\n" for n in range(200)))
    project.build({"id": "int64", "patient": "int64"}, key="id", split_by="patient")
    rest, held_out = ({int(row["patient"]) for row in part} for part in shardmill.load(project.output).fold(0, of=3))
    assert rest and held_out and not rest & held_out


@pytest.mark.parametrize(("positives", "passes"), [(5, True), (0, False)])
def test_class_share_holds_in_each_split_beyond_chance(project, positives, passes):
    project.write("data.csv", "id,y\n" + "".join(f"{n},{n < 200 or n >= 1100 - positives}\n" for n in range(1100)))
    keys = {"split_where": {"test": "id >= 1000"}, "checks": {"class_share": {"y": {"true": ["10%", "40%"]}}}}
    if passes:
        assert project.build({"id": "int64", "y": "bool"}, **keys).manifest["splits"]["test"]["records"] == 100
    else:
        with pytest.raises(CheckError, match=r"'true' is 0\.00% of 'y' in split test"):
            project.build({"id": "int64", "y": "bool"}, **keys)


@pytest.mark.parametrize("option", [{"default": 0}, {"optional": True}], ids=str)
def test_max_missing_sees_a_feature_that_is_not_stored(project, option):
    project.write("data.csv", "id,x\n1,\n2,5\n")
    features = {"id": "int64", "x": {"type": "int64", "store": False, **option}}
    with pytest.raises(CheckError, match=r"'x' is missing in 50\.0%"):
        project.build(features, checks={"max_missing": "5%"})
    assert project.build(features, checks={"max_missing": {"*": "5%", "x": "50%"}}).column("id") == [1, 2]
