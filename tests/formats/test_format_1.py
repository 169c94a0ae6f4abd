"""The files in `1/` were written in format 1. They must open, and be built again, for ever: never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest
import xxhash

import shardmill
from shardmill import DataError
from tests.support import Built, invoke_json, listed, plain

HERE = Path(__file__).parent / "1"


def test_it_opens():
    assert invoke_json("verify", HERE / "keyed")["records"] == invoke_json("verify", HERE / "plain")["records"] == 23
    assert [row["id"] for row in shardmill.load(HERE / "keyed", "test")] == [9, 18, 10, 1, 4]
    row = plain(shardmill.load(HERE / "keyed")[0])
    assert row.pop("photo")[1][2] == [15, 16, 17]
    assert row == {
        "id": 21,
        "name": b"Ada",
        "name_present": True,
        "bucket": 61,
        "score": 5.25,
        "ok": False,
        "pet": 1,
        "when": 1708560000,
        "ids": [],
        "ids_shape": [0, 2],
        "pair": [21, 234],
    }
    pets = invoke_json("inspect", HERE / "keyed")["splits"]["test"]["features"]["pet"]["classes"]
    assert pets == {"cat": 3, "dog": 1, "eel": 1}


def test_a_state_resumes():
    state = json.loads((HERE / "state.json").read_text())
    iterator = iter(shardmill.load(HERE / "keyed", features=["id"], state=state).shuffle(seed=3).repeat(3).batch(4))
    iterator.load_state_dict(state)
    batches = [batch["id"] for batch in listed(iterator)]
    assert (batches[:2], batches[-2:], len(batches)) == (
        [[7, 8, 20, 15], [12, 22, 17, 14]],
        [[23, 6, 21, 14], [13, 0]],
        9,
    )


@pytest.mark.parametrize("name", ["keyed", "plain"])
def test_a_rebuild_gives_its_checksums(each_codec, tmp_path, name):
    stored, rebuilt = (
        Built(HERE / name / "latest"),
        Built(shardmill.build(HERE / f"{name}.yaml", output=tmp_path)["path"]),
    )
    assert (rebuilt.manifest["splits"], rebuilt.shards()) == (stored.manifest["splits"], stored.shards())
    assert rebuilt.manifest["fingerprint"] == stored.manifest["fingerprint"]


def test_the_fingerprint_and_index_are_as_documented():
    built = Built(HERE / "keyed" / "latest")
    shards = {name: xxhash.xxh3_128_hexdigest(content) for name, content in built.shards().items()}
    text = json.dumps({"features": built.manifest["features"], "shards": shards}, sort_keys=True, separators=(",", ":"))
    assert xxhash.xxh3_128_hexdigest(text.encode()) == built.manifest["fingerprint"]
    offsets = memoryview(built.files()["index/test-00000-of-00001.index"]).cast("q")
    shard = built.shards()["test-00000-of-00001.tfrecord"]
    assert [shard[offsets[n] + 12 : offsets[n + 1] - 4] for n in range(5)] == built.records("test")


def test_a_later_format_is_refused_and_left_alone(tmp_path):
    copy = shutil.copytree(HERE, tmp_path / "copy", symlinks=True)
    manifest = copy / "plain" / "latest" / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format_version": 1', '"format_version": 2'))
    for use in (lambda: shardmill.load(copy / "plain"), lambda: shardmill.build(copy / "plain.yaml", force=True)):
        with pytest.raises(DataError, match=r"is in format 2.*Upgrade Shardmill"):
            use()


def documented_hash(features, seed):
    for _, strings in sorted(features.items()):
        for string in strings:
            seed = xxhash.xxh64_intdigest(string, seed)
        seed = (seed + 1) % 2**64
    return seed


@pytest.mark.parametrize(("name", "seed"), [("keyed", 7), ("plain", 0)])
def test_splits_shards_and_order_follow_from_the_documented_hashes(name, seed):
    built = Built(HERE / name / "latest")
    classes = built.manifest["features"]["pet"]["classes"]
    salt = documented_hash({"": [seed.to_bytes(8, "little")]}, 0x73687566666C65)
    for split, stored in built.manifest["splits"].items():
        keys = []
        for example in built.examples(split):
            id = {"id": [example["id"][0].to_bytes(8, "little")]}  # It is also the row's number.
            hashed = id if name == "keyed" else id | {"pet": [classes[example["pet"][0]].encode()]}
            assert (documented_hash(hashed, 0x73706C6974) < 3 * 2**64 // 10) == (split == "test")
            keys.append(documented_hash(id, salt))
        assert keys == sorted(keys)
        shards = [number for number, shard in enumerate(stored["shards"]) for _ in range(shard["records"])]
        assert shards == [key * len(stored["shards"]) >> 64 for key in keys]
