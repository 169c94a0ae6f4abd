import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from shardmill.shards.access import SplitReader
from shardmill.versions.locate import open_version


@pytest.fixture
def version(project):
    project.write("data.csv", "n\n1\n2\n")
    return open_version(str(project.build({"n": "int64"}, compression="gzip").folder))


def test_a_dropped_reader_is_freed_without_the_collector(version):
    gc.disable()
    try:
        reader = SplitReader(version, "train")
        reader.gather(np.arange(2))
        watched = weakref.ref(reader)
        del reader
        assert watched() is None
    finally:
        gc.enable()


def test_threads_that_want_one_shard_read_it_once(version, monkeypatch):
    reader, reads, second = SplitReader(version, "train"), [], threading.Barrier(2)
    read = reader._read

    def read_slowly(*arguments):
        reads.append(arguments[0])
        try:
            second.wait(0.2)  # Long enough for the other thread to come in, if it can.
        except threading.BrokenBarrierError:
            return read(*arguments)
        raise AssertionError("Both threads are reading.")

    monkeypatch.setattr(reader, "_read", read_slowly)
    with ThreadPoolExecutor(2) as pool:
        assert [frames.size for frames in pool.map(reader.gather, [np.arange(2)] * 2)] == [2, 2]
    assert reads == [0]
