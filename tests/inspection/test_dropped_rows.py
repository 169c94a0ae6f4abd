"""Every command accounts for the rows that a config drops, and copes with features that are not stored."""

import json
import shutil

import pytest

import shardmill
from shardmill.cli import display
from tests.support import Project, invoke, invoke_json

FEATURES = {"id": {"type": "int64", "store": False}, "code": {"type": "string", "store": False}, "n": "int64"}
RULES = {
    "key": "id",
    "split_by": "code",
    "splits": {"train": 0.5, "test": 0.5},
    "max_rejects": 1,
    "dedupe": {"by": "id"},
}
COUNTS = {"rows_read": 23, "records": 15, "rejected": 1, "dropped": {"where": 5, "duplicate": 2}}
SENTENCE = "23 rows read, 15 written, 1 rejected, 5 dropped by `where`, 2 dropped as duplicates."


def said(*command):
    """What a command tells stderr."""
    with display.console.capture() as captured:
        invoke(*command)
    return captured.get()


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """A version with only `dedupe`, then one with `where` too, and what the second build said."""
    project = Project(tmp_path_factory.mktemp("nights"))
    project.write("data.csv", "id,code,n\n" + "".join(f"{n},{n},{n}\n" for n in [*range(20), 18, 19]) + "20,x,20\n")
    before = project.build(FEATURES, **RULES).folder
    summary = said("build", project.config(FEATURES, where="code::int >= 5", **RULES), "--workers", 1)
    return before, project.latest.folder, summary


def test_build_inspect_and_verify(nights):
    before, after, summary = nights
    assert SENTENCE in summary
    assert "`where` " in summary.partition("because")[2]
    assert SENTENCE in invoke("inspect", after)
    assert SENTENCE in said("verify", after)
    for command in ("inspect", "verify"):
        assert invoke_json(command, after).items() >= COUNTS.items()
    assert invoke_json("inspect", before)["dropped"] == {"duplicate": 2}


def test_versions(nights):
    _, after, _ = nights
    [listed] = [item for item in invoke_json("versions", after.parent) if item["latest"]]
    assert listed.items() >= COUNTS.items()
    assert f"{after.name} 23 1 5 where, 2 duplicate 15 " in " ".join(invoke("versions", after.parent).split())


def test_report(nights, tmp_path):
    invoke("report", nights[1], "--output", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert '<code>where</code></td><td class="number">5</td><td class="number">21.7%</td>' in page
    assert "<b>7</b>rows dropped" in page


def test_diff_counts_rows_and_cannot_match_by_a_key_that_is_not_stored(nights, tmp_path):
    before, after, _ = nights
    found = invoke_json("diff", before, after)
    assert found["rows"] == [{"rows_read": 23, "records": 21, "rejected": 0, "dropped": {"duplicate": 2}}, COUNTS]
    assert found["records"] is None
    text = " ".join(invoke("diff", before, after, "--output", tmp_path / "page.html").split())
    assert "dropped by `where` none 5 +5" in text
    assert "Records cannot be matched by `key`, since they do not store 'id'." in text
    assert '<code>where</code></td><td class="number">none</td>' in (tmp_path / "page.html").read_text()


def test_readers_see_only_what_is_stored(nights):
    _, after, _ = nights
    assert list(json.loads((after / "features.json").read_text())["featuresDict"]["features"]) == ["n"]
    assert list(json.loads(invoke("head", after, "-n", 1))) == ["n"]
    assert sorted(row["n"] for split in ("train", "test") for row in shardmill.load(after, split)) == [*range(5, 20)]


def test_a_reason_from_a_later_release_is_counted_too(nights, tmp_path):
    copy = shutil.copytree(nights[1], tmp_path / "copy")
    manifest = json.loads((copy / "manifest.json").read_text()) | {"dropped": {"too_long": 4, "odd\x1b": 3}}
    (copy / "manifest.json").write_text(json.dumps(manifest))
    assert "1 rejected, 4 dropped as too long, 3 dropped as 'odd\\x1b'." in invoke("inspect", copy)


def test_a_config_with_no_rule_speaks_of_none(project):
    project.write("data.csv", "n\n1\n2\n")
    assert "2 rows read, 2 written, 0 rejected.\n" in said("build", project.config({"n": "int64"}), "--workers", 1)
    out = project.output
    for command in (["inspect", out], ["verify", out], ["versions", out], ["diff", out, out]):
        text = invoke(*command) + invoke(*command, "--json")
        assert "dropped" not in text
        assert "rows_read" not in text
