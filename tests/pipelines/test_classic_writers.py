"""The writing examples of TensorFlow's tutorials, read back by TensorFlow."""

import numpy as np

from tests.support import image_file, noise


def parsed(tf, built, spec):
    return tf.data.TFRecordDataset(built.paths()).map(lambda record: tf.io.parse_single_example(record, spec))


def test_w1_lines_of_digits_and_a_label(project, tf):
    samples = np.random.default_rng(0).integers(0, 10, (100_000, 5)).tolist()
    rows = [(*sample, n % 2) for n, sample in enumerate(samples)]
    project.write("a.txt", "".join("{} {} {} {} {}/{}\n".format(*row) for row in rows))
    features = {"sample": {"type": "int64", "shape": [5]}, "label": "int64"}
    built = project.build(features, {"format": "text", "paths": "a.txt", "pattern": "{sample}/{label}"}, shuffle=True)
    spec = {"sample": tf.io.FixedLenFeature([5], tf.int64), "label": tf.io.FixedLenFeature([1], tf.int64)}
    batch = tf.io.parse_example(built.records(), spec)
    values = tf.cast(tf.concat([batch["sample"], batch["label"]], 1), tf.float32).numpy()
    assert sorted(map(tuple, values.tolist())) == sorted(rows)
    assert values[:, 5].sum() == 50_000


def test_w2_ten_csv_rows_unshuffled(project, tf):
    project.write("data.csv", "gmv,click,label\n" + "".join(f"{n},{n},{n}\n" for n in range(10)))
    built = project.build({"gmv": "float32", "click": "int64", "label": "int64"})
    spec = {name: tf.io.FixedLenFeature([1], tf.int64) for name in ("click", "label")}
    batches = list(parsed(tf, built, spec | {"gmv": tf.io.FixedLenFeature([1], tf.float32)}).batch(3))
    assert batches[0]["gmv"].numpy().tolist() == [[0], [1], [2]]
    assert [batches[-1][name].numpy().tolist() for name in spec] == [[[9]], [[9]]]


def test_w3_mnist_as_raw_bytes(project, tf):
    digits = noise(101, 784)
    header = ",".join(["label", *(f"pixel{n}" for n in range(784))])
    project.write(
        "data.csv", "\n".join([header, *(f"{n % 10}," + ",".join(map(str, d)) for n, d in enumerate(digits))])
    )
    image = {"type": "raw", "dtype": "uint8", "shape": [784], "column": "pixel0..pixel783"}
    built = project.build({"image_raw": image, "pixels": {"type": "int64", "value": 784}, "label": "int64"})
    spec = {name: tf.io.FixedLenFeature([], tf.int64) for name in ("pixels", "label")}
    batch = tf.io.parse_example(built.records(), spec | {"image_raw": tf.io.FixedLenFeature([], tf.string)})
    assert np.array_equal(tf.io.decode_raw(batch["image_raw"], tf.uint8), digits)
    assert batch["pixels"].numpy().tolist() == [784] * 101
    assert batch["label"].numpy().tolist() == [n % 10 for n in range(101)]


def test_w4_photos_of_mixed_sizes_as_raw_pixels(project, tf):
    photos = [noise(10, 20, 3), noise(31, 7, 3), noise(5, 5, 3)]
    for n, photo in enumerate(photos):
        project.write(f"photos/class{n}/x.png", image_file(photo))
    sizes = {name: {"type": "int64", "column": f"image.{name}"} for name in ("height", "width", "channels")}
    features = {"image": {"type": "image", "encoding": "raw"}, "label": "label"} | sizes
    built = project.build(features, {"format": "images", "paths": "photos"}, shuffle=True)
    spec = {name: tf.io.FixedLenFeature([], tf.int64) for name in ("label", *sizes)}
    rows = list(parsed(tf, built, spec | {"image": tf.io.FixedLenFeature([], tf.string)}))
    assert sorted(int(row["label"]) for row in rows) == [0, 1, 2]
    for row in rows:
        pixels = tf.reshape(tf.io.decode_raw(row["image"], tf.uint8), [row[name] for name in sizes])
        assert np.array_equal(pixels, photos[row["label"]])


def test_w5_matrices_with_label_lists(project, tf):
    matrices = [np.random.default_rng(n).normal(size=(n, 366)).astype(np.float32) for n in (3, 1, 0, 5)]
    labels = [[1, 2], [3], [], [4, 5, 6]]
    rows = (f'"{matrix.tolist()}","{label}"' for matrix, label in zip(matrices, labels, strict=True))
    project.write("data.csv", "\n".join(["fea,label", *rows]))
    features = {"fea": {"type": "float32", "shape": [None, 366]}, "label": {"type": "int64", "shape": [None]}}
    spec = {
        "fea": tf.io.RaggedFeature(tf.float32),
        "fea_shape": tf.io.FixedLenFeature([2], tf.int64),
        "label": tf.io.RaggedFeature(tf.int64),
    }
    for row, matrix, label in zip(parsed(tf, project.build(features), spec), matrices, labels, strict=True):
        assert np.array_equal(tf.reshape(row["fea"], row["fea_shape"]), matrix)
        assert row["label"].numpy().tolist() == label
