"""Which files the reader and the commands read."""

import os

import pytest

import shardmill
from shardmill import DataLossError, Dataset, TFRecordDataset, queues
from shardmill.reader.sources.memory import TensorSlices
from tests.support import example_values, init_and_build, invoke, invoke_json, write_examples

SIDECARS = ["manifest.json", "label.labels.txt", "a.tfrecord.idx", "_stats.pb", "LICENSE", "_committed_1"]


def folder_of(project, *shards):
    for name in SIDECARS:
        project.write(f"d/{name}", '{"records": 2}')
    for number, name in enumerate(shards):
        write_examples(project.folder / "d" / name, [{"n": [number]}])
    return project.folder / "d"


@pytest.mark.parametrize("shards", [("a.tfrecord", "b.tfrecord"), ("x-0-of-2", "x-1-of-2"), ("a.pb", "b.pb")])
def test_every_command_passes_over_sidecars_and_says_so(project, shards):
    folder = folder_of(project, *shards)
    with pytest.warns(UserWarning, match="Skipped .*LICENSE, .* and 3 others"):
        assert [example_values(record) for record in TFRecordDataset(folder / "*")] == [{"n": [0]}, {"n": [1]}]
        assert invoke_json("inspect", folder)["records"] == 2
        invoke("index", folder)
        assert len(TFRecordDataset(folder)) == 2
        built, _ = init_and_build(project, "d")
    assert (built.column("n"), "Skipped" in built.warnings[0]) == ([0, 1], True)


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("damage", [b"\1\2\3", bytes(64), b"<html>Access denied</html>"])
@pytest.mark.parametrize(
    ("whole", "damaged"), [("a.tfrecord", "_b.tfrecord"), ("train", "test"), ("a.pb", "b.pb"), ("_p-0", "_p-1")]
)
def test_a_damaged_shard_is_no_sidecar(project, whole, damaged, damage):
    folder = folder_of(project, whole)
    project.write(f"d/{damaged}", damage)
    with pytest.raises(DataLossError, match=f"d/{damaged}"):
        list(TFRecordDataset(folder))


def test_a_sidecar_that_is_named_outright_is_read(project):
    folder = folder_of(project, "a.tfrecord")
    with pytest.raises(DataLossError, match="LICENSE"):
        list(TFRecordDataset([folder / "a.tfrecord", folder / "LICENSE"]))


def from_queue(paths):
    reader, names = queues.TFRecordReader(), queues.string_input_producer(paths, num_epochs=1, shuffle=False)
    return (reader.read(names)[1] for _ in range(12))


def test_a_pass_keeps_to_one_version_when_latest_moves(project):
    project.write("data.csv", "\n".join(["n", *map(str, range(12))]))
    records = project.build({"n": "int64"}, shards=3, shuffle=True).records()
    glob = project.output / "latest/train-*"
    paths = sorted(map(str, glob.parent.glob(glob.name)))
    passes = [
        iter(TFRecordDataset(glob)),
        iter(TFRecordDataset(Dataset.from_tensor_slices(paths))),
        iter(Dataset.list_files(glob, shuffle=False).flat_map(TFRecordDataset)),
        from_queue(paths),
    ]
    raw = shardmill.FixedLengthRecordDataset(glob, 1)
    content, firsts = list(raw), [next(each) for each in passes]
    assert project.build({"n": "int64"}, shards=3, shuffle=True, seed=1).records() != records
    assert [[first, *rest] for first, rest in zip(firsts, passes, strict=True)] == [records] * 4
    assert list(raw) == content


def test_a_state_knows_listed_files_by_the_paths_through_latest(project):
    project.write("v1/a", "")
    (project.folder / "latest").symlink_to("v1")
    listed = Dataset.list_files(project.folder / "latest/*", shuffle=False)
    assert os.fsdecode(listed[0]) == str(project.folder / "v1/a")
    assert listed._node.describe() == TensorSlices([str(project.folder / "latest/a")]).describe()
