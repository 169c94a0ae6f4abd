import multiprocessing
import signal
import subprocess
import sys
import threading
import time

import pytest

import shardmill
from shardmill import Dataset, machine
from shardmill.reader import threads
from shardmill.reader.threads import ThreadPool, map_in_order
from tests.reader.conftest import reader_threads, wait_until
from tests.support import image_file, listed, noise

ENDLESS = Dataset.range(9).repeat()
THREADED = {
    "map": lambda data: data.map(abs, num_parallel_calls=3),
    "map in a batch": lambda data: data.map(abs, num_parallel_calls=3).batch(1),
    "prefetch": lambda data: data.prefetch(2).map(abs).prefetch(2),
    "interleave": lambda data: Dataset.range(1).interleave(lambda _: data, 2, num_parallel_calls=2),
    "device": lambda data: data.prefetch(2).prefetch_to_device("cpu"),
}


@pytest.fixture
def started(monkeypatch):
    """The threads that have been started during the test, whatever their names."""
    threads, start = [], threading.Thread.start

    def record(thread):
        threads.append(thread)
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", record)
    return threads


def alive(threads):
    return [thread for thread in threads if thread.is_alive()]


@pytest.mark.parametrize("threaded", THREADED.values(), ids=THREADED)
def test_leaving_a_loop_ends_its_threads(threaded, started):
    for position, _ in enumerate(threaded(ENDLESS)):
        assert alive(started)
        if position == 3:
            break
    wait_until(lambda: not alive(started))


@pytest.mark.parametrize(
    ("dataset", "most"),
    [
        (Dataset.range(400).map(abs, 3).batch(8), 3),
        (Dataset.range(400).map(abs, 3).map(abs, 2).batch(8).prefetch(2), 6),
        (Dataset.range(4).prefetch(2).repeat(50), 1),
        (Dataset.range(50).interleave(lambda _: Dataset.range(1), 2, num_parallel_calls=2), 2),
    ],
    ids=["map", "two maps", "prefetch", "interleave"],
)
def test_threads_are_reused_from_batch_to_batch(dataset, most, started):
    assert len(list(dataset)) >= 50
    assert 1 <= len(started) <= most


def test_images_are_decoded_on_the_iterators_threads(project, monkeypatch, started):
    project.write("photo.png", image_file(noise(200, 200, 3)))
    project.write("data.csv", "image\n" + "photo.png\n" * 20)
    project.build({"image": "image"})
    monkeypatch.setattr(machine, "cores", lambda: 2)
    photos = shardmill.load(project.output)
    started.clear()
    assert len(list(photos.batch(2))) == 10
    assert len(started) == 2
    assert photos.batch(2)[0]["image"].shape == (2, 200, 200, 3)
    assert (len(started), alive(started)) == (4, [])


def test_tasks_that_wait_for_other_tasks_of_their_pool_finish():
    pool = ThreadPool()

    def total(limit):
        return sum(map_in_order(abs, range(limit), 2, pool))

    assert list(map_in_order(total, range(20), 2, pool)) == [sum(range(limit)) for limit in range(20)]
    pool.close()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_goes_on_with_threads_of_its_own():
    iterator = iter(Dataset.range(12).map(abs, 2).batch(4))
    next(iterator)  # The pool now has idle threads, which the child will lack.

    def read_the_rest():
        assert listed(iterator) == [[4, 5, 6, 7], [8, 9, 10, 11]]

    child = multiprocessing.get_context("fork").Process(target=read_the_rest)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    read_the_rest()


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


@pytest.mark.parametrize("in_the_loop", [False, True], ids=["while waiting", "in the loop's body"])
def test_ctrl_c_does_not_wait_for_a_slow_map(in_the_loop, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    if in_the_loop:
        monkeypatch.setattr(threads, "JOIN_SECONDS", 0.01)
    began, released, ended = threading.Event(), threading.Event(), []

    def slow(number):
        if number:
            began.set()
            ended.append(released.wait(30))
        elif not in_the_loop:
            began.wait()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            released.wait(30)
        return number

    with pytest.raises(KeyboardInterrupt):
        for _ in ENDLESS.map(slow, num_parallel_calls=2):
            began.wait()
            raise KeyboardInterrupt
    assert ended == []
    released.set()
    wait_until(lambda: not reader_threads())
