"""Held-out records that are copies of training records."""

import os
import shutil

import pytest

from shardmill.inspection import copies, remarks
from shardmill.inspection.copies import Budget, Overlap, find_copies
from shardmill.inspection.subject import open_subject
from tests.support import Project, invoke, invoke_json

ROWS = {"train": range(3000), "test": [*range(2990, 3088), 5, 5], "validation": range(-50, 0)}


@pytest.fixture(scope="module", params=["none", "gzip"])
def version(request, tmp_path_factory):
    """Its records have 1 kB, so that each shard of `train` is read in two parts."""
    project = Project(tmp_path_factory.mktemp("copies"))
    for split, numbers in ROWS.items():
        project.write(f"{split}.csv", "text\n" + "".join(f"{n:01000}\n" for n in numbers))
    sources = [{"format": "csv", "paths": f"{split}.csv", "split": split} for split in ROWS]
    return project.build({"text": "string"}, sources, compression=request.param, shards=2).folder


def remarks_about_copies(version, thorough):
    found = remarks.remarks_on(open_subject([str(version)]), thorough=thorough)
    return [str(remark) for remark in found if "every stored feature" in remark.text]


def test_copies_are_counted_exactly(version, each_codec):
    found = find_copies(open_subject([str(version)]), copies.QUICK)
    assert found == [Overlap("test", 12, 100, 3000, True), Overlap("validation", 0, 50, 3000, True)]


def test_inspect_and_report_remark_on_them(version, tmp_path):
    start = "Of the 100 records of test, 12 (12.0%) equal a record of train in every stored feature. Such copies"
    assert invoke_json("inspect", version)["remarks"][0].startswith(start)
    invoke("report", version, "--output", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert start in page
    assert "<code>checks.max_overlap</code>" in page


def test_reading_stops_at_the_budget(version, tmp_path):
    copy = shutil.copytree(version, tmp_path / "copy")
    os.remove(max(copy.glob("train-*")))
    test, _ = find_copies(open_subject([str(copy)]), Budget(records=10**6, bytes=500_000))
    assert (test.copies, test.compared, test.is_exact) == (2, 100, False)
    assert test.compared_in_train < 1500
    assert "A shard cannot be read, so the splits were not compared." in invoke("inspect", copy)


def test_a_partial_comparison_says_so(version, monkeypatch):
    monkeypatch.setattr(remarks, "THOROUGH", Budget(records=200, bytes=10**9))
    [remark] = remarks_about_copies(version, thorough=True)
    assert "test, 2 (2.0%) equal one of the first 200 of train in every stored feature." in remark
    for name in ("THOROUGH", "QUICK"):
        monkeypatch.setattr(remarks, name, Budget(records=20, bytes=10**9))
    assert remarks_about_copies(version, thorough=False) == []
    [remark] = remarks_about_copies(version, thorough=True)
    assert remark.startswith("Of the first 10 records of test, none equals one of the first 20 of train")
    assert remark.endswith("The rest were not compared.")
