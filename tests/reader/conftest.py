import threading
import time

import pytest

RECORDS = 1000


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
