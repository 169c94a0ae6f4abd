import subprocess
import sys
import threading
import time

import pytest

from shardmill import Dataset
from tests.reader.conftest import reader_threads, wait_until
from tests.support import listed

ENDLESS = Dataset.range(9).repeat()
THREADED = {
    "map": lambda data: data.map(abs, num_parallel_calls=3),
    "map in a batch": lambda data: data.map(abs, num_parallel_calls=3).batch(1),
    "prefetch": lambda data: data.prefetch(2).map(abs).prefetch(2),
    "interleave": lambda data: Dataset.range(1).interleave(lambda _: data, 2, num_parallel_calls=2),
    "device": lambda data: data.prefetch(2).prefetch_to_device("cpu"),
}


@pytest.mark.parametrize("threaded", THREADED.values(), ids=THREADED)
def test_leaving_a_loop_ends_its_threads(threaded):
    for position, _ in enumerate(threaded(ENDLESS)):
        if position == 3:
            break
    wait_until(lambda: not reader_threads())


@pytest.mark.parametrize("error", [KeyError, StopIteration, SystemExit])
@pytest.mark.parametrize("threaded", THREADED.values(), ids=THREADED)
def test_an_exception_reaches_the_consumer_and_never_passes_for_the_end(threaded, error):
    def fail_at_five(x):
        if x == 5:
            raise error("five")
        return x

    iterator = iter(threaded(ENDLESS.prefetch(1).map(fail_at_five)))
    assert [next(iterator).sum() for _ in range(5)] == [0, 1, 2, 3, 4]
    for _ in range(2):
        with pytest.raises(RuntimeError if error is StopIteration else error):
            next(iterator)
    wait_until(lambda: not reader_threads())


def test_a_map_runs_on_several_threads_at_once_and_keeps_the_order():
    together = threading.Barrier(4, timeout=30)

    def slow(x):
        together.wait()
        time.sleep((3 - x % 4) / 200)
        return x

    assert listed(Dataset.range(16).map(slow, num_parallel_calls=4)) == list(range(16))


def test_a_program_ends_with_an_iterator_still_open():
    code = (
        "from shardmill import Dataset; it = iter(Dataset.range(9).repeat().map(abs, 2).prefetch(3)); print(next(it))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout, result.stderr) == (0, "0\n", "")


def test_a_thread_ends_inside_a_filter_that_passes_nothing_more():
    assert next(iter(Dataset.range(10**12).filter(lambda x: x < 1).prefetch(2))) == 0
    wait_until(lambda: not reader_threads())
