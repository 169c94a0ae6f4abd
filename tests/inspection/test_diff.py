import numpy as np
import pytest

from shardmill import ConfigError
from tests.support import Project, invoke, invoke_json

FEATURES = {"id": "int64", "x": "float32", "y": "float32", "word": "string", "kind": "label", "many": "label"}


def table(count=30_000, seed=0):
    random = np.random.default_rng(seed)
    return {
        "id": np.arange(count),
        "x": random.normal(size=count).round(3),
        "y": random.exponential(size=count).round(3),
        "word": random.zipf(1.3, count) % 5000,
        "kind": random.choice(["cat", "dog"], count),
        "many": random.integers(1000, size=count),
    }


def build(project, columns, features=FEATURES, **keys):
    lines = map(",".join, zip(*(values.astype(str).tolist() for values in columns.values()), strict=True))
    project.write("data.csv", "\n".join([",".join(columns), *lines]))
    options = {"key": "id", "shuffle": True, "splits": {"train": 0.9, "test": 0.1}} | keys
    return project.build(features, **options).folder


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    return build(Project(tmp_path_factory.mktemp("before")), table())


def test_a_reshuffle_shows_no_drift(before, project):
    found = invoke_json("diff", before, build(project, table(), seed=5))
    assert (found["drift"], found["spec"], found["classes"], found["settings"]) == ([], [], [], {"seed": [0, 5]})
    assert found["records"] == {"added": 0, "removed": 0, "changed": 0, "unchanged": 30_000, "moved": 0}
    assert invoke_json("diff", before, before)["identical"] != found["identical"]


def test_new_rows_of_the_same_population_show_no_drift(before, project):
    assert invoke_json("diff", before, build(project, table(seed=1)))["drift"] == []


def test_a_planted_shift_and_a_new_class_are_found(before, project):
    columns = table()
    columns["x"] += 0.5
    columns["kind"][7] = "ant"
    after = build(project, columns)
    found = invoke_json("diff", before, after)
    assert {(item["feature"], item["split"]) for item in found["drift"]} == {("x", "train"), ("x", "test")}
    assert found["drift"][0]["distance"] == pytest.approx(0.197, abs=0.03)  # Between normals half a deviation apart.
    assert found["classes"] == [{"feature": "kind", "appeared": ["ant"], "vanished": []}]
    assert found["sources"]["changed"] == ["data.csv"]
    text = invoke("diff", before, after)
    assert "kind has new classes: 'ant'." in text
    assert "kind has other ids for the classes 'cat', 'dog', which may break its readers." in text


def test_drift_in_strings_classes_and_missing_values(before, project):
    columns = table()
    columns["word"][::4], columns["kind"][::2] = 9999, "cat"
    columns["y"] = np.where(columns["id"] % 2, "", columns["y"].astype(str))
    found = invoke_json(
        "diff", before, build(project, columns, FEATURES | {"y": {"type": "float32", "optional": True}})
    )
    drift = {item["feature"]: (item["aspect"], item["distance"]) for item in found["drift"] if item["split"] == "train"}
    expected = {"y": ("missing values", 0.5), "word": ("values", 0.25), "kind": ("classes", 0.25)}
    assert drift == {name: (aspect, pytest.approx(size, abs=0.03)) for name, (aspect, size) in expected.items()}


def test_records_are_matched_by_key_and_classes_by_name(before, project):
    columns = {name: values[100:] for name, values in table().items()}
    columns["id"][:30] += 10**6
    columns["y"][30:35] += 1
    features = FEATURES | {"kind": {"type": "label", "classes": ["dog", "cat"]}, "extra": {"type": "int64", "value": 1}}
    del features["word"]
    found = invoke_json("diff", before, build(project, columns, features))
    assert found["records"] == {"added": 30, "removed": 130, "changed": 5, "unchanged": 29_865, "moved": 0}
    changes = {item["feature"]: item["compatible"] for item in found["spec"]}
    assert changes == {"word": False, "kind": False, "extra": True}


def test_plain_files_are_compared_with_the_largest_split(before, tmp_path):
    found = invoke_json("diff", before, before / "train-*", "--output", tmp_path / "page.html")
    [(old, new)] = found["counts"].values()
    assert (old, found["records"]) == (new, None)
    assert found["drift"] == found["spec"] == []
    with pytest.raises(ConfigError, match="is no page"):
        invoke("report", before, "--output", before / "manifest.json")


def test_a_vocabulary_that_is_replaced(project):
    versions = []
    for prefix in ("us", "de"):
        project.write("data.csv", "word\n" + "".join(f"{prefix}{n % 200}\n" for n in range(5000)))
        versions.append(project.build({"word": "string"}).folder)
    assert [item["distance"] for item in invoke_json("diff", *versions)["drift"]] == [1]
