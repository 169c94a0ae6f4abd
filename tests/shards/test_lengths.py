"""The lengths that are stored beside each index, and the nodes that pass them on."""

import json
import shutil

import numpy as np
import pytest
import xxhash

import shardmill
from shardmill import ConfigError
from shardmill.reader.context import ReadContext
from shardmill.reader.ops.pack import indexed
from shardmill.shards import access
from shardmill.shards.verify import verify_version
from shardmill.versions.locate import open_version
from tests.reader.conftest import RECORDS
from tests.support import TINY, Built, listed

VIEWS = {
    "load": lambda data: data,
    "slices": lambda data: data.skip(7).shard(3, 1).take(200),
    "shuffle": lambda data: data.shuffle(seed=1),
    "buffer": lambda data: data.shuffle(50, seed=1),
    "runs": lambda data: data.shuffle(64, seed=1, run_length=8),
    "concatenate": lambda data: data.take(11).concatenate(data.skip(500)),
    "repeat": lambda data: data.take(90).shuffle(seed=1).repeat(3).prefetch(1),
}


@pytest.fixture
def copy(numbers, tmp_path):
    return shutil.copytree(numbers / "latest", tmp_path / "copy")


@pytest.fixture
def gathered(monkeypatch):
    """The numbers of the records that have been read."""
    numbers, gather = [], access.ShardReader.gather
    monkeypatch.setattr(
        access.ShardReader, "gather", lambda self, wanted: numbers.extend(wanted.tolist()) or gather(self, wanted)
    )
    return numbers


def lengths_file(folder, number=1):
    return folder / "index" / f"train-{number:05}-of-00003.lengths"


def packed(folder, **options):
    return shardmill.load(folder, **options).pack("ids", 8, eos=0, cut=False)


def problems(folder):
    return verify_version(open_version(str(folder)))


def test_the_file_is_as_documented(project, each_codec):
    rows = [{"b": [n * 99] * (n % 50), "a": [-n] * (n % 3) or None, "pair": [n, n], "x": [0.5]} for n in range(120)]
    project.write("data.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    features = {
        "b": {"type": "int64", "shape": [None]},
        "a": {"type": "int64", "shape": [None], "optional": True},
        "unstored": {"type": "int64", "shape": [None], "column": "b", "store": False},
        "pair": {"type": "int64", "shape": [2]},
        "x": {"type": "float32", "shape": [None]},
    }
    built = project.build(features, {"format": "jsonl", "paths": "data.jsonl"}, shards=1, tuning=TINY)
    content = built.files()["index/train-00000-of-00001.lengths"]
    table = np.array([[len(example.get(name, [])) for name in "abx"] for example in built.examples()], "<u4")
    body = b'["a", "b", "x"]\n' + table.tobytes()
    checksum = built.manifest["splits"]["train"]["shards"][0]["xxh3_128"]
    assert content == body + xxhash.xxh3_128_digest(body + checksum.encode())
    assert problems(built.folder) == []


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_pass_lengths_on_without_reading(numbers, gathered, view):
    data = view(shardmill.load(numbers))
    positions = np.random.default_rng(0).integers(len(data), size=300)
    with ReadContext(epoch=2) as context:
        found = data._node.lengths("ids", positions, context)
    assert not gathered
    assert found.tolist() == np.array([len(row["ids"]) for row in data.iterator(epoch=2)])[positions].tolist()


def test_a_map_is_measured_by_what_it_makes(numbers):
    data = shardmill.load(numbers).map(lambda row: {"ids": np.arange(row["n"] % 7)})
    with ReadContext(epoch=0) as context:
        found = data._node.lengths("ids", np.array([9, 3, 9]), context)
    assert found.tolist() == [len(data[position]["ids"]) for position in (9, 3, 9)]


def test_pack_opens_with_one_record(numbers, gathered):
    assert len(shardmill.load(numbers).pack("ids", 5, eos=0)) == RECORDS * 2.5 / 5
    assert set(gathered) == {0}


