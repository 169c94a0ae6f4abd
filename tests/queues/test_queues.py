"""Queues never hang, lose or repeat."""

import contextlib
import itertools
import random
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from shardmill import ConfigError, DataError, OutOfRangeError, queues
from tests.reader.conftest import reader_threads, wait_until
from tests.support import listed, plain, write_examples


def numbers(limit, **options):
    return queues.range_input_producer(limit, **({"num_epochs": 1, "shuffle": False} | options))


@pytest.mark.parametrize("seed", range(40))
def test_many_producers_consumers_and_early_closes_lose_and_repeat_nothing(seed):
    rng = random.Random(seed)
    capacity = rng.randint(1, 20)
    queue = queues.RandomShuffleQueue(capacity, rng.randrange(capacity)) if seed % 2 else queues.FIFOQueue(capacity)
    certain, possible, received = [], [], []

    def produce(first, rng):
        for start in range(first, first + 1000, 10):
            items = np.arange(start, start + rng.randint(1, 10))
            try:
                if len(items) > 1:
                    queue.enqueue_many({"n": items, "twice": 2 * items})
                else:
                    queue.enqueue({"n": start, "twice": 2 * start})
            except queues.CancelledError:
                possible.append(items.tolist()[:-1])  # Some may have gone in before it was cancelled.
                return
            certain.extend(items.tolist())

    def consume(rng):
        with contextlib.suppress(OutOfRangeError):
            while True:
                with contextlib.suppress(TimeoutError):
                    size, timeout = rng.randint(1, 30), rng.choice([None, 0, 0.001])
                    batch = queue.dequeue(timeout=timeout) if size == 1 else queue.dequeue_up_to(size, timeout=timeout)
                    received.extend(zip(np.ravel(batch["n"]).tolist(), np.ravel(batch["twice"]).tolist(), strict=True))

    producers = [threading.Thread(target=produce, args=(n * 1000, random.Random(rng.random()))) for n in range(6)]
    consumers = [threading.Thread(target=consume, args=(random.Random(rng.random()),)) for _ in range(4)]
    for thread in producers + consumers:
        thread.start()
    close_after = rng.choice([50, 500, 10**6])
    wait_until(lambda: len(certain) > close_after or not any(thread.is_alive() for thread in producers))
    queue.close(cancel_pending_enqueues=rng.random() < 0.5)
    wait_until(lambda: not any(thread.is_alive() for thread in producers + consumers))
    assert all(twice == 2 * n for n, twice in received)
    got = {n for n, _ in received}
    prefixes = [n for items in possible for n in itertools.takewhile(got.__contains__, items)]
    assert sorted(n for n, _ in received) == sorted(certain + prefixes)


@pytest.mark.parametrize("threads", [1, 5])
def test_breaking_out_ends_the_threads_and_reading_on_loses_nothing(tmp_path, threads):
    paths = [write_examples(tmp_path / str(part), [b"%d" % (part * 100 + n) for n in range(100)]) for part in range(4)]
    files, reader = queues.string_input_producer(paths, num_epochs=1, shuffle=False), queues.TFRecordReader()
    batches, seen = queues.batch(lambda: reader.read_up_to(files, 7)[1], 10, threads, enqueue_many=True), []
    for _ in range(41):
        for batch in batches:
            seen += map(int, batch)
            break
        assert not reader_threads()
    assert (seen if threads == 1 else sorted(seen)) == list(range(400))


def test_dropping_it_ends_its_threads_and_those_that_feed_them():
    upstream = queues.FIFOQueue(2)
    queues.QueueRunner(upstream, [lambda: upstream.enqueue(1)] * 2)
    batches = queues.batch(queues.batch(upstream.dequeue, 2), 3, num_threads=2)
    assert batches.get_next().shape == (3, 2)
    assert len(reader_threads()) == 5
    del batches
    wait_until(lambda: not reader_threads())


@pytest.mark.parametrize("error", [KeyError, StopIteration, queues.CancelledError, SystemExit])
@pytest.mark.parametrize("shuffled", [False, True])
def test_an_exception_surfaces_and_never_passes_for_the_end(error, shuffled):
    source = numbers(10, num_epochs=None)

    def failing():
        raise error("in a thread")

    options = {"batch_size": 4, "capacity": 9, "allow_smaller_final_batch": True}
    examples = [source, failing]
    batches = (
        queues.shuffle_batch_join(examples, min_after_dequeue=2, **options)
        if shuffled
        else queues.batch_join(examples, **options)
    )
    for _ in range(2):
        with pytest.raises(RuntimeError if error is StopIteration else error):
            list(batches)


