"""The queue examples of TensorFlow's tutorials. Where the order is fixed, tf.compat.v1 runs them too."""

import contextlib
import itertools
import threading
from collections import Counter

import numpy as np
import pytest

import shardmill
from shardmill import DataError, FixedLenFeature, OutOfRangeError, queues
from tests.reader.conftest import wait_until
from tests.support import listed, noise, plain, write_examples

NAMES, LABELS = [b"img1", b"img2", b"img3", b"img4", b"img5"], [1, 2, 3, 4, 5]
SPEC = {"n": FixedLenFeature([], "int64")}


@pytest.fixture
def v1(tf):
    with tf.Graph().as_default():
        yield tf.compat.v1


def run_graph(v1, tensors, reads):
    """Up to that many values."""
    values = []
    with v1.Session() as session:
        session.run(v1.local_variables_initializer())
        coordinator = v1.train.Coordinator()
        threads = v1.train.start_queue_runners(session, coordinator)
        with contextlib.suppress(v1.errors.OutOfRangeError):
            while len(values) < reads:
                value = session.run(tensors)
                values.append(plain(tuple(value) if isinstance(value, list) else value))
        coordinator.request_stop()
        coordinator.join(threads)
    return values


def run(function, reads):
    values = []
    with contextlib.suppress(OutOfRangeError):
        while len(values) < reads:
            values.append(plain(function()))
    return values


def numbered_file(path, numbers):
    return write_examples(path, [{"n": [n]} for n in numbers])


def test_q1_slices_in_order(v1):
    ours, theirs = (api.slice_input_producer([NAMES, LABELS], shuffle=False) for api in (queues, v1.train))
    pairs = list(zip(NAMES, LABELS, strict=True))
    assert run(ours, 8) == run_graph(v1, theirs, 8) == pairs + pairs[:3]


def test_q2_batches_cross_epochs(v1):
    ours, theirs = (
        api.batch(api.slice_input_producer([NAMES, LABELS], shuffle=False), 3) for api in (queues, v1.train)
    )
    batches = run(ours, 4)
    assert batches == run_graph(v1, theirs, 4)
    assert [[label - 1 for label in labels] for _, labels in batches] == [[0, 1, 2], [3, 4, 0], [1, 2, 3], [4, 0, 1]]


@pytest.mark.parametrize(
    ("count", "smaller", "sizes"), [(20, False, [5] * 4), (22, False, [5] * 4), (22, True, [5] * 4 + [2])]
)
def test_q3_one_epoch_and_its_remainder(v1, count, smaller, sizes):
    ours = queues.range_input_producer(count, num_epochs=1, shuffle=False).dequeue
    theirs = v1.train.range_input_producer(count, num_epochs=1, shuffle=False).dequeue()
    ours, theirs = (
        queues.batch(ours, 5, allow_smaller_final_batch=smaller),
        v1.train.batch([theirs], 5, allow_smaller_final_batch=smaller),
    )
    batches = run(ours, 99)
    assert (batches, list(map(len, batches))) == (run_graph(v1, theirs, 99), sizes)
    with pytest.raises(OutOfRangeError):
        ours.get_next()


def test_q4_files_to_shuffled_batches(tmp_path):
    for part in range(2):
        numbered_file(tmp_path / f"data-{part}", range(part * 30, part * 30 + 30))
    files = queues.string_input_producer(queues.match_filenames_once(tmp_path / "data-*"), num_epochs=3, seed=1)
    reader, allowed = queues.TFRecordReader(), threading.Semaphore(21)

    def example():
        assert allowed.acquire(timeout=30)
        _, record = reader.read(files)
        return shardmill.parse_single_example(record, SPEC)

    batches = queues.shuffle_batch(example, batch_size=2, capacity=50, min_after_dequeue=20)
    with pytest.raises(TimeoutError):
        batches.get_next(timeout=0.01)
    wait_until(lambda: batches.size() == 21)
    with pytest.raises(TimeoutError):  # A batch of 2 would leave 19.
        batches.get_next(timeout=0.1)
    allowed.release(999)
    seen = [n for batch in listed(batches) for n in batch["n"]]
    assert Counter(seen) == dict.fromkeys(range(60), 3)
    assert seen[:20] != sorted(seen[:20])


