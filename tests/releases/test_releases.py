"""What each release made must be made again, and must open, today. `record.py` wrote the folders beside this file."""

import json
import shutil
from pathlib import Path

import pytest

import shardmill
from shardmill.reader.ops.lanes import shuffle
from shardmill.shards import access
from tests.releases.record import PIPELINES, as_json, copy_configs, day_of_orders, day_of_visits, serve, write_orders
from tests.support import invoke_json

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/fingerprints.json"))
RECORDED = "2027-01-01"
RENAMED = {("91773c5", "jobs/detection.yaml"): "jobs/objects.yaml"}
"""Where a released config is now, if another has taken its name."""
RECOMPRESSED = {"digits.yaml": "777c47cf2701017a9e4263882fbaeaa4"}
"""The changelog says why gzip shards have other bytes."""


def recorded(file):
    """A case for each entry of that file in each release."""
    return [
        pytest.param(release, name, entry, id=f"{release.name}-{name}")
        for release in RELEASES
        for name, entry in json.loads((release / file).read_text()).items()
    ]


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    return copy_configs(tmp_path_factory.mktemp("configs"), *Path(__file__).parent.glob("jobs/*.*"))


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def nightly(request, tmp_path):
    return shutil.copytree(request.param / "nightly", tmp_path / "nightly", symlinks=True)


@pytest.fixture(params=[item for item in RELEASES if (item / "fitted").exists()], ids=lambda release: release.name)
def fitted(request, tmp_path):
    return shutil.copytree(request.param / "fitted", tmp_path / "fitted", symlinks=True)


def test_there_are_releases_to_compare_with():
    assert {"91773c5", "96ec01d"} <= {release.name for release in RELEASES}


@pytest.mark.parametrize(("release", "name", "fingerprint"), recorded("fingerprints.json"))
def test_a_released_config_keeps_its_fingerprint(configs, tmp_path, release, name, fingerprint):
    config = configs[RENAMED.get((release.name, name), name)]
    assert shardmill.build(config, output=tmp_path, date=RECORDED)["fingerprint"] == RECOMPRESSED.get(name, fingerprint)


@pytest.mark.parametrize(("release", "name", "saved"), recorded("states.json"))
def test_a_released_state_resumes(release, name, saved):
    reads_a_version = bool(saved["state"]["versions"])
    data = shardmill.load(release / "nightly" / "out", state=saved["state"]) if reads_a_version else None
    iterator = iter(PIPELINES[name](data))
    iterator.load_state_dict(saved["state"])
    assert iterator.state_dict() == saved["state"]
    assert saved["rest"]
    assert [as_json(element) for element in iterator] == saved["rest"]


def test_every_released_version_verifies(nightly):
    versions = sorted(nightly.glob("out/2*"))
    assert [invoke_json("verify", version)["records"] for version in versions] == [20, 40, 60]


def test_a_released_rollback_still_holds(nightly):
    summary = shardmill.build(nightly / "config.yaml")
    assert (summary["status"], summary["records"]) == ("held", 40)


def test_a_released_rollback_still_refuses_its_file_beside_new_ones(nightly):
    (nightly / "days" / "3.csv").write_text(day_of_visits(3, ["ant"]))
    with pytest.raises(shardmill.CheckError, match=r"still holds 'days/2\.csv'"):
        shardmill.build(nightly / "config.yaml")


def test_a_released_version_is_built_again_once_with_the_same_shards(nightly):
    """The encoder has been corrected since, and only a build can tell whether this dataset was affected."""
    (nightly / "days" / "2.csv").unlink()
    before = shardmill.load(nightly / "out").manifest["splits"]
    assert shardmill.build(nightly / "config.yaml")["reasons"] == ["there is another version of 'shardmill'"]
    assert shardmill.load(nightly / "out").manifest["splits"] == before
    assert shardmill.build(nightly / "config.yaml")["status"] == "unchanged"


def test_later_nights_keep_the_released_class_ids_and_pin(nightly):
    pinned = min(nightly.glob("out/2*"))
    (nightly / "days" / "2.csv").unlink()
    for day in (3, 4, 5):
        (nightly / "days" / f"{day}.csv").write_text(day_of_visits(day, ["ant"]))
        assert shardmill.build(nightly / "config.yaml")["status"] == "built"
    assert shardmill.load(nightly / "out").manifest["features"]["pet"]["classes"] == ["dog", "eel", "cat", "bug", "ant"]
    assert invoke_json("verify", pinned)["records"] == 20


def test_a_released_version_with_fitted_features_opens_whole(fitted):
    assert [invoke_json("verify", version)["records"] for version in sorted(fitted.glob("out/2*"))] == [12, 24]


def test_a_released_version_serves_the_values_that_it_did(fitted):
    """Some of them were wrong, and a model that was trained on those needs the same."""
    served = list(map(json.loads, (fitted / "served.jsonl").read_text().splitlines()))
    assert serve(fitted, [*day_of_orders(0), *day_of_orders(1)]) == served


def test_later_nights_keep_a_released_folders_ids_and_splits(fitted):
    def held_out():
        return {int(row["id"]) for row in shardmill.load(fitted / "out", "test", features=["id"])}

    before, users = held_out(), shardmill.load(fitted / "out").vocabulary("user")
    write_orders(fitted / "days" / "2.csv", day_of_orders(2))
    shardmill.build(fitted / "config.yaml", overrides={"features.sent.unit": "ms"})
    assert {number for number in held_out() if number < 200} == before
    assert shardmill.load(fitted / "out").vocabulary("user") == users
    encode = shardmill.encoder(
        fitted / "out", features=["discount", "hour", "rent"], check_transform=False, transform=lambda batch: batch
    )
    assert encode(day_of_orders(1)[3]) == {"discount": 3, "hour": 12, "rent": 90}


def test_released_gzip_shards_resume_and_are_read_in_lanes(monkeypatch):
    """They are one member each, with no list of places to enter them."""
    folder = Path(__file__).parent / "96ec01d" / "compressed"
    monkeypatch.setattr(access, "IN_MEMORY_LIMIT", 100)
    monkeypatch.setattr(shuffle, "_RUN_BYTES", 100)
    data, saved = shardmill.load(folder / "out"), json.loads((folder / "state.json").read_text())
    iterator = iter(data.shuffle(100, seed=0, run_length=10).batch(20))
    iterator.load_state_dict(saved["state"])
    assert [batch["n"].tolist() for batch in iterator] == saved["rest"]
    assert sorted(int(row["n"]) for row in data.shuffle(seed=0, lanes=4)) == list(range(300))
    assert invoke_json("verify", folder / "out")["records"] == 300
