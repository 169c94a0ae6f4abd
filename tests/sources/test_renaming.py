"""Columns that differ between files: `rename`, and the refusal of one that seems to have been renamed."""

import json

import pandas as pd
import pytest

import shardmill
from shardmill.errors import ConfigError

FEATURES = {"id": "int64", "price": {"type": "float32", "default": 0}}
SAVE = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.fixture(params=SAVE)
def source(request, project):
    """A function that saves a file for each dict of columns, and gives their source."""

    def save(folder, *files):
        for number, columns in enumerate(files):
            SAVE[request.param](pd.DataFrame(columns), project.write(f"{folder}/{number}.{request.param}", ""))
        return {"format": request.param, "paths": folder}

    return save


@pytest.mark.parametrize("has_transform", [False, True])
def test_a_renamed_column_is_refused_until_rename_settles_it(project, source, has_transform):
    project.write("same.py", "def rows(batch):\n    return batch\n")
    keys = {"transform": "same:rows"} if has_transform else {}
    files = source("data", {"id": [1], "price": [5]}, {"id": [2], "price_eur": [7]}, {"id": [3], "price_eur": [8]})
    with pytest.raises(ConfigError, match=r"(?s)1\.\w+ has no column 'price'.*rename: {.price_eur.: .price.}"):
        project.build(FEATURES, files, **keys)
    assert project.build(FEATURES, files | {"rename": {"price_eur": "price"}}, **keys).column("price") == [5, 7, 8]
    encode = shardmill.encoder(project.output, transform=(lambda batch: batch) if keys else None, check_transform=False)
    assert [float(encode({"id": 1, name: 4})["price"]) for name in ("price", "price_eur")] == [4, 4]
    if not has_transform:
        assert project.build(FEATURES, files | {"rename": {"price_eur": "price_eur"}}).column("price") == [5, 0, 0]


def test_a_column_that_came_later_is_no_renaming_of_one_that_went_later_still(project, source):
    files = source(
        "data", {"id": [1], "prize": [1]}, {"id": [2], "prize": [1], "price": [5]}, {"id": [3], "price": [6]}
    )
    assert project.build(FEATURES, files).column("price") == [0, 5, 6]


def test_a_whole_source_may_lack_a_column_that_another_has(project, source):
    sources = [source("old", {"id": [1], "other": [9]}), source("new", {"id": [2], "price": [7]})]
    assert project.build(FEATURES, sources).column("price") == [0, 7]


def test_a_column_that_no_source_has_is_an_error(project, source):
    sources = [source("old", {"id": [1], "prcie": [5]}), source("new", {"id": [2], "prcie": [7]})]
    with pytest.raises(ConfigError, match=r"column 'price'.*Did you mean 'prcie'"):
        project.build(FEATURES, sources)


def test_a_column_that_no_dict_has_is_an_error(tmp_path):
    with pytest.raises(ConfigError, match="Did you mean 'prcie'"):
        shardmill.write([{"id": 1, "prcie": 5}], tmp_path, features=FEATURES)


def test_a_look_ups_renamed_column_is_refused_until_rename_settles_it(project, source):
    project.write("data.csv", "id\n1\n2\n")
    table = source("items", {"id": [1], "price": [5]}, {"id": [2], "price_eur": [7]}) | {"key": "id"}
    features = {"price": FEATURES["price"] | {"column": "items.price"}}
    with pytest.raises(ConfigError, match="has no column 'price'"):
        project.build(features, lookups={"items": table})
    assert project.build(features, lookups={"items": table | {"rename": {"price_eur": "price"}}}).column("price") == [
        5,
        7,
    ]


def test_json_rows_may_have_either_name_at_any_depth(project):
    rows = [{"old": {"tags": [n]}} for n in range(300)] + [{"new": {"tags": [7, 8]}}]
    project.write("data.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    source = {"format": "jsonl", "paths": "data.jsonl", "rename": {"old": "new"}}
    built = project.build({"first": {"type": "int64", "column": "new.tags[0]"}}, source)
    assert built.column("first") == [*range(300), 7]


def test_two_columns_can_swap_names_and_cannot_share_one(project):
    project.write("data.csv", "id,price\n1,5\n")
    source = {"format": "csv", "paths": "data.csv"}
    assert project.build(FEATURES, source | {"rename": {"id": "price", "price": "id"}}).examples() == [
        {"id": [5], "price": [1]}
    ]
    with pytest.raises(ConfigError, match="gives them one name"):
        project.build(FEATURES, source | {"rename": {"id": "price"}})
