import json
from collections import Counter

import numpy as np
import pytest

from shardmill.statistics import sample
from tests.support import TINY, image_file, noise


def assert_distribution(found, values):
    assert found["count"] == len(values)
    assert found["mean"] == pytest.approx(np.mean(values), rel=1e-5)
    assert found["std"] == pytest.approx(np.std(values), rel=1e-5)
    ranks = np.maximum(np.arange(101) - 1e-9, 0)  # Where p% is a whole count, rounding must not add one.
    assert found["percentiles"] == np.percentile(values, ranks, method="inverted_cdf").tolist()
    assert found["histogram"]["counts"] == np.histogram(values, found["histogram"]["edges"])[0].tolist()


def assert_matches_numpy(built):
    """The sample is the head of the shuffled split."""
    for split, statistics in built.statistics.items():
        examples = built.examples(split)
        assert statistics["records"] == len(examples)
        for name, found in statistics["features"].items():
            values = [example[name][0] for example in examples if name in example]
            head = [example[name][0] for example in examples[: statistics["sample_records"]] if name in example]
            assert (found["missing"], found["values"]) == (len(examples) - len(values), len(values))
            if classes := built.manifest["features"][name].get("classes"):
                assert found["classes"] == dict(zip(classes, np.bincount(values, minlength=len(classes)), strict=True))
            elif values and isinstance(values[0], bytes):
                counts = Counter(value.decode() for value in head)
                assert found["sampled"]["frequent"]["distinct"] == len(counts)
                top = sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:24]
                assert found["sampled"]["frequent"]["top"] == list(map(list, top))
            elif head:
                assert (found["min"], found["max"]) == (np.min(values), np.max(values))
                assert_distribution(found["sampled"]["values"], head)


def test_taxi(taxi):
    assert_matches_numpy(taxi)
    train, test = taxi.statistics["train"], taxi.statistics["test"]
    assert 9_500 < train["sample_records"] < 10_500 < train["records"]
    assert test["sample_records"] == test["records"]
    assert sum(split["features"]["trip_seconds"]["defaulted"] for split in (train, test)) == 6


def test_penguins(project, public_data):
    measures = {name: {"type": "float32", "optional": True} for name in ("bill_length_mm", "body_mass_g")}
    features = measures | {"species": "label", "island": "string", "year": "int64"}
    source = {"format": "csv", "paths": str(public_data / "penguins" / "penguins.csv")}
    built = project.build(features, source, shuffle=True)
    assert_matches_numpy(built)
    found = built.statistics["train"]["features"]
    assert found["species"]["classes"] == {"Adelie": 152, "Chinstrap": 68, "Gentoo": 124}
    assert [found["body_mass_g"][key] for key in ("missing", "min", "max")] == [2, 2700, 6300]


@pytest.mark.parametrize("shuffle", [True, False])
def test_workers_chunks_and_shards_change_nothing(project, monkeypatch, shuffle):
    monkeypatch.setattr(sample, "_MOST_RECORDS", 300)
    zeros = ["0.0", "-0.0", ""]
    project.write("data.csv", "n,x,ids\n" + "".join(f"{n},{zeros[n % 3]},{'7 ' * (n % 5)}\n" for n in range(3000)))
    features = {"n": "int64", "x": {"type": "float32", "optional": True}, "ids": {"type": "int64", "shape": [None]}}
    texts = set()
    for shards, options in ((1, {"workers": 1}), (7, {"workers": 3, "tuning": TINY})):
        project.config(features, shuffle=shuffle, splits={"a": 0.7, "b": 0.3}, shards=shards)
        built = project.run(**options)
        texts.add(built.files()["statistics.json"])
    assert len(texts) == 1
    assert 250 < built.statistics["a"]["sample_records"] < 350
    assert 1300 < built.statistics["a"]["features"]["n"]["sampled"]["values"]["percentiles"][50] < 1700


def test_every_type(project):
    project.write("a.png", image_file(noise(10, 20, 3)))
    project.write("b.jpg", image_file(noise(30, 40, 3), "JPEG"))
    rows = [
        {"f": "inf", "ok": True, "tags": ["a", "b"], "raw": [1, 200], "big": -(2**63), "image": "a.png", "d": 1e300},
        {"f": 2.5, "ok": True, "tags": [], "raw": [7], "big": 2**63 - 1, "image": "b.jpg", "d": -1e300},
        {"f": "bad", "ok": False, "tags": ["a"], "raw": [0], "big": 0, "image": "a.png", "d": 0},
    ]
    project.write("data.jsonl", "\n".join(map(json.dumps, rows)))
    features = {
        "f": "float32",
        "ok": "bool",
        "tags": {"type": "label", "shape": [None], "first_id": 1},
        "raw": {"type": "raw", "dtype": "uint8", "shape": [None]},
        "big": "int64",
        "image": "image",
        "d": {"type": "raw", "dtype": "float64"},
    }
    built = project.build(features, {"format": "jsonl", "paths": "data.jsonl"}, max_rejects=1)
    found = built.statistics["train"]["features"]
    ends = {name: (item.get("min"), item.get("max")) for name, item in found.items()}
    assert (ends["f"], ends["raw"], ends["big"]) == ((2.5, 2.5), (1, 200), (-(2**63), 2**63 - 1))
    assert (found["f"]["not_finite"], found["d"]["sampled"]["values"]["std"]) == (1, 1e300)
    assert (found["ok"]["classes"], found["tags"]["classes"]) == ({"false": 0, "true": 2}, {"a": 1, "b": 1})
    for name, aspect, expected in [
        ("tags", "lengths", [0, 2]),
        ("raw", "lengths", [1, 2]),
        ("image", "widths", [20, 40]),
    ]:
        assert found[name]["sampled"][aspect]["percentiles"][::100] == expected


@pytest.mark.parametrize("shuffle", [True, False])
def test_large_records_give_a_small_sample_that_is_never_empty(project, monkeypatch, shuffle):
    monkeypatch.setattr("shardmill.statistics.sample._USUAL_BYTES", 500)
    monkeypatch.setattr("shardmill.statistics.sample._MOST_BYTES", 2500)
    project.write("data.csv", "text\n" + "".join(f"{n:01000}\n" for n in range(200)))
    built = project.build({"text": "string"}, shuffle=shuffle)
    assert built.statistics["train"]["sample_records"] == 2
    assert project.run(tuning=TINY).statistics == built.statistics