def test_a_feature_that_was_not_loaded_is_not_packed(numbers):
    with pytest.raises(ConfigError, match="no feature 'ids'"):
        packed(numbers, features=["n"])


def test_a_version_without_lengths_is_read_through(numbers, copy, gathered):
    for number in range(3):
        lengths_file(copy, number).unlink()
    windows = packed(copy)
    assert len(set(gathered)) == RECORDS
    assert listed(windows) == listed(packed(numbers))
    assert problems(copy) == []


def test_one_missing_file_is_reported(numbers, copy):
    lengths_file(copy).unlink()
    [problem] = problems(copy)
    assert "train-00001-of-00003.lengths is missing" in problem
    assert listed(packed(copy)) == listed(packed(numbers))


@pytest.mark.parametrize("damage", ["flipped", "cut", "emptied", "another shard's"])
def test_damaged_lengths_are_reported_and_not_used(numbers, copy, damage):
    content, other = lengths_file(copy).read_bytes(), lengths_file(copy, 0).read_bytes()
    flipped = content[:40] + bytes([content[40] ^ 1]) + content[41:]
    damaged = {"flipped": flipped, "cut": content[:-4], "emptied": b"", "another shard's": other}
    lengths_file(copy).write_bytes(damaged[damage])
    [problem] = problems(copy)
    assert "train-00001-of-00003.lengths does not match its shard" in problem
    with pytest.warns(UserWarning, match="does not match its shard. .* read through"):
        assert listed(packed(copy)) == listed(packed(numbers))


def test_wrong_lengths_under_a_right_checksum_are_found(copy):
    body = bytearray(lengths_file(copy).read_bytes()[:-16])
    body[-4] ^= 1
    checksum = Built(copy).manifest["splits"]["train"]["shards"][1]["xxh3_128"]
    lengths_file(copy).write_bytes(body + xxhash.xxh3_128_digest(body + checksum.encode()))
    [problem] = problems(copy)
    assert "lengths does not match its shard" in problem
    with pytest.raises(shardmill.DataError, match="has changed since pack counted it"):
        list(packed(copy))


def test_skipped_records_have_no_lengths(copy):
    shard = copy / "train-00000-of-00003.tfrecord"
    content = bytearray(shard.read_bytes())
    content[20] ^= 1
    shard.write_bytes(content)
    with pytest.warns(UserWarning, match="Skipped 1 damaged record"):
        data = shardmill.load(copy, skip_damaged=True)
    tokens = [token for row in listed(data) for token in row["ids"]]
    assert listed(data.pack("ids", 1)) == [{"ids": [token]} for token in tokens]


def test_data_that_is_slow_out_of_order_is_read_once_and_in_order(numbers, gathered, monkeypatch):
    monkeypatch.setattr(indexed, "_STRETCH_TOKENS", 300)
    monkeypatch.setattr(indexed, "_LEAST_STRETCH_WINDOWS", 1)
    monkeypatch.setattr(indexed, "_TOKENS_PER_FETCH", 50)
    expected, in_runs = listed(packed(numbers)), listed(packed(numbers).shuffle(40, seed=0, run_length=10))
    monkeypatch.setattr(access.ShardReader, "is_sequential", True)
    windows = packed(numbers)
    gathered.clear()
    assert listed(windows) == expected
    assert gathered == list(range(RECORDS))
    assert listed(windows.shuffle(40, seed=0, run_length=10)) == in_runs


def test_lists_of_ids_have_lengths_which_are_pruned_with_their_version(project, gathered):
    project.write("data.csv", "words\na b a\nc\nb c\n")
    project.config({"words": {"type": "string", "shape": [None], "separator": " ", "vocabulary": True}}, keep=1)
    first = project.night()["version"]
    assert len(shardmill.load(project.output).pack("words", 2)) == 3
    assert set(gathered) == {0}
    project.night(force=True)
    assert not (project.output / first).exists()
