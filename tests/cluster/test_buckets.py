import io
import itertools
import multiprocessing
import sys
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import shardmill
from shardmill import ConfigError, ShardmillError, storage
from shardmill.errors import SupersededError
from shardmill.shards import access
from shardmill.storage import bucket as buckets
from shardmill.storage import clients
from shardmill.versions.draft import Draft
from shardmill.versions.output import Output
from tests.cluster.conftest import on_s3, without_inputs
from tests.support import image_file, invoke, invoke_json, listed, noise, write_examples

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def downloads(bucket):
    return [
        path
        for method, path, _, _ in bucket.proxy.requests
        if method == "GET" and ("alt=media" in path or "?" not in path) and "/storage/v1" not in path[:11]
    ]


def test_build_verify_skip_roll_back_and_read(shop, bucket):
    bucket.upload(shop.folder)
    config, output, local = bucket / "config.yaml", bucket / "out", shop.run()
    first = shardmill.build(config)
    assert bucket.files(first["path"]) == without_inputs(local)
    assert storage.names_in(output) == [".cache", first["version"], "classes.json", "latest"]
    assert invoke_json("verify", output)["ok"]

    storage.write(bucket / "logs/a/1.csv", [(shop.folder / "logs/a/1.csv").read_bytes()])
    bucket.proxy.requests.clear()
    assert shardmill.build(config)["status"] == "unchanged"
    assert [path for path in downloads(bucket) if "logs" in path or "photos" in path] == []
    assert any("manifest" in path for path in downloads(bucket))

    storage.write(bucket / "photos/0.png", [image_file(noise(6, 6, 3, seed=5))])
    second = shardmill.build(config, overrides={"keep": 2})
    assert second["reasons"] == ["'photos/0.png' has changed"]
    assert invoke_json("diff", first["path"], output)["records"]["changed"] == 8
    assert invoke_json("rollback", output) == {"from": second["version"], "to": first["version"]}
    assert shardmill.build(config)["status"] == "held"
    assert listed(shardmill.load(output).shuffle(seed=1)) == listed(shardmill.load(local.folder).shuffle(seed=1))
    assert list(shardmill.TFRecordDataset(f"{output}/latest/test-*")) == local.records("test")

    with pytest.raises(shardmill.CheckError):
        shardmill.build(config, force=True, overrides={"checks.min_records": 999})
    assert invoke_json("inspect", f"{output}/failed")["records"] == 295
    last = shardmill.build(config, force=True, overrides={"keep": 1})
    left = [name for name in storage.names_in(output) if name != ".marks"]  # SeaweedFS keeps it, as a disk does.
    assert left == [".cache", last["version"], "classes.json", "latest"]
    assert storage.names_in(f"{output}/.marks") == []


@on_s3
def test_a_night_with_nothing_new_asks_no_more_as_versions_pile_up(project, bucket):
    project.write("data.csv", "n\n1\n")
    project.config({"n": "int64"}, output=bucket / "out", keep=5)
    counts = []
    for _ in range(3):
        project.night(force=True)
        bucket.proxy.requests.clear()
        assert project.night()["status"] == "unchanged"
        counts.append(len(bucket.proxy.requests))
    assert counts == [counts[0]] * 3


@on_s3
def test_every_other_format_and_init(project, bucket):
    numbers = np.arange(5)
    pyarrow.parquet.write_table(pa.table({"label": numbers}), parquet := io.BytesIO())
    np.savez(arrays := io.BytesIO(), label=numbers)
    files = {
        "a.parquet": parquet.getvalue(),
        "a.npz": arrays.getvalue(),
        "a.jsonl": b'{"label": 7}',
        "p/3/a": image_file(noise(2, 2)),
    }
    for name, content in files.items():
        project.write(name, content)
    write_examples(project.folder / "a.tfrecord", [{"label": [9]}])
    paths = {"parquet": "a.parquet", "numpy": "a.npz", "jsonl": "*.jsonl", "images": "p", "tfrecord": "a.tfrecord"}
    project.config({"label": "int64"}, [{"format": name, "paths": bucket / path} for name, path in paths.items()])
    bucket.upload(project.folder)
    project.night()
    assert project.latest.column("label") == [*range(5), *range(5), 7, 3, 9]
    assert project.latest.manifest["sources"][0]["path"] == bucket / "a.parquet"
    assert "label: {type: int64}" in invoke("init", bucket / "a.parquet")
    invoke("index", bucket / "a.tfrecord")
    assert len(shardmill.TFRecordDataset(bucket / "a.tfrecord")) == 1


