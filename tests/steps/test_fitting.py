"""Vocabularies, fills, scales and buckets, within one build."""

import json
import statistics
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import shardmill
from shardmill import ConfigError, DataError, DataLossError
from shardmill.shards.verify import verify_version
from shardmill.steps.fit import quantiles
from shardmill.steps.fit.moments import moments_of
from shardmill.versions.locate import open_version
from tests.support import TINY

JSONL = {"format": "jsonl", "paths": "data.jsonl"}


def build(project, feature, train, test=(), **keys):
    """The one feature `x`. Gives its stored values in each split."""
    rows = [{"x": x, "part": "train"} for x in train] + [{"x": x, "part": "test"} for x in test]
    project.write("data.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    built = project.build({"x": feature}, JSONL, split_from="part", **keys)
    assert verify_version(open_version(str(built.folder))) == []
    return [[example.get("x") for example in built.examples(split)] for split in ("train", "test")[: 1 + bool(test)]]


def vocabulary(project):
    return shardmill.load(project.output).vocabulary("x")


def test_ids_go_by_frequency_and_then_by_value_and_unknown_is_zero(project):
    train, test = build(project, {"type": "string", "vocabulary": True}, [*"bcbaé", "a\nb"], [*"zzza"])
    assert vocabulary(project) == [None, "b", "a", "a\nb", "c", "é"]
    assert (train, test) == ([[1], [4], [1], [2], [5], [3]], [[0], [0], [0], [2]])
    assert project.latest.manifest["features"]["x"]["size"] == 6
    assert [project.latest.statistics[split]["features"]["x"]["unknown"] for split in ("train", "test")] == [0, 3]
    assert [row["x"] for row in shardmill.load(project.output, "test")] == [0, 0, 0, 2]


def test_integers_tie_in_numeric_order_and_an_absent_value_stays_absent(project):
    [train] = build(project, {"type": "int64", "vocabulary": True, "optional": True}, [256, -1, None, 1, 0, 0])
    assert (vocabulary(project), train) == ([None, 0, -1, 1, 256], [[4], [2], None, [3], [1], [1]])


@pytest.mark.parametrize(
    ("options", "kept"), [({"min_count": 2}, "abc"), ({"max_size": 2}, "ab"), ({"min_count": 9}, "")]
)
def test_each_item_of_a_list_counts(project, options, kept):
    words = {"type": "string", "shape": [None], "separator": " ", "vocabulary": options}
    [train] = build(project, words, ["a a a d", "", "c b", "b c"] + [f"w{n}" for n in range(100)], tuning=TINY)
    assert vocabulary(project) == [None, *kept]
    assert train[:3] == [[kept.find(word) + 1 for word in text] for text in ("aaad", "", "cb")]


@pytest.mark.parametrize("keys", [{}, {"dedupe": {"by": "x"}}, {"where": "x is distinct from 'c'"}], ids=str)
def test_an_absent_string_is_not_counted(project, keys):
    [train] = build(project, {"type": "string", "vocabulary": True, "optional": True}, [None, "b", None, "a"], **keys)
    assert (vocabulary(project), train) == ([None, "a", "b"], [None, [2], None, [1]])


def test_an_empty_default_is_a_value(project):
    assert build(project, {"type": "string", "vocabulary": True, "default": ""}, [None, ""]) == [[[1], [1]]]
    assert vocabulary(project) == [None, ""]


def test_only_the_records_of_fit_on_count(project):
    rows = ["a,1,x,fit", "a,3,x,fit", "a,3,x,fit", "dropped,50,y,fit", "rejected,junk,z,fit", "other,70,w,train"]
    project.write("data.csv", "s,n,kind,part\n" + "\n".join(rows))
    features = {
        "s": {"type": "string", "vocabulary": True},
        "n": {"type": "float32", "scale": "minmax"},
        "kind": "label",
    }
    keys = {"where": "n <> 50", "dedupe": True, "max_rejects": 1, "split_from": "part", "fit_on": "fit"}
    built = project.build(features, **keys)
    data = shardmill.load(project.output)
    assert (data.vocabulary("s"), data.vocabulary("kind")) == ([None, "a"], ["w", "x", "z"])
    assert (built.column("n", "fit"), built.column("n")) == ([0, 1], [34.5])


@pytest.mark.parametrize(
    ("options", "train", "test"),
    [
        ({"fill": "mean"}, [1, 3, 2, 6], [3, 9]),
        ({"fill": "median", "min": 0}, [1, 2, 2, 6], [2, 9]),
        (
            {"fill": "median", "scale": "standard"},
            np.array([-2, -1, -1, 3]) / (14 / 3) ** 0.5,
            np.array([-1, 6]) / (14 / 3) ** 0.5,
        ),
        ({"default": 11, "scale": "minmax"}, [0, 1, 0.1, 0.5], [1, 0.8]),
        ({"fill": "mean", "buckets": 2}, [0, 1, 1, 1], [1, 1]),
        ({"default": 0, "buckets": [1, 6.5]}, [1, 0, 1, 1], [0, 2]),
    ],
    ids=str,
)
def test_numbers(project, options, train, test):
    found = build(project, {"type": "float32"} | options, [1, None, 2, 6], [None, 9])
    assert [np.ravel(values).tolist() for values in found] == [np.float32(train).tolist(), np.float32(test).tolist()]


def test_whole_numbers_can_be_scaled_and_bucketed(project):
    scaled = {"type": "int64", "scale": "standard", "optional": True}
    assert build(project, scaled, [10**15, None, 10**15 + 2]) == [[[-1], None, [1]]]
    assert shardmill.load(project.output)[0]["x"].dtype == np.float32
    assert build(project, {"type": "int64", "buckets": [2**60 + 1]}, [2**60, 2**60 + 1], output="b") == [[[0], [1]]]


def test_a_listed_boundary_is_met_in_float32(project):
    assert build(project, {"type": "float32", "buckets": [0.7]}, [0.69, 0.7]) == [[[0], [1]]]
    assert project.latest.manifest["features"]["x"]["size"] == 2


def test_a_vector_is_fitted_by_position(project):
    rows = [[0, 5, 100], [None, 5, 300], [4, 5, None], None, [1, 2]]
    feature = {"type": "float32", "shape": [3], "fill": "median"}
    train, test = build(project, feature | {"scale": "standard"}, rows, [[2, 6, 200]], max_rejects=1)
    assert (train, test) == ([[-1, 0, -1], [0, 0, 1], [1, 0, 0], [0, 0, 0]], [[0, 1, 0]])
    steps = {"type": "float32", "shape": [None, 2], "buckets": 2}
    assert build(project, steps, [[[1, 40], [2, 30]], [], [[3, 20], [4, 10]]], output="b") == [
        [[0, 1, 0, 1], [], [1, 0, 1, 0]]
    ]


def test_an_infinity_is_a_reject_and_no_value_at_all_is_an_error(project):
    assert build(project, {"type": "float32", "scale": "minmax"}, [1, "inf", 3], max_rejects=1) == [[[0], [1]]]
    assert project.latest.rejects[0]["reason"] == "is infinite, so it cannot be fitted"
    with pytest.raises(DataError, match="'x' has no values in the split `fit_on`"):
        build(project, {"type": "float32", "fill": "median"}, [None], [1], output="b")
    with pytest.raises(DataError, match="has no records to fit the vocabulary of 'x' on"):
        build(project, {"type": "string", "vocabulary": True}, [], ["a"], output="b")
    with pytest.raises(DataError, match="1 reject in 1 row"):
        build(project, {"type": "float32", "scale": "minmax"}, ["junk"], output="b")


@given(
    arrays(np.float32, (7, 2), elements=st.floats(width=32, allow_nan=False, allow_infinity=False)), st.integers(1, 6)
)
def test_sums_are_exact(matrix, middle):
    moments = moments_of(matrix[:middle]).merge(moments_of(matrix[middle:]))
    columns = [[Fraction(float(value)) for value in column] for column in matrix.T]
    assert moments.means() == tuple(float(statistics.mean(column)) for column in columns)
    assert moments.deviations() == pytest.approx([statistics.pstdev(column) for column in columns], rel=1e-15, abs=0)


@pytest.mark.parametrize("key", [[], ["n"]])
def test_past_the_limit_quantiles_come_from_a_sample_that_chunks_cannot_change(project, monkeypatch, key):
    monkeypatch.setattr(quantiles, "MOST_VALUES", 300)
    monkeypatch.setattr(quantiles, "_LEAST_ROWS", 1)
    project.write("data.csv", "n,s\n" + "".join(f"{n},w{n * n % 211}\n" for n in range(1500)))
    features = {
        "n": {"type": "int64", "buckets": 4},
        "x": {"type": "float32", "column": "n", "fill": "median", "scale": "standard"},
        "s": {"type": "string", "vocabulary": {"max_size": 20}},
    }
    whole = project.build(features, key=key, shuffle=True)
    [boundaries] = whole.manifest["features"]["n"]["fitted"]["boundaries"]
    assert boundaries == pytest.approx([375, 750, 1125], abs=150)
    assert boundaries != np.quantile(np.arange(1500), [0.25, 0.5, 0.75]).tolist()
    for stash_on_disk in (True, False):
        assert project.run(tuning=TINY, workers=3, refit=True, stash_on_disk=stash_on_disk).files() == whole.files()


def test_a_damaged_vocabulary_is_found_and_never_built_on(project):
    build(project, {"type": "string", "vocabulary": True}, ["cat"])
    [path] = project.latest.folder.glob("vocabulary-*")
    path.write_bytes(path.read_bytes().replace(b"cat", b"rat"))
    assert "is missing or damaged" in verify_version(open_version(str(project.output)))[0]
    with pytest.raises(DataLossError, match=r"(?s)The vocabulary of 'x' in .* is missing or damaged.*--refit"):
        project.night(force=True)
    project.night(refit=True, overrides={"keep": 1})
    assert (vocabulary(project), path.parent.exists()) == ([None, "cat"], False)


def test_ids_that_a_list_cannot_give(project):
    project.write("data.csv", "x,y,z\na,a,a\n")
    project.build({"x": {"type": "label", "first_id": 2}, "y": {"type": "label", "first_id": -1}, "z": "string"})
    assert vocabulary(project) == [None, None, "a"]
    for name, message in {"y": "cannot index a list", "z": "neither a feature with a `vocabulary` nor a label"}.items():
        with pytest.raises(ConfigError, match=message):
            shardmill.load(project.output).vocabulary(name)


@pytest.mark.parametrize(
    ("feature", "keys", "message"),
    [
        ({"type": "float32", "vocabulary": True}, {}, "for a string or an int64"),
        ({"type": "string", "vocabulary": True, "hash_buckets": 3}, {}, "Keep one"),
        ({"type": "string", "vocabulary": 100}, {}, "this is true, or keys such as"),
        ({"type": "string", "vocabulary": True, "size": 9}, {}, "the build works out `size`"),
        ({"type": "string", "vocabulary": True, "store": False}, {}, "changes only what is stored"),
        ({"type": "float32", "scale": "standard", "buckets": 3}, {}, "Keep one"),
        ({"type": "float32", "fill": "mean", "default": 0}, {}, "Remove `default`"),
        ({"type": "int64", "fill": "mean"}, {}, "a float32"),
        ({"type": "float32", "buckets": [2, 1]}, {}, "in rising order"),
        ({"type": "float32", "buckets": 1}, {}, "from 2 to"),
        ({"type": "float32", "buckets": 2, "default": ".nan"}, {}, "Use `fill`"),
        ({"type": "float32", "scale": "minmax"}, {"fit_on": "trian"}, "Did you mean 'train'"),
        ({"type": "float32", "scale": "minmax"}, {"fit_from": "absent"}, "`fit_from`: .*absent"),
    ],
)
def test_options_that_do_not_fit(project, feature, keys, message):
    project.write("data.csv", "x\n1\n")
    with pytest.raises(ConfigError, match=message):
        project.build({"x": feature, "y": {"type": "int64", "value": 1}}, **keys)
