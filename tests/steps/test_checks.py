import os
import re

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from shardmill import CheckError, ConfigError
from shardmill.transforms import ReadSources, WriteDataset
from tests.support import invoke_json, run_cli

FEATURES = {"id": "int64", "x": {"type": "float32", "default": 0}, "pet": {"type": "label", "classes": ["cat", "dog"]}}
CHECKS = {"min_records": 100, "max_count_change": "20%", "max_missing": "10%", "max_drift": 0.2}


def export(project, ids=range(1000), x=lambda n: n % 10):
    project.write("data.csv", "id,x,pet\n" + "".join(f"{n},{x(n)},cat\n" for n in ids))


@pytest.fixture
def guarded(project):
    export(project)
    project.config(FEATURES, key="id", splits={"train": 0.8, "test": 0.2}, checks=CHECKS)
    project.night()
    return project


@pytest.mark.parametrize(
    ("data", "overrides", "figures"),
    [
        ({"ids": range(90)}, {}, "min_records: the dataset has 90 records, and needs 100."),
        ({"ids": range(999)}, {"checks.min_records.test": 500}, "min_records: split test has"),
        ({"ids": range(500)}, {}, "the dataset went from 1,000 to 500 records (-50.0%), and the limit is 20%."),
        ({"x": lambda n: n % 10 if n % 7 else ""}, {}, "'x' is missing in 14.3% of the dataset, and the limit is 10%."),
        ({"x": lambda n: n % 10 + 5}, {}, "max_drift: the values of 'x' have drifted by"),
        ({"x": lambda n: n % 10 if n % 3 else "inf"}, {}, "the NaNs and infinities of 'x' have drifted by"),
        ({"ids": range(5000, 6000)}, {"checks.max_drift.id": 0.5}, "'id' have drifted by 100.0% in split"),
        ({}, {"features.x": "int64"}, "allow_spec_change: Feature 'x' was float32, and is now int64."),
    ],
)
def test_each_check(guarded, data, overrides, figures):
    good = guarded.latest.folder
    export(guarded, **data)
    with pytest.raises(CheckError, match=re.escape(figures)):
        guarded.night(overrides=overrides)
    assert guarded.latest.folder == good


@pytest.mark.parametrize("lost", ["latest", "latest/statistics.json"])
def test_checks_hold_when_the_last_version_has_lost_something(guarded, lost):
    os.remove(guarded.output / lost)
    export(guarded, range(500))
    with pytest.raises(CheckError, match="max_count_change"):
        guarded.night()


def test_what_passes(guarded):
    export(guarded, range(5000, 6100))
    grown = {"features.pet.classes": ["cat", "dog", "eel"], "features.one": {"type": "int64", "value": 1}}
    assert guarded.night(overrides=grown)["warnings"] == []
    summary = guarded.night(overrides={"checks.allow_spec_change": True})
    assert summary["warnings"] == ["Feature 'one' was removed.", "Feature 'pet' has lost classes: 'eel'."]


def test_a_failed_version_can_be_looked_at_until_the_next_build(guarded):
    export(guarded, range(500))
    result = run_cli("build", "config.yaml", "--force", cwd=guarded.folder)
    assert result.returncode == 1
    assert "(-50.0%)" in result.stderr
    assert "out/failed" in result.stderr
    assert invoke_json("inspect", guarded.output / "failed")["records"] == 500
    assert invoke_json("diff", guarded.output, guarded.output / "failed")["records"]["removed"] == 500
    assert [(item["latest"], item["failed"]) for item in invoke_json("versions", guarded.output)] == [(1, 0), (0, 1)]
    export(guarded)
    assert guarded.night()["status"] == "unchanged"
    assert sorted(os.listdir(guarded.output)) == [".cache", guarded.latest.folder.name, "latest"]


def test_another_dataset_is_replaced_only_by_force(project):
    export(project)
    project.config(FEATURES)
    first = project.night()["version"]
    assert project.night(overrides={"name": "renamed"}, dry_run=True)["status"] == "planned"
    config = project.config({"id": "int64", "kind": {"type": "string", "column": "pet"}}, name="other", keep=1)
    with pytest.raises(ConfigError, match="holds the dataset 'test', which has other features than 'other'"):
        project.night()
    with pytest.raises(ConfigError, match="holds the dataset 'test'"):
        beam.Pipeline(FnApiRunner()) | ReadSources(config) | WriteDataset(config)
    assert project.latest.folder.name == first
    assert project.night(force=True)["pruned"] == [first]