def test_a_capacity_that_can_never_yield_is_refused_and_the_smallest_works():
    with pytest.raises(ConfigError, match="The smallest that works is 101"):
        queues.shuffle_batch(numbers(500), 32, capacity=100, min_after_dequeue=100)
    with pytest.raises(ConfigError, match="at least 1"):
        queues.batch(numbers(500), 32, capacity=0)
    assert len(list(queues.shuffle_batch(numbers(500), 50, capacity=101, min_after_dequeue=100))) == 10
    assert len(list(queues.batch(numbers(500), 250))) == 2


def test_with_a_seed_and_one_thread_the_order_does_not_depend_on_timing():
    def order(seed, producer_delay, consumer_delay):
        source = numbers(60, num_epochs=2, shuffle=True, seed=3)
        batches = queues.shuffle_batch(lambda: time.sleep(producer_delay) or source(), 4, 50, 10, seed=seed)
        return [time.sleep(consumer_delay) or batch.tolist() for batch in batches]

    assert order(0, 0, 0) == order(0, 0.001, 0) == order(0, 0, 0.003) != order(1, 0, 0)


def test_time_outs_and_closing():
    queue = queues.FIFOQueue(2, ["int32", "string"], shapes=[[], []], names=["n", "s"])
    with pytest.raises(TimeoutError):
        queue.dequeue(timeout=0.01)
    with pytest.raises(TimeoutError):
        queue.enqueue_many({"n": [1, 2, 3], "s": [b"a", b"b\0", b"c"]}, timeout=0.01)
    pending = threading.Thread(target=queue.enqueue, args=({"n": 4, "s": b"d"},))
    pending.start()
    wait_until(lambda: queue._enqueuing)
    queue.close()
    with pytest.raises(queues.CancelledError):
        queue.enqueue({"n": 5, "s": b"e"})
    with pytest.raises(OutOfRangeError, match="with 3 of the 4"):
        queue.dequeue_many(4)
    assert (queue.size(), plain(queue.dequeue_up_to(4))) == (3, {"n": [1, 2, 4], "s": [b"a", b"b\0", b"d"]})
    pending.join()


@pytest.mark.parametrize(
    ("values", "message"), [([1.5], "is int32, not 1.5"), ([[1]], r"shape \(\), not \(1,\)"), ([1, 2], "not 2")]
)
def test_a_queue_refuses_what_it_did_not_declare(values, message):
    with pytest.raises(DataError, match=message):
        queues.FIFOQueue(2, "int32", shapes=[]).enqueue(values)


def test_elements_are_copied_and_padded():
    queue, row = queues.PaddingFIFOQueue(9, ["int64"], [[None]]), np.array([1, 2])
    for element in (row, [3], row):
        queue.enqueue([element])
        row += 10
    assert queue.dequeue_many(3).tolist() == [[1, 2], [3, 0], [21, 22]]


def test_batches_feed_prefetch_to_device():
    batches = queues.batch(queues.slice_input_producer([range(4), [b"a"] * 4], 1, shuffle=False), 2)
    assert listed(batches.prefetch_to_device("cpu")) == [([0, 1], [b"a"] * 2), ([2, 3], [b"a"] * 2)]


def python(code):
    hear_interrupts = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-u", "-c", f"{hear_interrupts}\nfrom shardmill import queues\n{code}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_the_end_of_the_program_ends_every_thread():
    process = python("batches = queues.batch(lambda: 7, 2, num_threads=4); print(batches())")
    assert (process.communicate(timeout=60), process.returncode) == (("[7 7]\n", ""), 0)


def test_ctrl_c_ends_every_thread():
    process = python(
        "import threading\n"
        "empty = queues.FIFOQueue(1)\n"
        "try: list(queues.batch(lambda: print('waiting') or empty.dequeue(), 2))\n"
        "except KeyboardInterrupt: print(threading.active_count())"
    )
    assert process.stdout.readline() == "waiting\n"
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60) == ("1\n", "")


def test_waiting_with_no_other_thread_is_an_error():
    assert "would wait for ever" in python("queues.FIFOQueue(1).dequeue()").communicate(timeout=60)[1]


def test_values_in_place_of_a_function_are_refused():
    with pytest.raises(ConfigError, match="pass one function"):
        queues.batch([1, 2], 2)


def test_an_example_stopped_halfway_is_never_paired_wrongly():
    source, slow = numbers(9), queues.FIFOQueue(9)
    slow.enqueue(0)
    halfway = threading.Semaphore(0)
    batches = queues.batch(lambda: (source(), halfway.release() or slow.dequeue()), 1)
    for _ in batches:
        assert halfway.acquire(timeout=30) and halfway.acquire(timeout=30)
        break
    with pytest.raises(DataError, match="halfway"):
        batches.get_next()


def test_a_coordinator_can_be_waited_for_and_used_again():
    coordinator = queues.Coordinator()
    assert not coordinator.wait_for_stop(0)
    coordinator.request_stop(KeyError("lost"))
    assert coordinator.wait_for_stop()
    coordinator.clear_stop()
    coordinator.join()
    assert not coordinator.should_stop()
