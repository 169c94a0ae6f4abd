"""What the commands say of fitted features."""

import json

import numpy as np
import pytest

from shardmill import CheckError, ConfigError
from tests.support import Project, invoke, invoke_json

WORD = {"type": "string", "vocabulary": True}
SCALED = {"type": "float32", "scale": "standard"}


def write(project, columns):
    cells = (np.asarray(values).astype(str).tolist() for values in columns.values())
    project.write("data.csv", "\n".join([",".join(columns), *map(",".join, zip(*cells, strict=True))]))


def build(project, features, columns, **keys):
    write(project, columns)
    return project.build(features, **keys).folder


def drifts(before, after, split="train"):
    found = invoke_json("diff", before, after)["drift"]
    return {item["feature"]: (item["aspect"], item["distance"]) for item in found if item["split"] == split}


@pytest.fixture
def other(tmp_path):
    return Project(tmp_path / "other")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    features = {
        "city": WORD,
        "zip": {"type": "int64", "vocabulary": True},
        "only": WORD,
        "kind": "label",
        "price": {"type": "float32", "fill": "median", "scale": "minmax"},
        "age": {"type": "int64", "buckets": 2},
    }
    columns = {
        "part": ["train"] * 4 + ["test"] * 2,
        "city": ["<b>\x1b", "<b>\x1b", "<b>\x1b", "Oslo", "Oslo", "Rome"],
        "zip": [-7, 90210, 90210, 90210, -7, -7],
        "only": ["x"] * 6,
        "kind": list("ababab"),
        "price": [10, 20, "", 50, 10, 10],
        "age": [1, 2, 3, 4, 5, 6],
    }
    return build(Project(tmp_path_factory.mktemp("shop")), features, columns, split_from="part")


def test_inspect_shows_sizes_unknown_shares_values_and_fits(shop):
    found = invoke_json("inspect", shop)
    assert found["vocabularies"]["city"] == {"size": 3, "unknown": {"train": 0, "test": 0.5}}
    assert found["splits"]["train"]["features"]["zip"]["sampled"] == {
        "frequent": {"count": 4, "distinct": 2, "top": [["90210", 3], ["-7", 1]]}
    }
    assert {
        "city has many values that are not in its vocabulary, and so share the id 0: 50.0% in test.",
        "only is always 'x'.",
    } <= set(found["remarks"])
    text = invoke("inspect", shop)
    assert "\x1b" not in text
    for expected in ("50.0% unknown", r"'<b>\x1b' 75.0%", "ids for 2 values", "min 10 and max 50, with the median 20"):
        assert expected in text
    assert "2 buckets, divided at 2.5" in text


