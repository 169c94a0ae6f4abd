"""The requests and bytes of an epoch, for a split in a bucket that is too large to be held in memory."""

import warnings

import numpy as np
import pyarrow as pa
import pytest

import shardmill
from shardmill import ConfigError
from shardmill.shards import access
from shardmill.storage import bucket as buckets
from tests.cluster.conftest import on_s3
from tests.support import Built

pytestmark = [on_s3, pytest.mark.filterwarnings("ignore:.*fork", "error:The records in")]

RECORDS = 8000


def write_split(folder, records, filler_bytes):
    numbers = np.arange(records)
    ends = np.append(0, np.cumsum(1 + numbers % 7))
    table = {
        "n": numbers,
        "kind": np.where(numbers % 10, "common", "rare"),
        "ids": pa.ListArray.from_arrays(ends, np.ones(ends[-1], np.int64)),
        "filler": pa.repeat("x" * filler_bytes, records),
    }
    features = {"n": "int64", "kind": "label", "ids": {"type": "int64", "shape": [None]}, "filler": "string"}
    return Built(shardmill.write(pa.table(table), folder, features=features, shuffle=False, shards=4)["path"])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return write_split(tmp_path_factory.mktemp("split") / "out", RECORDS, 50)


@pytest.fixture
def data(built, bucket, monkeypatch):
    """A split of a megabyte, with the reader's limits made as much smaller."""
    monkeypatch.setattr(access, "IN_MEMORY_LIMIT", 1000)
    monkeypatch.setattr(access, "_GAP_BYTES", 4000)
    monkeypatch.setattr(buckets, "_FIRST_FETCH", 16_000)
    bucket.upload(built.folder)
    return shardmill.load(bucket.url)


def cost(bucket, built, make_epoch):
    """Gives the requests of an epoch, and how many times over it downloads the shards' bytes."""
    bucket.proxy.requests.clear()
    assert sum(1 for _ in make_epoch()) > 0
    stored = sum(shard["bytes"] for shard in built.manifest["splits"]["train"]["shards"])
    return len(bucket.proxy.requests), sum(received for *_, received in bucket.proxy.requests) / stored


def in_workers(dataset):
    from torch.utils.data import DataLoader

    return DataLoader(dataset.to_torch(), batch_size=None, num_workers=2)


def ways_in(data, buffer_size, run_length):
    """Pipelines that need no cache, each with how many times it reads the split through."""

    def mixed(dataset, records_in_each=1):
        return dataset.shuffle(buffer_size // records_in_each, seed=0, run_length=run_length // records_in_each)

    return {
        "in order": (1, lambda: data.batch(256)),
        "shuffle": (1, lambda: data.shuffle(buffer_size, seed=0).batch(256)),
        "shuffle of runs": (1, lambda: mixed(data).batch(256)),
        "where": (2, lambda: mixed(data.where("n % 2 = 0")).batch(256)),
        "fold": (2, lambda: mixed(data.fold(0, of=5, by="n")[0]).batch(256)),
        "sorted select": (1, lambda: mixed(data.select(range(0, len(data), 2))).batch(256)),
        "pack": (1, lambda: mixed(data.pack("ids", 40), 10).batch(25)),
        "pack of whole records": (1, lambda: mixed(data.pack("ids", 40, cut=False), 10).batch(25)),
        "one rank of four": (1, lambda: mixed(data).batch(256).distribute(1, 4)),
        "two workers": (2, lambda: in_workers(mixed(data).batch(256).map(lambda batch: batch["n"]))),
    }


def test_a_shuffled_epoch_takes_few_requests_and_reads_each_byte_about_once(data, bucket, built):
    for name, (passes, make_epoch) in ways_in(data, 4000, 500).items():
        requests, times = cost(bucket, built, make_epoch)
        assert requests < passes * RECORDS / 100, name
        assert times < passes * 1.5, name


def test_steps_that_need_any_order_are_refused_before_they_read(data, bucket):
    bucket.proxy.requests.clear()
    for step in (data.shuffle, lambda: data.balance("kind", seed=0), lambda: data.batch_by_length("ids", 64)):
        with pytest.raises(ConfigError, match="cache_dir"):
            step()
    assert bucket.proxy.requests == []


ANY_ORDER = np.random.default_rng(0).permutation(RECORDS)
SCATTERED = {
    "small batches of select": lambda data: data.select(ANY_ORDER[:96]).batch(8),
    "large batches of select": lambda data: data.select(ANY_ORDER[:6000]).batch(1000),
    "one by one": lambda data: (data[int(position)] for position in ANY_ORDER[:80]),
    "short runs": lambda data: data.shuffle(80, seed=0, run_length=2).take(240).batch(80),
    "sparse where": lambda data: data.where("n % 100 = 0").batch(8),
}


@pytest.mark.parametrize(
    "name", [name if "select" in name else pytest.param(name, marks=pytest.mark.slow) for name in SCATTERED]
)
def test_scattered_reads_warn_once_and_name_the_cache(data, name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(SCATTERED[name](data))
    assert sum("Give load a cache_dir" in str(warning.message) for warning in caught) == 1


def test_with_a_cache_any_order_downloads_the_split_once(data, bucket, built, tmp_path):
    cached = shardmill.load(bucket.url, cache_dir=tmp_path)
    requests, times = cost(bucket, built, lambda: cached.select(ANY_ORDER).batch(8))
    assert requests <= 16 and times < 1.1
    for dataset in (cached.shuffle(), cached.balance("kind", seed=0), cached.batch_by_length("ids", 640)):
        assert cost(bucket, built, dataset.__iter__) == (0, 0)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_at_full_size(bucket, tmp_path):
    """With `-s`, it prints the counts."""
    built = write_split(tmp_path / "out", 300_000, 1000)
    bucket.upload(built.folder)
    data, cached = shardmill.load(bucket.url), shardmill.load(bucket.url, cache_dir=tmp_path / "cache")
    ways = ways_in(data, 200_000, 10_000) | {"full shuffle, cached": (1, lambda: cached.shuffle(seed=0).batch(256))}
    for name, (passes, make_epoch) in ways.items():
        requests, times = cost(bucket, built, make_epoch)
        print(f"{name}: {requests:,} requests, {times:.2f} times the bytes")
        assert requests < passes * len(data) / 1000 and times < passes * 1.5, name