def test_q5_records_are_batched_and_then_parsed(v1, tmp_path):
    path = numbered_file(tmp_path / "data", range(12))
    files, reader = queues.string_input_producer([path], num_epochs=1), queues.TFRecordReader()
    records = list(queues.batch(lambda: reader.read(files)[1], 4))
    ours = [plain(shardmill.parse_example(batch, SPEC)) for batch in records]
    assert ours == [{"n": [shardmill.parse_single_example(record, SPEC)["n"] for record in batch]} for batch in records]
    _, record = v1.TFRecordReader().read(v1.train.string_input_producer([path], num_epochs=1))
    assert ours == run_graph(
        v1, v1.parse_example(v1.train.batch([record], 4), {"n": v1.FixedLenFeature([], v1.int64)}), 9
    )


@pytest.fixture
def mnist(tmp_path):
    return write_examples(tmp_path / "mnist", [{"image_raw": [image.tobytes()]} for image in noise(101, 784)])


def test_q6_read_up_to_stops_at_a_files_end(v1, mnist):
    files, reader = queues.string_input_producer([mnist]), queues.TFRecordReader()
    reads = run(lambda: reader.read_up_to(files, 10), 12)
    assert [len(records) for _, records in reads] == [10] * 10 + [1, 10]
    assert reads == run_graph(v1, list(v1.TFRecordReader().read_up_to(v1.train.string_input_producer([mnist]), 10)), 12)


def test_q7_enqueue_many(v1, mnist):
    def batches(**options):
        files, reader = queues.string_input_producer([mnist]), queues.TFRecordReader()
        spec = {"image_raw": FixedLenFeature([], "string")}

        def images():
            return shardmill.decode_raw(
                shardmill.parse_example(reader.read_up_to(files, 10)[1], spec)["image_raw"], "uint8"
            )

        return run(queues.batch(images, 10, **options), 25)

    _, records = v1.TFRecordReader().read_up_to(v1.train.string_input_producer([mnist]), 10)
    raw = v1.parse_example(records, {"image_raw": v1.FixedLenFeature([], v1.string)})["image_raw"]
    ours = batches(enqueue_many=True)
    assert np.shape(ours) == (25, 10, 784)
    assert ours == run_graph(
        v1, v1.train.batch([v1.reshape(v1.decode_raw(raw, v1.uint8), [-1, 784])], 10, enqueue_many=True), 25
    )
    with pytest.raises(DataError, match=r"\(1, 784\) and \(10, 784\).*enqueue_many=True"):
        batches()


@pytest.mark.parametrize(("many", "shape"), [(False, (3, 4)), (True, (3,))])
def test_q8_lists_are_one_example_or_many(v1, many, shape):
    lists = [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, 12]]
    ours = run(queues.batch(lambda: lists, 3, enqueue_many=many), 3)
    assert [np.shape(component) for component in ours[0]] == [shape] * 3
    assert ours == run_graph(v1, v1.train.batch([v1.constant(item) for item in lists], 3, enqueue_many=many), 3)


