"""What ends a hold, and what keeps a version from being pruned."""

import gc
import pickle

import pytest

import shardmill
from shardmill import queues
from shardmill.errors import CheckError, DataError
from tests.support import invoke

USERS = {"users": {"format": "csv", "paths": "users.csv", "key": "id"}}
FEATURES = {"id": "int64", "age": {"type": "int64", "column": "users.age", "default": -1}}


def night(project, logs, age, **options):
    for log in logs:
        project.write(f"logs/{log}.csv", f"id\n{log}\n")
    project.write("users.csv", f"id,age\n1,{age}\n")
    project.config(FEATURES, {"format": "csv", "paths": "logs"}, lookups=USERS)
    return project.night(**options)


def roll_back(project, logs, age):
    night(project, [1], 30)
    night(project, logs, age)
    invoke("rollback", project.output)


def test_a_changed_look_up_does_not_free_a_held_log(project):
    roll_back(project, [2], 31)
    assert night(project, [], 32)["status"] == "held"
    with pytest.raises(CheckError, match=r"still holds 'logs/2\.csv'"):
        night(project, [3], 33)
    with pytest.raises(CheckError, match=r"still holds 'users\.csv', 'logs/2\.csv'"):
        night(project, [3], 31)


def test_a_look_up_that_was_all_that_a_version_brought_is_held_until_it_changes(project):
    roll_back(project, [], 0)
    with pytest.raises(CheckError, match=r"still holds 'users\.csv'"):
        night(project, [2], 0)
    assert night(project, [2], 31)["status"] == "built"


def test_forcing_a_repair_ends_no_hold(project):
    roll_back(project, [2], 30)
    [shard] = project.latest.folder.glob("train-*")
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(CheckError, match="taken as a repair"):
        project.night(force=True)
    (project.folder / "logs/2.csv").unlink()
    assert project.night(force=True)["status"] == "built"
    assert night(project, [2], 30)["status"] == "held"


def test_a_look_ups_day_with_only_a_header_is_missing(project):
    project.write("data.csv", "id\n1\n")
    project.write("users/2026-01-01.csv", "id,age\n1,30\n")
    project.write("users/2026-01-02.csv", "id,age\n")
    users = {"format": "csv", "paths": "users/{date}.csv", "days": [-2, -1], "key": "id"}
    project.config(FEATURES, lookups={"users": users | {"allow_missing_days": 1}})
    assert project.night(date="2026-01-03")["status"] == "built"
    project.config(FEATURES, lookups={"users": users})
    with pytest.raises(DataError, match="no data for 1 day: '2026-01-02'"):
        project.night(date="2026-01-03")


@pytest.mark.parametrize(
    "open_it",
    [
        shardmill.load,
        lambda output: pickle.loads(pickle.dumps(shardmill.load(output).batch(2))),
        lambda output: shardmill.TFRecordDataset(output / "latest/train-*"),
        lambda output: shardmill.Dataset.list_files(output / "latest/train-*"),
        lambda output: queues.string_input_producer(queues.match_filenames_once(output / "latest/train-*")),
    ],
    ids=["load", "pickled", "files", "list_files", "queue"],
)
def test_a_version_is_pruned_only_once_no_reader_has_it_open(project, open_it):
    project.write("data.csv", "id\n1\n")
    project.config({"id": "int64"}, keep=1)
    first = project.night()["version"]
    reader = open_it(project.output)
    project.write("data.csv", "id\n2\n")
    assert project.night(dry_run=True)["would_prune"] == []
    assert project.night()["pruned"] == []
    del reader
    gc.collect()
    assert project.night()["pruned"] == [first]
