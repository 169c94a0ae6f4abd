import threading
import time

import pytest

from tests.support import Project

RECORDS = 1000


@pytest.fixture(scope="session")
def numbers(tmp_path_factory):
    """A dataset whose record n has `n`, and n % 4 `ids`, in three shards."""
    project = Project(tmp_path_factory.mktemp("numbers"))
    project.write("data.csv", "n,ids,name\n" + "".join(f"{n},{f'{n} ' * (n % 4)},r{n}\n" for n in range(RECORDS)))
    project.build({"n": "int64", "ids": {"type": "int64", "shape": [None]}, "name": "string"}, shards=3)
    return project.output


def reader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("shardmill")]


def wait_until(condition):
    deadline = time.monotonic() + 15
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    wait_until(lambda: not reader_threads())