def test_the_report_shows_values_as_text(shop, tmp_path):
    invoke("report", shop, "--output", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    for expected in (r"<td>&lt;b&gt;\x1b</td>", "<td>90210</td>", "<td>(unknown)</td>", "ids for 2 values"):
        assert expected in page


def test_head_decodes_ids_on_request(shop):
    def head(*options):
        lines = invoke("head", shop, "--split", "test", *options).splitlines()
        return [[json.loads(line)[name] for name in ("city", "zip", "kind")] for line in lines]

    assert head() == [[2, 2, 0], [0, 2, 1]]
    assert head("--decode") == [["Oslo", -7, "a"], [None, -7, "b"]]
    with pytest.raises(ConfigError, match="--decode needs a dataset with a manifest"):
        invoke("head", shop / "train-*", "--decode")


def test_the_files_decide_whether_a_vocabulary_extends_another(project, other):
    first = build(project, {"word": WORD}, {"word": list("bba")})
    longer = build(other, {"word": WORD}, {"word": list("bbbaacdefghi")})
    appended = invoke_json("diff", first, longer)
    assert appended["vocabularies"] == [
        {"feature": "word", "relation": "appended", "sizes": [3, 10], "count": 7, "values": list("cdefg")}
    ]
    assert (appended["refitted"], [item["compatible"] for item in appended["spec"]]) == ([], [True])
    assert "7 values appended to its vocabulary: 'c', 'd', 'e', 'f', 'g' and 2 more." in invoke("diff", first, longer)
    assert "lacks 7 values at the end of its vocabulary" in invoke("diff", longer, first)


def test_vocabularies_that_grew_apart_from_one_origin_are_unrelated(project, other):
    versions = []
    for place, words in ((project, "c"), (other, "de")):
        build(place, {"word": WORD}, {"word": list("bba")})
        versions.append(build(place, {"word": WORD}, {"word": list(words)}))
    found = invoke_json("diff", *versions)
    assert (found["refitted"], [item["compatible"] for item in found["spec"]]) == (["word"], [False])


def test_records_are_matched_by_values_and_not_by_ids(project, other):
    features = {"user": WORD, "word": WORD, "x": SCALED}
    before = build(project, features, {"user": list("bcd"), "word": list("ppq"), "x": [1, 2, 3]}, key="user")
    after = build(other, features, {"user": list("abcde"), "word": list("qpqqq"), "x": [9, 1, 2, 3, 9]}, key="user")
    found = invoke_json("diff", before, after)
    assert found["records"] == {"added": 2, "removed": 0, "changed": 1, "unchanged": 2, "moved": 0}
    assert found["refitted"] == ["user", "word", "x"]
    assert "That leaves out 'x', since the two fits differ." in invoke("diff", before, after)


def test_a_key_with_unknown_values_matches_nothing(project):
    features = {"user": {"type": "string", "vocabulary": {"max_size": 1}}}
    versions = [build(project, features, {"user": list(users)}, key="user") for users in ("abc", "axyz")]
    assert invoke_json("diff", *versions)["records"] is None
    assert "fitting may have stored different values of 'user' alike" in invoke("diff", *versions)


NUMBERS = {
    "x": SCALED,
    "steps": {"type": "int64", "scale": "minmax"},
    "gaps": SCALED | {"fill": "mean"},
    "binned": {"type": "float32", "buckets": 20, "column": "x"},
    "pair": SCALED | {"shape": [2], "column": ["steps", "x"]},
}


def numbers(seed, shift=0.0, count=4000):
    random = np.random.default_rng(seed)
    steps = random.integers(1000, 1004, count)
    steps[0] = 1010 + seed
    return {
        "x": (random.normal(size=count) + shift).round(3),
        "steps": steps,
        "gaps": np.where(random.random(count) < 0.4, "", random.normal(size=count).round(3).astype(str)),
    }


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    return build(Project(tmp_path_factory.mktemp("measured")), NUMBERS, numbers(0))


def test_another_fit_of_the_same_population_shows_no_drift(measured, project):
    after = build(project, NUMBERS, numbers(1))
    assert invoke_json("diff", measured, after)["refitted"] == list(NUMBERS)
    assert drifts(measured, after) == {}


def test_the_same_values_without_a_fit_show_no_drift(measured, project):
    features = {"x": "float32", "steps": "int64", "binned": {"type": "float32", "buckets": [0], "column": "x"}}
    assert drifts(measured, build(project, features, numbers(0))) == {}


def test_a_shift_that_a_refit_hides_is_drift(measured, project, tmp_path):
    after = build(project, NUMBERS, numbers(1, shift=1))
    distance = pytest.approx(0.383, abs=0.06)  # Between normals one deviation apart.
    assert drifts(measured, after) == {
        "x": ("values", distance),
        "binned": ("values", distance),
        "pair": ("values at position 1", distance),
    }
    invoke("diff", measured, after, "--output", tmp_path / "page.html")
    assert ">1,011<" in (tmp_path / "page.html").read_text()  # The largest of `steps`.


def test_max_drift_sees_through_a_refit(project):
    project.config(NUMBERS, checks={"max_drift": 0.1, "allow_spec_change": True})
    for seed in (0, 1):
        write(project, numbers(seed))
        assert project.night(refit=True)["status"] == "built"
    write(project, numbers(2, shift=1))
    with pytest.raises(CheckError, match="the values of 'x' have drifted"):
        project.night(refit=True)


def test_the_drift_of_a_vocabulary_is_that_of_its_values(project, other):
    features = {"same": WORD, "rare": WORD, "swapped": WORD, "renamed": WORD}
    versions = []
    for seed, place in enumerate((project, other)):
        random = np.random.default_rng(seed)
        columns = {
            "same": random.integers(10, size=3000),
            "rare": random.integers(10**9, size=3000),
            "swapped": (random.random(3000) < 0.8) ^ bool(seed),
            "renamed": random.integers(200, size=3000) + 1000 * (seed + 1),
        }
        versions.append(build(place, features, columns))
    assert drifts(*versions) == {"swapped": ("values", pytest.approx(0.6, abs=0.04)), "renamed": ("values", 1)}


def test_a_jump_in_unknown_values_is_drift(project):
    features = {"word": {"type": "string", "vocabulary": {"max_size": 100}}}
    before = build(project, features, {"word": np.arange(2000) % 100})
    after = build(project, features, {"word": np.arange(2000) % 125})
    assert drifts(before, after) == {"word": ("unknown values", 0.2)}


def test_a_wide_vector_that_is_mostly_filled_shows_no_drift(project, other):
    features = {"wide": {"type": "float32", "shape": [80], "column": "c0..c79", "fill": "mean"}}
    versions = []
    for seed, place in enumerate((project, other)):
        random = np.random.default_rng(seed)
        cells = np.where(random.random((80, 6000)) < 0.9, "", random.normal(size=(80, 6000)).round(2).astype(str))
        versions.append(build(place, features, {f"c{number}": column for number, column in enumerate(cells)}))
    assert drifts(*versions) == {}
