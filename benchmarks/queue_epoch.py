"""python queue_epoch.py shardmill|tf single|many 'GLOB': records a second through a queue-style pipeline on digits."""

import contextlib
import sys
import time
from collections.abc import Callable
from typing import Any

RECORDS = {"single": 50_000, "many": 1_000_000}
QUEUE = {"batch_size": 1024, "capacity": 20_000, "min_after_dequeue": 10_000}


def with_shardmill(pattern: str, many: bool) -> Callable[[], Any]:
    import shardmill
    from shardmill import queues

    spec = {"sample": shardmill.FixedLenFeature([5], "int64"), "label": shardmill.FixedLenFeature([], "int64")}
    files, reader = queues.string_input_producer(queues.match_filenames_once(pattern)), queues.TFRecordReader()

    def example() -> Any:
        if many:
            return shardmill.parse_example(reader.read_up_to(files, 1024)[1], spec)
        return shardmill.parse_single_example(reader.read(files)[1], spec)

    return queues.shuffle_batch(example, enqueue_many=many, **QUEUE)


def with_tf(pattern: str, many: bool, cleanup: contextlib.ExitStack) -> Callable[[], Any]:
    import tensorflow.compat.v1 as tf

    tf.disable_eager_execution()
    spec = {"sample": tf.FixedLenFeature([5], tf.int64), "label": tf.FixedLenFeature([], tf.int64)}
    files, reader = tf.train.string_input_producer(tf.gfile.Glob(pattern)), tf.TFRecordReader()
    if many:
        example = tf.parse_example(reader.read_up_to(files, 1024)[1], spec)
    else:
        example = tf.parse_single_example(reader.read(files)[1], spec)
    batch = tf.train.shuffle_batch(example, enqueue_many=many, **QUEUE)
    session = cleanup.enter_context(tf.train.MonitoredSession())
    return lambda: session.run(batch)


if __name__ == "__main__":
    library, style, shards = sys.argv[1:]
    with contextlib.ExitStack() as stack:
        many_at_once = style == "many"
        next_batch = with_tf(shards, many_at_once, stack) if library == "tf" else with_shardmill(shards, many_at_once)
        next_batch()  # Filling the queue is not timed.
        started, records = time.perf_counter(), 0
        while records < RECORDS[style]:
            records += len(next_batch()["label"])
        print(round(records / (time.perf_counter() - started)))
