"""What ranks download between them, with the sizes that users get."""

import itertools
import threading

import numpy as np
import pyarrow as pa
import pytest

import shardmill
from tests.cluster.conftest import on_s3
from tests.support import listed, slow

on_seaweedfs = pytest.mark.parametrize("bucket", ["seaweedfs"], indirect=True)
pytestmark = pytest.mark.filterwarnings("error:The records in")


def write(folder, records, width, **options):
    filler = pa.py_buffer(np.random.default_rng(0).integers(65, 81, records * width, np.uint8))
    table = {"n": np.arange(records), "filler": pa.Array.from_buffers(pa.binary(width), records, [None, filler])}
    shardmill.write(pa.table(table), folder, features={"n": "int64", "filler": "bytes"}, shuffle=False, **options)
    return folder


def upload(bucket, folder):
    bucket.upload((folder / "latest").resolve())
    return sum(path.stat().st_size for path in folder.glob("latest/train-*"))


def read_on_ranks(bucket, ranks, state=None):
    """Gives each global batch's records, and the size of each answer. Each rank opens the split for itself."""
    bucket.proxy.requests.clear()
    parts = []
    for rank in range(ranks):
        iterator = iter(shardmill.load(bucket.url).shuffle(seed=0, lanes=16).batch(512).distribute(rank, ranks))
        if state:
            iterator.load_state_dict(state)
        parts.append([batch["n"] for batch in iterator])
    sizes = [received for *_, received in bucket.proxy.requests]
    return [sorted(np.concatenate(step).tolist()) for step in zip(*parts, strict=True)], sizes


@on_seaweedfs
@pytest.mark.parametrize(
    ("records", "width", "compression"),
    [(60_000, 1000, "none"), (50_000, 4000, "gzip"), slow(3_000_000, 8, "none"), slow(8_000_000, 30, "gzip")],
)
def test_ranks_download_the_split_once_between_them(bucket, tmp_path, records, width, compression):
    folder = write(tmp_path / "out", records, width, compression=compression, shards=3)
    stored = upload(bucket, folder)
    local = shardmill.load(folder).shuffle(seed=0, lanes=16).batch(512)
    expected = [sorted(batch["n"].tolist()) for batch in local]
    for ranks in (1, 4, 16):
        batches, sizes = read_on_ranks(bucket, ranks)
        assert batches == expected
        opening = 5 * ranks  # The manifest, and the listings.
        assert sum(sizes) <= 1.1 * stored and sum(sizes) / (len(sizes) - opening) >= 1e6, (ranks, len(sizes))

    iterator, done = local.iterator(epoch=0), len(expected) * 3 // 4
    list(itertools.islice(iterator, done))
    batches, sizes = read_on_ranks(bucket, 4, iterator.state_dict())
    assert batches == expected[done:]
    assert sum(sizes) <= stored / 4 + 16 * 1.5e6 < stored * 0.7


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    return write(tmp_path_factory.mktemp("narrow") / "out", 120_000, 20, shards=2)


@on_s3
def test_slow_and_failed_requests_lose_nothing_and_hold_up_no_other_lane(bucket, narrow):
    def epoch(path):
        return [batch["n"].tolist() for batch in shardmill.load(path).shuffle(seed=0, lanes=8).batch(4000)]

    upload(bucket, narrow)
    numbers, others_came = itertools.count(), threading.Event()

    def fault(request):
        if ".tfrecord" not in request.path:
            return None
        number = next(numbers)
        if number == 0:
            others_came.wait(20)
        elif number == 7:
            others_came.set()
        return {1: 503, 2: "drop", 3: "cut"}.get(number)

    bucket.proxy.fault = fault
    assert epoch(bucket.url) == epoch(narrow)
    assert others_came.is_set()


@on_seaweedfs
@pytest.mark.parametrize(("shards", "compression"), [slow(1200, "gzip"), slow(10_000, "none")])
def test_the_first_batch_needs_few_of_many_shards(bucket, tmp_path, shards, compression):
    folder = write(tmp_path / "out", 3 * shards, 3000, shards=shards, compression=compression)
    upload(bucket, folder)
    for steps in (lambda data: data, lambda data: data.shuffle(seed=0, lanes=8)):
        bucket.proxy.requests.clear()
        first = steps(shardmill.load(bucket.url)).batch(8).take(1)
        assert listed(first) == listed(steps(shardmill.load(folder)).batch(8).take(1))
        assert len(bucket.proxy.requests) < 1000


@on_seaweedfs
def test_the_first_batch_in_order_reads_only_the_first_shards(bucket, tmp_path):
    upload(bucket, write(tmp_path / "out", 300, 20, shards=100, compression="gzip"))
    bucket.proxy.requests.clear()
    assert shardmill.load(bucket.url).batch(8)[0]["n"].tolist() == list(range(8))
    assert len(bucket.proxy.requests) < 25
