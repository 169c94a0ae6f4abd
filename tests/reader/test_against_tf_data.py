"""Random pipelines, run by us and by tf.data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from shardmill.reader.nodes import IndexedNode
from tests.support import examples, listed, noise, write_examples

SMALL, COUNT = st.integers(1, 4), st.integers(-1, 12)


def step(name, *arguments):
    return st.tuples(st.just(name), *arguments)


STEPS = st.one_of(
    *(step(name, COUNT) for name in ("take", "skip")),
    *(step(name, SMALL) for name in ("filter", "map", "flat_map", "concatenate", "zip", "prefetch")),
    step("repeat", st.integers(0, 3)),
    step("shard", SMALL, SMALL),
    step("rebatch", SMALL, st.booleans()),
    step("interleave", SMALL, SMALL, st.booleans()),
    step("cache"),
    step("no shuffle"),
)
ENDINGS = st.one_of(
    step("nothing"),
    step("batch", SMALL, st.booleans()),
    step("padded_batch", SMALL, st.booleans()),
    step("bucket", SMALL, st.booleans(), st.booleans()),
)


def apply(D, arange, data, name, a=None, b=None, c=None):
    def lists():
        return data.map(lambda x: {"v": arange(x % 5), "x": x})

    return {
        "take": lambda: data.take(a),
        "skip": lambda: data.skip(a),
        "filter": lambda: data.filter(lambda x: x % (a + 1) != 0),
        "map": lambda: data.map(lambda x: x * 3 + a, num_parallel_calls=a),
        "flat_map": lambda: data.flat_map(lambda x: D.range(x, x + x % (a + 1))),
        "concatenate": lambda: D.range(a).concatenate(data).concatenate(D.range(a)),
        "zip": lambda: D.zip((data, D.range(3 * a))).map(lambda x, y: x + y),
        "prefetch": lambda: data.prefetch(a),
        "repeat": lambda: data.repeat(a),
        "shard": lambda: data.shard(a, b % a),
        "rebatch": lambda: data.batch(a, drop_remainder=b).unbatch(),
        "interleave": lambda: data.interleave(lambda x: D.range(x, x + x % 5), a, b, a if c else None),
        "cache": data.cache,
        "no shuffle": lambda: data.shuffle(1, seed=0, reshuffle_each_iteration=False),
        "nothing": lambda: data,
        "batch": lambda: data.batch(a, drop_remainder=b),
        "padded_batch": lambda: lists().padded_batch(a, {"v": [None], "x": []}, drop_remainder=b),
        "bucket": lambda: lists().bucket_by_sequence_length(
            lambda row: length(row["v"]), [2, 6], [a, 2, 1], pad_to_bucket_boundary=b, drop_remainder=c
        ),
    }[name]()


def length(vector):
    import tensorflow as tf

    return len(vector) if isinstance(vector, np.ndarray) else tf.shape(vector)[0]


@examples(150)
@given(st.integers(0, 14), st.lists(STEPS, max_size=5), ENDINGS)
def test_a_deterministic_pipeline_gives_the_same_elements(tf, size, steps, ending):
    ours, theirs = shardmill.Dataset.range(size), tf.data.Dataset.range(size)
    for item in [*steps, ending]:
        ours, theirs = apply(shardmill.Dataset, np.arange, ours, *item), apply(tf.data.Dataset, tf.range, theirs, *item)
    options = tf.data.Options()
    options.experimental_optimization.shuffle_and_repeat_fusion = False  # The fused step refuses repeat(0).
    expected = listed(theirs.with_options(options))
    actual = listed(ours)
    assert listed(ours) == actual
    if ending[0] == "bucket":  # The order of the last, unfilled batches is not defined.
        actual, expected = (sorted(batches, key=lambda batch: batch["x"]) for batches in (actual, expected))
    assert actual == expected
    if isinstance(ours._node, IndexedNode):
        assert listed(ours[position] for position in range(len(ours))) == expected


@pytest.mark.parametrize("compression", [None, "GZIP", "ZLIB"])
@pytest.mark.parametrize("at_once", [None, 2])
def test_tfrecord_files(tf, tmp_path, compression, at_once):
    records = [[b"%d\0%d\0" % (size, n) for n in range(size)] for size in (3, 0, 7, 1)]
    files = [write_examples(tmp_path / str(n), rows, compression) for n, rows in enumerate(records)]
    expected = listed(tf.data.TFRecordDataset(files, compression, num_parallel_reads=at_once).batch(4))
    for names in (files, tmp_path, tmp_path / "*", shardmill.Dataset.list_files(tmp_path / "*", shuffle=False)):
        assert listed(shardmill.TFRecordDataset(names, num_parallel_reads=at_once).batch(4)) == expected


@pytest.mark.parametrize("content", [b"", b"\n", b"x^2\n\nb\r\nc", b"long" * 600_000 + b"\r\nend\n"], ids=len)
def test_text_lines(tf, project, content):
    path = str(project.write("a.txt", content))
    assert list(shardmill.TextLineDataset(path)) == listed(tf.data.TextLineDataset(path))


def test_fixed_length_records_between_a_header_and_a_footer(tf, project):
    path = str(project.write("a.bin", noise(16 + 999 * 2500 + 5).tobytes()))
    ours = shardmill.FixedLengthRecordDataset(path, 999, 16, 5)
    assert list(ours) == listed(tf.data.FixedLengthRecordDataset(path, 999, 16, 5))
    with pytest.raises(shardmill.DataLossError, match="not whole records of 999"):
        list(shardmill.FixedLengthRecordDataset(path, 999, 16))


def test_a_list_from_a_map_is_components_unless_it_is_plain_values():
    pairs = shardmill.Dataset.from_tensor_slices(([1, 2], [b"a b", b"c d"]))
    assert listed(pairs.map(lambda n, text: [n, text]).batch(2)) == [([1, 2], [b"a b", b"c d"])]
    assert listed(pairs.map(lambda n, text: text.split()).batch(2)) == [[[b"a", b"b"], [b"c", b"d"]]]


def test_a_generator_may_reuse_its_buffer():
    def counting(buffer):
        for buffer[0] in range(3):
            yield buffer

    assert listed(shardmill.Dataset.from_generator(counting, args=[np.zeros(1)]).batch(3)) == [[[0], [1], [2]]]
