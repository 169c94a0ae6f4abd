"""TensorFlow 1's queue-style input pipelines, run eagerly.

Where TensorFlow took a tensor, these take a function that makes one example. Threads start on
first use, pass their exceptions to the consumer, and end when it does.

>>> pairs = slice_input_producer([["a", "b", "c"], [1, 2, 3]], num_epochs=1, shuffle=False)
>>> [labels.tolist() for _, labels in batch(pairs, 2, allow_smaller_final_batch=True)]
[[1, 2], [3]]
"""

from shardmill.errors import CancelledError, OutOfRangeError
from shardmill.queues.batching import Batches, batch, batch_join, shuffle_batch, shuffle_batch_join
from shardmill.queues.coordinator import Coordinator
from shardmill.queues.producers import (
    Producer,
    match_filenames_once,
    range_input_producer,
    slice_input_producer,
    string_input_producer,
)
from shardmill.queues.queue import FIFOQueue, PaddingFIFOQueue, RandomShuffleQueue
from shardmill.queues.readers import FixedLengthRecordReader, TextLineReader, TFRecordReader, WholeFileReader
from shardmill.queues.runner import QueueRunner, add_queue_runner, start_queue_runners

__all__ = [
    "Batches",
    "CancelledError",
    "Coordinator",
    "FIFOQueue",
    "FixedLengthRecordReader",
    "OutOfRangeError",
    "PaddingFIFOQueue",
    "Producer",
    "QueueRunner",
    "RandomShuffleQueue",
    "TFRecordReader",
    "TextLineReader",
    "WholeFileReader",
    "add_queue_runner",
    "batch",
    "batch_join",
    "match_filenames_once",
    "range_input_producer",
    "shuffle_batch",
    "shuffle_batch_join",
    "slice_input_producer",
    "start_queue_runners",
    "string_input_producer",
]