def test_odd_keys_and_absent_buckets(project, bucket, request):
    for key in ("ds/a #1.csv", "ds//2.csv"):
        bucket.client.pipe_file(bucket / key, b"n\n1\n")
    project.config({"n": "int64"}, {"format": "csv", "paths": bucket / "ds"})
    summary = project.night()
    if request.node.callspec.id == "seaweedfs":  # It stores the key with one slash, and builds into an absent bucket.
        assert (project.latest.column("n"), summary["warnings"]) == ([1, 1], [])
        return
    assert summary["warnings"][0].startswith(f"Skipped {bucket.url}/ds//")
    for key in ("output", "sources.paths"):
        with pytest.raises(ShardmillError, match=r"no (such )?bucket"):
            project.night(overrides={key: f"{bucket.url}-absent/x"})


@pytest.mark.slow
@on_s3
def test_listings_are_paged(bucket):
    bucket.client.pipe({bucket / f"many/{n}": b"" for n in range(1003)})
    assert len(storage.entries(bucket / "many")) == 1003


def test_uploads_are_streamed_and_never_half_published(bucket, monkeypatch):
    monkeypatch.setattr(buckets, "PART_BYTES", 5 << 20)
    content = noise(12 << 20).tobytes()
    parts = [content[start : start + (1 << 20)] for start in range(0, len(content), 1 << 20)]
    with pytest.raises(ZeroDivisionError):
        storage.write(bucket / "big", (part if n < 7 else 1 / 0 for n, part in enumerate(parts)))
    assert storage.stat(bucket / "big") is None
    bucket.proxy.requests.clear()
    storage.write(bucket / "big", parts)
    with storage.open_file(bucket / "big") as file:
        assert b"".join(iter(lambda: file.read(100_000), b"")) == content
        assert (file.seek(-3, 2), file.read()) == (len(content) - 3, content[-3:])
    assert [storage.read(bucket / "big", len(content) - back, 9) for back in (2, 0)] == [content[-2:], b""]
    assert max(max(sent, received) for _, _, sent, received in bucket.proxy.requests) < 6 << 20


def test_two_builds_cannot_overwrite_each_others_latest(bucket):
    """The other build publishes after this one has read `latest`, and before it writes."""
    output, store = Output(bucket / "out"), storage.of(bucket.url)
    for base in (None, "winner"):
        seen = []

        def choose(current, seen=seen, base=base):
            if not seen:
                store.move_pointer(output.path("latest"), lambda _: "winner" if base is None else "next", "")
            seen.append(current)
            return "loser" if current == base else None

        store.move_pointer(output.path("latest"), choose, "")
        assert seen == [base, output.target_of("latest")]
    with pytest.raises(SupersededError):
        Draft.following(output, "winner").publish()


def test_passing_faults_change_nothing(shop, bucket):
    bucket.upload(shop.folder)
    kinds = itertools.cycle(
        fault for kind in (503, "drop", "cut", "short", "lose the answer") for fault in [None] * 17 + [kind]
    )
    bucket.proxy.fault = lambda _: next(kinds)
    summary = shardmill.build(bucket / "config.yaml")
    bucket.proxy.fault = lambda _: None
    assert bucket.files(summary["path"]) == without_inputs(shop.run())


@pytest.mark.parametrize("fault", [503, "drop", "cut", "short", "lose the answer"])
def test_each_fault_is_retried(bucket, fault):
    storage.write(bucket / "a", [b"0123456789"])
    faults = [fault]
    bucket.proxy.fault = lambda _: faults.pop() if faults else None
    assert storage.read(bucket / "a", 2, 4) == b"2345"
    calls = []
    bucket.proxy.fault = lambda request: faults.pop() if faults and request.command in ("PUT", "POST") else None
    faults.append(fault)
    storage.of(bucket.url).update(bucket / "a", lambda old: calls.append(old) or old + b"!", "")
    assert (storage.read(bucket / "a"), len(calls)) == (b"0123456789!", 1)


@pytest.mark.parametrize(("fault", "phrase"), [(503, "kept failing for 2 s"), (403, "access was refused.*\n(Set|Run)")])
def test_a_lasting_fault_is_a_clear_failure(bucket, monkeypatch, fault, phrase):
    storage.write(bucket / "data.csv", [b"n\n1\n"])
    config = {
        "sources": {"format": "csv", "paths": bucket / "data.csv"},
        "features": {"n": "int64"},
        "output": bucket / "out",
    }
    first = shardmill.build(config)
    monkeypatch.setenv(clients.TIMEOUT, "2")
    bucket.proxy.fault = lambda request: fault if b"tfrecord" in request.path.encode() + request.body[:400] else None
    with pytest.raises(ShardmillError, match=phrase):
        shardmill.build(config, force=True)
    assert storage.names_in(bucket / "out") == [first["version"], "latest"]
    assert shardmill.load(bucket / "out").manifest["fingerprint"] == first["fingerprint"]


def test_a_missing_extra_or_credential(proxies, monkeypatch):
    monkeypatch.setattr(clients, "_clients", {})
    monkeypatch.setitem(sys.modules, "gcsfs.core", None)
    with pytest.raises(ConfigError, match=r"needs the `gcs` extra.*\n.*pip install '\.\[gcs\]'"):
        shardmill.load("gs://bucket/out")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, "/dev/null")
    with pytest.raises(PermissionError, match=r"Unable to locate credentials.*\nSet AWS_PROFILE"):
        shardmill.load("s3://bucket/out")


