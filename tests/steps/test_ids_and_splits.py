"""An id keeps its meaning, and a row its hashed split, from night to night, with or without `checks`."""

import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from shardmill.errors import ConfigError, DataError, DataLossError
from tests.support import Project, examples, invoke, listed

SHARES = {"train": 0.7, "test": 0.3}
PETS = "id,pet\n1,cat\n2,dog\n"


def night(project, features, refit=False, **keys):
    project.config(features, **keys)
    return project.night(refit=refit)


def label(*classes, **options):
    return {"pet": {"type": "label", "classes": list(classes), **options}}


def tokenizer(project, words):
    model = {"type": "WordLevel", "vocab": {word: n for n, word in enumerate(words)}, "unk_token": words[0]}
    project.write("tokenizer.json", json.dumps({"version": "1.0", "model": model}))
    return {"pet": {"type": "tokens", "tokenizer": "tokenizer.json"}}


@pytest.mark.parametrize("checks", [None, {"min_records": 1}], ids=["no checks", "checks"])
@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        (label("cat", "dog"), label("ant", "cat", "dog"), "'cat' had the id 0, and would have 1"),
        (label("cat", "dog", "eel"), label("cat", "dog", "fox"), "the id 2 stood for 'eel', and would for 'fox'"),
        (label("cat", "dog"), label("cat", "dog", first_id=1), "'cat' had the id 0"),
        ({"pet": "label"}, label("dog", "cat"), "'cat' had the id 0"),
        (
            {"pet": {"type": "string", "hash_buckets": 9}},
            {"pet": {"type": "string", "hash_buckets": 10}},
            "hash_buckets: 9",
        ),
    ],
)
def test_renumbering_stops_the_build_until_it_is_refitted(project, before, after, cause, checks):
    project.write("data.csv", PETS)
    first = night(project, before, checks=checks)["version"]
    with pytest.raises(ConfigError, match=f"(?s){cause}.*--refit"):
        night(project, after, checks=checks)
    assert project.latest.folder.name == first
    assert night(project, after, refit=True, checks=checks)["status"] == "built"
    assert night(project, after, checks=checks)["status"] == "unchanged"


def test_allow_spec_change_lets_ids_change_and_keeps_what_was_fitted(project):
    project.write("data.csv", PETS)
    scaled = {"id": {"type": "float32", "scale": "minmax"}}
    night(project, scaled | label("cat", "dog"))
    project.write("data.csv", PETS + "3,cat\n")
    night(project, scaled | label("dog", "cat"), checks={"allow_spec_change": True})
    assert (project.latest.column("pet"), project.latest.column("id")) == ([1, 0, 1], [0, 1, 2])


def test_inferred_classes_go_on_from_listed_ones_that_replaced_them(project):
    project.write("data.csv", PETS)
    night(project, {"pet": "label"})
    night(project, label("dog", "cat"), refit=True)
    night(project, {"pet": "label"})
    assert project.latest.column("pet") == [1, 0]


def test_a_class_that_was_taken_off_the_end_keeps_its_id_through_pruning(project):
    project.write("data.csv", PETS)
    night(project, label("cat", "dog", "eel"), keep=1)
    night(project, label("cat", "dog"), keep=1)
    with pytest.raises(ConfigError, match="stood for 'eel'"):
        night(project, label("cat", "dog", "fox"), keep=1)


def test_a_tokenizer_may_gain_tokens_and_not_renumber_them(project):
    project.write("data.csv", PETS)
    night(project, tokenizer(project, ["?", "cat"]), keep=1)
    assert night(project, tokenizer(project, ["?", "cat", "dog"]), keep=1)["status"] == "built"
    night(project, {"id": "int64"}, keep=1)
    with pytest.raises(ConfigError, match="tokenizer has changed, so that 'cat' had the id 1"):
        night(project, tokenizer(project, ["?", "dog", "cat"]), keep=1)


def test_write_appends_a_frames_new_categories_unless_they_are_ranked(tmp_path):
    def write(folder, pets, ordered):
        shardmill.write(pd.DataFrame({"pet": pd.Categorical(pets, ordered=ordered)}), tmp_path / folder, workers=1)
        return shardmill.load(tmp_path / folder).vocabulary("pet")

    write("plain", ["cat", "dog"], False)
    assert write("plain", ["dog", "ant"], False) == ["cat", "dog", "ant"]
    write("ranked", ["cat", "dog"], True)
    with pytest.raises(ConfigError, match="'cat' had the id 0"):
        write("ranked", ["ant", "cat", "dog"], True)


STEPS = st.lists(st.sampled_from(["a", "b", "c", "d", "leave", "rollback", "pin", "damage"]), min_size=3, max_size=6)


@examples(24)
@given(steps=STEPS)
def test_no_pin_rollback_pruning_or_damage_gives_an_id_to_another_value(tmp_path_factory, steps):
    project, meanings = Project(tmp_path_factory.mktemp("nights")), {}
    for number, step in enumerate(["a", *steps, "z"]):
        versions = [path for path in project.output.glob("2*") if (path / "manifest.json").stat().st_size]
        is_whole = (project.output / "latest").resolve() in versions
        if step == "rollback" and is_whole and min(versions) != (project.output / "latest").resolve():
            invoke("rollback", project.output, "--to", min(versions).name)
        elif step == "pin" and is_whole:
            invoke("versions", project.output, "--pin", "latest")
        elif step == "damage":
            project.write("out/latest/manifest.json", "")
        elif step not in ("rollback", "pin"):
            project.write("data.csv", f"id,user\n{number},{step}\n")
            user = {} if step == "leave" else {"user": {"type": "string", "vocabulary": True}}
            night(project, {"id": "int64"} | user, keep=2)
            for index, value in enumerate(shardmill.load(project.output).vocabulary("user") if user else ()):
                assert meanings.setdefault(index, value) == value


