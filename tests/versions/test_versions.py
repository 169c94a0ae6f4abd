import datetime
import shutil

import pytest

import shardmill
from shardmill import CheckError, ConfigError, DataLossError
from shardmill.versions import history
from tests.support import image_file, invoke, invoke_json, noise


@pytest.fixture
def nightly(project):
    """Adds a day's file, with a class of its own, and builds."""
    project.config({"pet": "label"}, {"format": "csv", "paths": "days"})

    def night(day, pet=None, **options):
        project.write(f"days/{day}.csv", f"pet\n{pet or f'pet{9 - day}'}\n")
        return project.night(**options)["version"]

    return night


def names(project):
    return [item["version"] for item in invoke_json("versions", project.output)]


def test_pruning_keeps_the_newest_the_pinned_and_whatever_is_not_ours(project, nightly):
    versions = [nightly(day) for day in range(3)]
    invoke("versions", project.output, "--pin", versions[0])
    shutil.copytree(project.output / versions[1], project.output / "my copy")
    project.write(f"out/{versions[1]}/notes.txt", "mine")
    versions += [nightly(3), nightly(4)]
    assert names(project) == [versions[0], *versions[2:]]
    assert [path.name for path in (project.output / versions[1]).iterdir()] == ["notes.txt"]
    assert len(shardmill.load(project.output, version="my copy")) == 2
    invoke("versions", project.output, "--unpin", versions[0])
    assert project.night(overrides={"keep": 1}, dry_run=True)["would_prune"] == [versions[0], *versions[2:4]]
    assert project.night(overrides={"keep": 1})["pruned"] == [versions[0], *versions[2:4]]


def test_keep_for(project, nightly, monkeypatch):
    keys = {"overrides": {"keep": 1, "keep_for": "14d"}}
    versions = [nightly(day, **keys) for day in range(3)]
    assert names(project) == versions
    real, ages = history.time_of, dict(zip(versions, (15, 13, 20), strict=True))
    monkeypatch.setattr(history, "time_of", lambda name: real(name) - datetime.timedelta(ages[name]))
    assert project.night(**keys)["pruned"] == versions[:1]


def test_a_reader_whose_version_was_pruned_says_so(project, nightly, monkeypatch):
    monkeypatch.setattr("shardmill.storage.locks.share", lambda path: None)  # As where there are no locks.
    first = nightly(0)
    dataset = shardmill.load(project.output)
    state = iter(dataset).state_dict()
    nightly(1, overrides={"keep": 1})
    with pytest.raises(DataLossError, match=r"was pruned or deleted while it was being read.*--pin"):
        list(dataset)
    for options in ({"state": state}, {"version": first}):
        with pytest.raises(ConfigError, match="may have been pruned"):
            shardmill.load(project.output, **options)


def test_a_rollback_holds_until_the_data_is_mended(project, nightly):
    good, bad = nightly(0, "cat"), nightly(1, "junk")
    assert invoke_json("rollback", project.output) == {"from": bad, "to": good}
    summary = project.night()
    assert (summary["status"], summary["version"]) == ("held", good)
    assert bad in summary["warnings"][0]
    with pytest.raises(CheckError, match=r"still holds 'days/1.csv', as did version .* rolled back"):
        nightly(2, "ant")
    assert project.latest.folder.name == good

    mended = nightly(1, "dog")
    assert project.latest.manifest["features"]["pet"]["classes"] == ["cat", "junk", "ant", "dog"]
    assert project.latest.column("pet") == [0, 3, 2]
    assert invoke_json("rollback", project.output)["to"] == good
    assert invoke_json("rollback", project.output, "--to", mended)["to"] == mended
    assert project.night()["status"] == "unchanged"


def test_diff_of_one_output_folder_compares_its_last_two_good_versions(project, nightly):
    def compared():
        return [line.rpartition("/")[2].strip("'") for line in invoke("diff", project.output).splitlines()[:2]]

    first = nightly(0, "cat")
    for lonely in (project.output, project.output / first, project.folder / "days/0.csv", project.folder / "absent"):
        with pytest.raises(ConfigError, match="Name two datasets"):
            invoke("diff", lonely)
    bad = nightly(1, "junk")
    assert compared() == [first, bad]
    invoke("rollback", project.output)
    mended = nightly(1, "dog")
    assert compared() == [first, mended]