@pytest.mark.parametrize(
    ("join", "options"),
    [(queues.batch_join, {}), (queues.shuffle_batch_join, {"capacity": 12, "min_after_dequeue": 6})],
)
def test_q9_a_reader_for_each_file(tmp_path, join, options):
    paths = [write_examples(tmp_path / str(p), [{"v": [n] * (n % 4 + 1)} for n in range(p, p + 9)]) for p in (1, 10)]
    files = queues.string_input_producer(paths, num_epochs=2)

    def example_from(reader):
        return lambda: shardmill.parse_single_example(reader.read(files)[1], {"v": shardmill.VarLenFeature("int64")})[
            "v"
        ]

    examples = [example_from(queues.TFRecordReader()) for _ in paths]
    batches = listed(join(examples, 5, dynamic_pad=True, allow_smaller_final_batch=True, **options))
    assert Counter(row[0] for batch in batches for row in batch) == dict.fromkeys(range(1, 19), 2)
    for batch in batches:
        width = max(row[0] % 4 + 1 for row in batch)
        assert batch == [([row[0]] * (row[0] % 4 + 1) + [0] * 3)[:width] for row in batch]


def test_q10_a_fifo_queue_by_hand(v1):
    queue, ours = queues.FIFOQueue(2, "int32"), []
    queue.enqueue_many(([0, 10],))
    for _ in range(5):
        ours.append(queue.dequeue())
        queue.enqueue([ours[-1] + 1])
    theirs = v1.FIFOQueue(2, "int32")
    x = theirs.dequeue()
    fill, step = theirs.enqueue_many(([0, 10],)), theirs.enqueue([x + 1])
    with v1.Session() as session:
        session.run(fill)
        assert ours == [session.run([x, step])[0] for _ in range(5)] == [0, 10, 1, 11, 2]


@pytest.mark.parametrize("fails", [False, True])
def test_q11_five_threads_under_a_coordinator(fails):
    queue, calls = queues.FIFOQueue(100, "float32"), itertools.count()

    def enqueue():
        if next(calls) == 50 and fails:
            raise KeyError("in a thread")
        queue.enqueue([np.random.default_rng().normal(size=1)])

    queues.add_queue_runner(queues.QueueRunner(queue, [enqueue] * 5))
    coordinator = queues.Coordinator()
    threads = queues.start_queue_runners(coord=coordinator)
    assert [queue.dequeue().shape for _ in range(3)] == [(1,)] * 3
    if not fails:
        assert sum(thread.is_alive() for thread in threads) == 5
        coordinator.request_stop()
    with pytest.raises(KeyError, match="in a thread") if fails else contextlib.nullcontext():
        coordinator.join(threads)
    assert coordinator.should_stop() and not any(thread.is_alive() for thread in threads)


def test_q12_a_perceptron_learns_until_the_epochs_run_out():
    x = np.random.default_rng(0).normal(size=(200, 2))
    batches = queues.batch(queues.slice_input_producer([x, x @ [1, -2] > 0], num_epochs=10, seed=0), 20)
    coordinator = queues.Coordinator()
    threads = queues.start_queue_runners(coord=coordinator)
    weights, losses = np.zeros(2), []
    with coordinator.stop_on_exception():
        while not coordinator.should_stop():
            inputs, targets = batches.get_next()
            errors = 1 / (1 + np.exp(-inputs @ weights)) - targets
            weights -= inputs.T @ errors / 20
            losses.append(np.mean(errors**2))
    coordinator.join(threads)
    assert len(losses) == 100
    assert np.mean(losses[-10:]) < losses[0] / 4


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("TextLineReader", [1]),
        ("WholeFileReader", []),
        ("FixedLengthRecordReader", [3, 2, 1]),
        ("FixedLengthRecordReader", [4, 1, 0, 2]),
    ],
)
def test_the_other_readers_give_tensorflows_keys_and_values(v1, project, name, arguments):
    paths = [str(project.write(file, "head\na\r\n\nbcd" + extra)) for file, extra in (("a", ""), ("b", "ef\n"))]
    files, reader = queues.string_input_producer(paths, 2, shuffle=False), getattr(queues, name)(*arguments)
    theirs = getattr(v1, name)(*arguments).read(v1.train.string_input_producer(paths, 2, shuffle=False))
    assert run(lambda: reader.read(files), 99) == run_graph(v1, list(theirs), 99)