def test_a_version_that_has_lost_both_copies_of_its_fitted_values_stops_the_build(project):
    project.write("data.csv", PETS)
    features = {"pet": {"type": "string", "vocabulary": True}}
    night(project, features)
    for file in ("manifest.json", "run.json"):
        project.write(f"out/latest/{file}", "")
    with pytest.raises(DataLossError, match="--refit"):
        project.night()
    assert project.night(refit=True)["status"] == "built"


def write_rows(project, count=200):
    project.write("data.csv", "id,x,y\n" + "".join(f"{n},{n % 13},{n % 2}\n" for n in range(count)))


@pytest.mark.parametrize(
    "keys",
    [{"splits": SHARES}, {"splits": SHARES, "stratify": "y"}, {"split_where": {"test": "_draw < 0.3"}}],
    ids=["hashed", "stratified", "drawn"],
)
def test_new_features_move_no_row_on_that_night_or_later(project, keys):
    write_rows(project)
    features = {"id": "int64", "y": "label"}
    night(project, features, keep=1, **keys)
    held_out = project.latest.column("id", "test")
    for name in ("x", "z"):
        features[name] = {"type": "int64", "column": "x"}
        night(project, features, keep=1, **keys)
        assert project.latest.column("id", "test") == held_out
    assert project.night()["status"] == "unchanged"


@pytest.mark.parametrize(
    ("features", "keys", "cause"),
    [
        ({}, {"splits": {"train": 0.5, "test": 0.5}}, "changed at 'splits'"),
        ({}, {"key": "id"}, "it hashed 'id', 'x', and this config would hash 'id'"),
        ({}, {"stratify": "x"}, "changed at 'stratify'"),
        ({"x": None}, {}, "would hash 'id'"),
        ({"x": "float32"}, {}, "features.x.type"),
        ({"x": {"type": "int64", "sql": "id % 5"}}, {}, "features.x.sql"),
    ],
)
def test_a_change_that_must_move_rows_stops_the_build_until_it_is_refitted(project, features, keys, cause):
    write_rows(project)
    first = {"id": "int64", "x": "int64"}
    night(project, first, splits=SHARES)
    changed = {name: feature for name, feature in (first | features).items() if feature}
    with pytest.raises(ConfigError, match=f"(?s){cause}.*--refit"):
        night(project, changed, **{"splits": SHARES} | keys)
    assert night(project, changed, refit=True, **{"splits": SHARES} | keys)["status"] == "built"


@pytest.mark.parametrize(
    ("features", "keys"),
    [
        ({"x": {"type": "int64", "store": False}}, {}),
        ({"x": {"type": "int64", "default": 0, "max": 99}}, {"seed": 3}),
        ({"y": "label"}, {"split_by": ["x", "id"]}),
    ],
)
def test_a_change_that_moves_no_row_asks_nothing(project, features, keys):
    write_rows(project)
    night(project, {"id": "int64", "x": "int64"}, splits=SHARES)
    held_out = project.latest.column("id", "test")
    night(project, {"id": "int64", "x": "int64"} | features, splits=SHARES, **keys)
    assert project.latest.column("id", "test") == held_out


def test_a_scale_that_was_constant_keeps_later_values_apart(project):
    features = {"x": {"type": "float32", "scale": "standard"}}
    for rows in ("5\n5\n", "5\n7\n90\n"):
        project.write("data.csv", f"x\n{rows}")
        night(project, features)
    assert project.latest.column("x") == [0, 2, 85]


@pytest.mark.parametrize(
    ("feature", "problem"),
    [({"type": "int64", "buckets": 4}, "in one bucket"), ({"type": "int64", "vocabulary": {"max_size": 1}}, "is full")],
)
def test_a_fit_that_would_store_all_values_as_one_stops_the_build(project, feature, problem):
    project.write("data.csv", "x\n5\n5\n")
    night(project, {"x": feature})
    project.write("data.csv", "x\n7\n90\n")
    with pytest.raises(DataError, match=f"(?s){problem}.*--refit"):
        project.night()


def test_another_where_stops_a_scale_that_was_fitted_on_other_rows(project):
    project.write("data.csv", "x\n0\n1\n1000\n")
    features = {"x": {"type": "float32", "scale": "minmax"}}
    night(project, features)
    with pytest.raises(ConfigError, match="changed at 'where'"):
        night(project, features, where="x < 10")
    night(project, features, refit=True, where="x < 10")
    assert listed(shardmill.load(project.output)) == [{"x": 0}, {"x": 1}]


@pytest.mark.parametrize(
    "edit", [{"column": "other"}, {"shape": [None], "separator": " "}, {"missing": "a b", "optional": True}]
)
def test_reading_a_hashed_feature_in_another_way_stops_the_build(project, edit):
    project.write("data.csv", "text,other\na b,c\nd e,f\n")
    night(project, {"text": "string"}, splits=SHARES)
    night(project, {"text": "string"})  # A night without splits forgets nothing.
    with pytest.raises(ConfigError, match=r"other splits.*features\.text\."):
        night(project, {"text": {"type": "string"} | edit}, splits=SHARES)


def test_a_category_keeps_its_id_when_its_frame_no_longer_has_a_gap(tmp_path):
    for values in ([0, 1, None], [1, 0]):
        shardmill.write(pd.DataFrame({"c": pd.Series(values).astype("category")}), tmp_path / "out", shuffle=False)
    assert [record["c"] for record in shardmill.load(tmp_path / "out")] == [1, 0]