def test_a_dataset_knows_its_version(project, nightly):
    first = nightly(0)
    batches = shardmill.load(project.output).shuffle(seed=0).batch(2)
    second = nightly(1)
    assert (batches.version, shardmill.load(project.output).version) == (first, second)
    assert not hasattr(batches.concatenate(shardmill.load(project.output).batch(2)), "version")


def test_force_overrules_a_rollback_for_good(project, nightly):
    nightly(0)
    nightly(1)
    invoke("rollback", project.output)
    assert project.night(force=True)["records"] == 2
    nightly(2)
    assert project.latest.column("pet") == [0, 1, 2]


def test_the_same_records_from_other_bytes_are_held_too(project, nightly):
    nightly(0)
    bad = nightly(1, "junk")
    invoke("rollback", project.output)
    shutil.rmtree(project.output / bad)
    with pytest.raises(CheckError, match="has the same records as"):
        nightly(1, '"junk"')


def test_ids_outlast_the_list_of_classes(project, nightly):
    nightly(0, "dog")
    (project.output / "classes.json").unlink()
    nightly(1, "cat")
    assert project.latest.manifest["features"]["pet"]["classes"] == ["dog", "cat"]


def test_nowhere_to_go(project, nightly):
    with pytest.raises(ConfigError, match="has no versions"):
        invoke("versions", project.output)
    first = nightly(0)
    with pytest.raises(ConfigError, match="no earlier version"):
        invoke("rollback", project.output)
    with pytest.raises(ConfigError, match="has no version 'old'"):
        invoke("versions", project.output, "--pin", "old")
    second = nightly(1)
    next((project.output / first).glob("train-*")).unlink()
    with pytest.raises(DataLossError, match="is missing"):
        invoke("rollback", project.output)
    assert project.latest.folder.name == second


def test_a_rollback_holds_single_images(project):
    def add(name, seed):
        project.write(f"photos/{name}.png", image_file(noise(4, 4, 3, seed=seed)))
        return project.night()

    project.config({"image": "image"}, {"format": "images", "paths": "photos"})
    add("cat/1", 1)
    add("dog/bad", 2)
    invoke("rollback", project.output)
    with pytest.raises(CheckError, match=r"still holds 'photos/dog/bad\.png'"):
        add("cat/2", 3)
    assert add("dog/bad", 4)["records"] == 3


def test_ids_outlast_a_spell_of_listed_classes(project, nightly):
    nightly(0, "b")
    nightly(1, "a", overrides={"features.pet.classes": ["b", "d", "a"]})
    nightly(2, "c")
    assert project.latest.manifest["features"]["pet"]["classes"] == ["b", "d", "a", "c"]


@pytest.fixture
def rolled_back(project):
    """Days 2 and 3 came in one version, which was rolled back. Returns a function that builds up to a day."""
    project.config({"n": "int64"}, {"format": "csv", "paths": "{date:%d}.csv", "days": [-2, 0]})
    for day in range(1, 10):
        project.write(f"0{day}.csv", f"n\n{day}\n")

    def night(day, **options):
        return project.night(date=f"2026-03-0{day}", **options)

    night(1, overrides={"sources.0.allow_missing_days": True})
    night(3)
    invoke("rollback", project.output)
    return night


def test_a_file_that_leaves_the_window_does_not_clear_the_others(rolled_back):
    assert "a build that still has its data is refused" in rolled_back(5, dry_run=True)["warnings"][0]
    for day, files in ((4, "'02.csv', '03.csv'"), (5, "'03.csv'")):
        with pytest.raises(CheckError, match=f"still holds {files}, as did"):
            rolled_back(day)
    assert rolled_back(6)["warnings"] == []
    assert rolled_back(7, dry_run=True)["warnings"] == []


def test_files_that_come_back_after_a_rollback_are_named_once(project, rolled_back):
    project.write("02.csv", "n\n20\n")
    [warning] = rolled_back(4)["warnings"]
    assert warning.startswith("This version brings back '03.csv', as in")
    assert rolled_back(5)["warnings"] == []
    assert project.latest.column("n") == [3, 4, 5]


def test_another_config_ends_a_hold_with_a_warning(rolled_back):
    assert "brings back '02.csv', '03.csv'" in rolled_back(4, overrides={"seed": 1})["warnings"][0]
