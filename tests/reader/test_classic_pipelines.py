"""The Dataset examples of TensorFlow's tutorials."""

from collections import Counter

import numpy as np
import pytest

import shardmill
from shardmill import ConfigError, Dataset, FixedLenFeature, OutOfRangeError
from tests.support import image_file, listed, noise, write_examples


def test_d1_batch_and_repeat():
    batches, expected = Dataset.range(10).batch(6), [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9]]
    assert listed(batches) == expected
    assert listed(batches.repeat(2)) == expected * 2
    assert listed(batches.repeat().take(200)) == expected * 100
    assert batches.repeat()[10**15 + 1].tolist() == expected[1]


def test_d2_slices_of_arrays_tuples_and_dicts():
    vector, matrix = np.arange(5.0), np.arange(10).reshape(5, 2)
    assert listed(Dataset.from_tensor_slices(vector).map(lambda x: x + 1)) == [1, 2, 3, 4, 5]
    assert listed(Dataset.from_tensor_slices(matrix)) == matrix.tolist()
    assert listed(Dataset.from_tensor_slices((vector, matrix))) == [(n, [2 * n, 2 * n + 1]) for n in range(5)]
    assert listed(Dataset.from_tensor_slices({"a": vector, "b": matrix}))[4] == {"a": 4, "b": [8, 9]}
    with pytest.raises(ConfigError, match="feature 'a' has 5, and feature 'b' has 4"):
        Dataset.from_tensor_slices({"a": vector, "b": matrix[:4]})


def test_d3_parse_shuffle_repeat_batch_prefetch(tmp_path):
    files = [write_examples(tmp_path / f"{part}", [{"n": [part * 50 + n]} for n in range(50)]) for part in range(2)]
    spec = {"n": FixedLenFeature([], "int64")}
    rows = shardmill.TFRecordDataset(files).map(lambda r: shardmill.parse_single_example(r, spec), num_parallel_calls=4)
    seen = [n for batch in listed(rows.shuffle(20000).repeat(10).batch(2).prefetch(2000)) for n in batch["n"]]
    assert Counter(seen) == dict.fromkeys(range(100), 10)
    assert list(range(100)) != seen[:100] != seen[100:200]
    assert [row["n"] for row in rows.shuffle(1)] == list(range(100))


def test_d4_padded_matrices(project):
    project.write("data.csv", f"fea,label\n{'1 ' * 366},7 8 9\n{'2 ' * 732},5\n")
    project.build({"fea": {"type": "float32", "shape": [None, 366]}, "label": {"type": "int64", "shape": [None]}})
    rows, shapes = shardmill.load(project.output), {"fea": [None, None], "fea_shape": [None], "label": [None]}
    [batch] = listed(rows.padded_batch(2, padded_shapes=shapes))
    assert batch == {
        "fea": [[[1] * 366, [0] * 366], [[2] * 366] * 2],
        "fea_shape": [[1, 366], [2, 366]],
        "label": [[7, 8, 9], [5, 0, 0]],
    }
    assert rows.padded_batch(2, shapes, {"label": -1})[0]["label"][1].tolist() == [5, -1, -1]
    with pytest.raises(ConfigError, match=r"feature 'fea' the shape \[None\], but it has rank 2"):
        rows.padded_batch(2, shapes | {"fea": [None]})[0]
    with pytest.raises(ConfigError, match="'fea', 'fea_shape', 'label', it has a tuple of 2"):
        rows.padded_batch(2, ([None, None], [None]))[0]
    with pytest.raises(ConfigError, match=r"names 'labels'.* Did you mean 'label'"):
        rows.padded_batch(2, {"labels": [None]})[0]


def test_d5_file_names_to_resized_images(project):
    names = [str(project.write(f"{n}.jpg", image_file(noise(30 + n, 40, 3), "JPEG"))) for n in range(64)]

    def decode(name, label):
        return shardmill.resize_image(shardmill.decode_image(shardmill.read_file(name)), (28, 28)), label

    batches = Dataset.from_tensor_slices((names, range(64))).map(decode).shuffle(1000).batch(32).repeat(10)
    assert [(images.shape, labels.shape) for images, labels in batches] == [((32, 28, 28, 3), (32,))] * 20


def test_d6_text_lines_and_fixed_length_records(project):
    lines = shardmill.TextLineDataset(project.write("a.csv", 'x,y,z\n1,2.5,"a,b"\r\n,3,c')).skip(1)
    rows = lines.map(lambda line: tuple(shardmill.decode_csv(line, [[-1], [0.0], [""]])))
    assert listed(rows) == [(1, 2.5, b"a,b"), (-1, 3.0, b"c")]
    cifar = noise(700, 3073)
    records = shardmill.FixedLengthRecordDataset(project.write("cifar.bin", cifar.tobytes()), 3073)
    assert np.array_equal(list(records.map(lambda record: shardmill.decode_raw(record, "uint8"))), cifar)


def test_d7_a_next_batch_feed():
    batches = listed(Dataset.from_tensor_slices(np.arange(10)).shuffle(seed=0).repeat().batch(4).take(5))
    first, second = np.reshape(batches, (2, 10)).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
    assert len(batches[2]) == 4


def test_d8_a_one_shot_iterator():
    iterator = Dataset.range(2).make_one_shot_iterator()
    assert [iterator.get_next(), iterator.get_next()] == [0, 1]
    for _ in range(2):
        with pytest.raises(OutOfRangeError):
            iterator.get_next()


def test_d9_an_iterator_is_initialized_again(tmp_path):
    iterator = Dataset.range(3).make_initializable_iterator()
    assert listed(iterator) == [0, 1, 2]
    iterator.initialize()
    assert iterator.get_next() == 0
    iterator.initialize(Dataset.range(10, 12))
    assert listed(iterator) == [10, 11]
    with pytest.raises(ConfigError, match="was int64 of rank 0, and is now int64 of rank 1"):
        iterator.initialize(Dataset.range(4).batch(2))

    iterator = iter(shardmill.TFRecordDataset(write_examples(tmp_path / "a", [b"a"])))
    iterator.initialize(shardmill.TFRecordDataset(write_examples(tmp_path / "b", [b"bb"])))
    assert list(iterator) == [b"bb"]


def test_d10_a_feedable_iterator():
    feed = shardmill.FeedableIterator(train=Dataset.range(100).repeat(), validation=Dataset.range(50, 52))
    assert [feed.get_next(name) for name in ("train", "validation", "train", "validation")] == [0, 50, 1, 51]
    with pytest.raises(OutOfRangeError):
        feed.get_next("validation")
    feed["validation"].initialize()
    assert [feed.get_next("validation"), feed.get_next("train")] == [50, 2]