@pytest.fixture(params=["none", "gzip"])
def large(request, project, bucket, monkeypatch):
    """As though it were too large for memory."""
    project.write("data.csv", "n\n" + "".join(f"{n}\n" for n in range(60_000)))
    local = project.build({"n": "int64"}, shards=3, compression=request.param)
    shardmill.build(project.folder / "config.yaml", output=bucket / "out")
    monkeypatch.setattr(access, "IN_MEMORY_LIMIT", 1000)
    monkeypatch.setattr(access, "_GAP_BYTES", 1000)
    return bucket, local


def values(dataset):
    return np.concatenate([batch["n"] for batch in dataset.batch(5000)]).tolist()


@on_s3
def test_the_reader_streams(large):
    bucket, local = large
    remote = shardmill.load(bucket / "out")
    bucket.proxy.requests.clear()
    assert values(remote) == list(range(60_000))
    assert len(bucket.proxy.requests) < 40
    assert values(remote.shard(7, 3)) == list(range(3, 60_000, 7))
    order = {"buffer_size": 20_000, "run_length": 5000, "seed": 1}
    assert values(remote.shuffle(**order)) == values(shardmill.load(local.folder).shuffle(**order))
    with pytest.raises(ConfigError, match="cache_dir"):
        remote.shuffle()

    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(values(remote)[-1] != 59_999))
    child.start()
    child.join(200)
    assert child.exitcode == 0


@on_s3
def test_the_cache_is_bounded(large, tmp_path):
    bucket, local = large
    sizes = [shard["bytes"] + 8 * shard["records"] + 8 for shard in local.manifest["splits"]["train"]["shards"]]
    (tmp_path / "mine.txt").write_text("not Shardmill's")
    for cached in (3, 2):
        options = {"cache_dir": tmp_path, "cache_size": sum(sizes[:cached])}
        for _ in range(2):
            bucket.proxy.requests.clear()
            assert values(shardmill.load(bucket / "out", **options)) == list(range(60_000))
        assert len({path for path in downloads(bucket) if ".tfrecord" in path}) == 3 - cached
        assert sum(path.stat().st_size for path in tmp_path.glob("*.[si]*")) == options["cache_size"]
        if cached == 3 and local.manifest["compression"] == "none":
            assert sorted(values(shardmill.load(bucket / "out", **options).shuffle())) == list(range(60_000))
    assert (tmp_path / "mine.txt").exists()


def test_what_spark_leaves_in_a_bucket_is_not_read(project, bucket):
    for n, name in enumerate(["k=1/new", "k=1/old", "k=1/_temporary/0/part"]):
        pyarrow.parquet.write_table(pa.table({"n": [n]}), project.write(f"t/{name}.parquet", ""))
    project.write("t/_spark_metadata/0", 'v1\n{"path": "s3://was/k=1/new.parquet"}')
    bucket.upload(project.folder)
    built = project.build({"n": "int64"}, {"format": "parquet", "paths": bucket / "t/k=1"})
    assert (built.column("n"), "_temporary" in built.warnings[0], "old.parquet" in built.warnings[1]) == ([0], 1, 1)


@on_s3
def test_writing_from_python(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    output, data = bucket / "out", {"name": ["a", None, "c"]}
    assert [shardmill.write(data, output, shuffle=False)["status"] for _ in range(2)] == ["built", "unchanged"]
    assert shardmill.load(output).to_arrow().to_pydict() == data
    assert list(tmp_path.iterdir()) == []


def test_an_encoder_opens_a_version_and_files_in_a_bucket(shop, bucket):
    built = shop.run()
    bucket.upload(shop.folder)
    for path in built.folder.glob("*.json"):
        storage.write(bucket / f"version/{path.name}", [path.read_bytes()])
    encode = shardmill.encoder(bucket / "version", files_under=bucket / "photos")
    assert encode.example({"id": 0, "kind": "k0", "photo": "0.png"}) in built.records() + built.records("test")
    with pytest.raises(shardmill.DataError, match="outside `files_under`"):
        encode({"id": 0, "kind": "k0", "photo": "../config.yaml"})


def test_pack_opens_from_the_lengths_and_one_shard(project, bucket):
    project.write("data.csv", "ids\n" + "".join(f"{'7 ' * (n % 5)}1\n" for n in range(200)))
    built = project.build({"ids": {"type": "int64", "shape": [None]}}, shards=5)
    bucket.upload(built.folder)
    data = shardmill.load(bucket.url)
    bucket.proxy.requests.clear()
    windows = data.pack("ids", 8, cut=False)
    assert [sum(kind in path for path in downloads(bucket)) for kind in (".lengths", ".tfrecord")] == [5, 1]
    assert listed(windows) == listed(shardmill.load(built.folder).pack("ids", 8, cut=False))
