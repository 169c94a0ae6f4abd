"""What is listed here is promised: programs that use it must keep working."""

import shardmill
from shardmill import queues, transforms

TOP = """
AUTOTUNE CheckError ConfigError DataError DataLossError Dataset DatasetIterator FeedableIterator FixedLenFeature
FixedLenSequenceFeature FixedLengthRecordDataset OutOfRangeError Ragged ShardmillError TFRecordDataset TextLineDataset
VarLenFeature build decode_csv decode_image decode_raw decode_wav load multi_hot one_hot parse_example
parse_sequence_example parse_single_example parse_single_sequence_example read_file resize_image tf_feature_spec
"""
QUEUES = """
Batches CancelledError Coordinator FIFOQueue FixedLengthRecordReader OutOfRangeError PaddingFIFOQueue QueueRunner
RandomShuffleQueue TFRecordReader TextLineReader WholeFileReader add_queue_runner batch batch_join match_filenames_once
range_input_producer shuffle_batch shuffle_batch_join slice_input_producer start_queue_runners string_input_producer
"""


def test_the_public_names():
    for module, names in (
        (shardmill, TOP),
        (queues, QUEUES),
        (transforms, "Block ReadDataset ReadSources WriteDataset"),
    ):
        assert sorted(module.__all__) == names.split()
        assert all(getattr(module, name) is not None for name in module.__all__)
