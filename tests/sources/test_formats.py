import csv
import gzip
import io
import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from shardmill import ConfigError, DataError
from shardmill.sources.base import Chunk, ChunkSize, File, Wanted
from shardmill.sources.textual.jsonl import JsonlFormat
from shardmill.spec.sources import JsonlSource
from tests.support import TINY, examples, image_file, listed, noise, write_examples
from tests.validation.test_values import FEATURE, check, vector

FEATURES = {
    "id": "int64",
    "score": {"type": "float32", "optional": True},
    "name": {"type": "string", "default": "?"},
    "kind": "label",
    "ok": "bool",
    "ids": vector("int64", None),
    "box": vector("float32", None, 2),
    "at": "timestamp",
}
ROWS = [
    {"id": 2**62 + n, "score": n / 7 if n % 5 else None, "name": ["é\n", "007", None][n % 3], "kind": n % 4}
    | {
        "ok": n % 2 == 0,
        "ids": list(range(n % 4)),
        "box": [[0.5, n]] * (n % 3),
        "at": f"2024-01-{n % 28 + 1:02}T10:00:00Z",
    }
    for n in range(200)
]


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_the_same_rows_as_csv_json_lines_and_parquet_give_the_same_shards(project):
    text = io.StringIO()
    csv.writer(text).writerows([FEATURES, *(row.values() for row in ROWS)])
    project.write("csv", text.getvalue())
    project.write("jsonl", json_lines(ROWS))
    table = pa.Table.from_pylist(ROWS)
    pq.write_table(
        table.set_column(7, "at", table["at"].cast(pa.timestamp("ms", "UTC"))), project.folder / "parquet", 64
    )
    keys = {"shuffle": True, "splits": {"train": 0.8, "test": 0.2}, "tuning": TINY}
    built = [project.build(FEATURES, {"format": name, "paths": name}, **keys) for name in ("csv", "jsonl", "parquet")]
    assert built[0].shards() == built[1].shards() == built[2].shards()
    assert len(built[0].records()) + len(built[0].records("test")) == 200


@pytest.mark.parametrize("format", ["jsonl", "untidy jsonl", "parquet"])
def test_nested_fields(project, format):
    rows = [{"a": {"b": 1}, "x.y": 5, "l": [{"v": [1, 2]}, {"v": [3, 4]}]}, {"a": None, "x.y": 6, "l": []}]
    if format == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), project.folder / "data")
    else:
        project.write("data", json_lines(rows).replace("\n", " \n" if format != "jsonl" else "\n"))
    features = {
        "a.b": {"type": "int64", "optional": True},
        "x.y": "int64",
        "all": vector("int64", None, 2, column="l[].v"),
        "one": {"type": "int64", "column": "l[1].v[0]", "default": -1},
    }
    assert project.build(features, {"format": format.split()[-1], "paths": "data"}).examples() == [
        {"a.b": [1], "x.y": [5], "all": [1, 2, 3, 4], "all_shape": [2, 2], "one": [3]},
        {"x.y": [6], "all": [], "all_shape": [0, 2], "one": [-1]},
    ]
    with pytest.raises(ConfigError, match=r"no column 'a.c'.* Did you mean 'a.b'"):
        project.build({"a.c": "int64"}, {"format": format.split()[-1], "paths": "data"})


LEAVES = st.sampled_from(
    ["1", "-7", "1.10", "2.0", str(2**63), "true", "null", '"3"', '"a"', '""', '"1 2"', '"2020-01-01"']
)
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2).map(lambda v: f"[{','.join(v)}]"), max_leaves=4)


@examples(400)
@given(
    st.sampled_from(
        ["int64", "float32", "string", "bool", vector("int64", None), vector("float32", 2), vector("string", None)]
    ),
    st.lists(VALUES, min_size=1, max_size=3),
)
def test_a_json_row_means_the_same_whichever_rows_are_beside_it(tmp_path_factory, feature, values):
    def accepted(values, ending):
        path = tmp_path_factory.getbasetemp() / "any.jsonl"
        path.write_text("".join(f'{{"x": {value}}}{ending}' for value in values))
        format = JsonlFormat(JsonlSource(format="jsonl", paths=["x"]))
        [chunk] = [
            item for item in format.scan([File(str(path), "", 0)], ChunkSize(9999, 99)) if isinstance(item, Chunk)
        ]
        rows = format.parse(chunk, Wanted(x=FEATURE.validate_python(feature)))
        results = dict(
            zip(rows.positions, check(feature, rows.columns["x"]) if len(rows.positions) else [], strict=True)
        )
        return [None if isinstance(results.get(row), str) else results.get(row) for row in range(len(values))]

    assert [accepted([value], "\n")[0] for value in values] == accepted(values, "\n") == accepted(values, " \n")


def test_json_rejects_have_their_lines(project):
    project.write(
        "data", '{"n": 1, "nn": null}\n\n{"n": 2\n[3]\n{"n": {"a": 4}}\n{"n": [5, 6]}\n{"n": 7.0}\n{"n": 8}{"n": 9}\n'
    )
    built = project.build(
        {"n": "int64", "nn": {"type": "int64", "optional": True}}, {"format": "jsonl", "paths": "data"}, max_rejects=5
    )
    assert (built.column("n"), [reject["line"] for reject in built.rejects]) == ([1, 7], [3, 4, 5, 6, 8])
    assert built.warnings == ["Feature 'nn': it is missing in all 2 rows. Check its `column`."]


def test_w5_from_json_lines(project, tf):
    matrices = [np.random.default_rng(n).normal(size=(n, 366)).astype(np.float32) for n in (3, 1)]
    project.write("data", json_lines({"fea": m.tolist(), "label": [7] * len(m)} for m in matrices))
    built = project.build(
        {"fea": vector("float32", None, 366), "label": vector("int64", None)}, {"format": "jsonl", "paths": "data"}
    )
    for example, matrix in zip(built.examples(), matrices, strict=True):
        assert np.array_equal(np.reshape(example["fea"], example["fea_shape"]), matrix)
        assert example["label"] == [7] * len(matrix)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def test_w3_from_idx(project, tf):
    digits, labels = noise(101, 28, 28), noise(101) % 10
    project.write("images", gzip.compress(idx(digits)))
    project.write("labels", idx(labels))
    features = {
        "image_raw": vector("raw", 784, dtype="uint8", column="image"),
        "label": "int64",
        "image": {"type": "image", "channels": 1},
    }
    source = {"format": "idx", "paths": "images", "labels": "labels"}
    built = project.build(features | {"pixels": {"type": "int64", "value": 784}}, source, tuning=TINY)
    assert np.array_equal(tf.io.decode_raw(built.column("image_raw"), tf.uint8), digits.reshape(101, 784))
    assert np.array_equal(tf.io.decode_png(built.column("image")[100])[..., 0], digits[100])
    assert (built.column("label"), built.column("pixels")) == (labels.tolist(), [784] * 101)
    for content, message in (
        (idx(labels[:100]), "differ in their rows"),
        (idx(labels)[:-1], "shorter than its header"),
    ):
        project.write("labels", content)
        with pytest.raises(DataError, match=message):
            project.run()


def test_cifar_10s_layout(project):
    records = noise(9, 3073)
    project.write("batch.bin", records.tobytes())
    layout = {"label": {"dtype": "uint8"}, "image": {"dtype": "uint8", "shape": [3, 32, 32]}}
    features = {"label": "int64", "image": vector("raw", 3, 32, 32, dtype="uint8")}
    project.build(features, {"format": "fixed", "paths": "batch.bin", "layout": layout})
    [batch] = shardmill.load(project.output).batch(9)
    assert np.array_equal(np.column_stack([batch["label"], batch["image"].reshape(9, -1)]), records)
    project.write("batch.bin", records.tobytes()[:-1])
    with pytest.raises(DataError, match="3,072 bytes left over"):
        project.run()


def test_numpy_arrays(project):
    x, y = np.asfortranarray(np.arange(300, dtype=">f8").reshape(50, 2, 3)), np.arange(50) / 2
    np.savez_compressed(project.folder / "a.npz", x=x, y=y, s=np.array(["é"] * 50), other=np.array([{}]))
    features = {"x": vector("raw", 2, 3, dtype="float64"), "y": "int64", "s": "string"}
    built = project.build(features, {"format": "numpy", "paths": "a.npz"}, max_rejects=25, tuning=TINY)
    assert listed(shardmill.load(project.output)) == [
        {"x": x[n].tolist(), "y": n // 2, "s": "é".encode()} for n in range(0, 50, 2)
    ]
    assert [(reject["line"], reject["value"]) for reject in built.rejects[:2]] == [(2, "0.5"), (4, "1.5")]
    np.save(project.folder / "y.npy", y)
    assert project.build({"y": "float32"}, {"format": "numpy", "paths": "y.npy"}).column("y") == y.tolist()
    with pytest.raises(DataError, match="would have to be unpickled"):
        project.build({"other": "string"}, {"format": "numpy", "paths": "a.npz"})


def test_existing_examples(project):
    photo = image_file(noise(4, 4, 3))
    rows = [{"n": [n], "image": [photo], "pixels": [bytes([n, 0, 1, 0])]} for n in range(3)]
    write_examples(
        project.folder / "old", [rows[0], b"\xff", rows[1] | {"n": [1.5]}, rows[2] | {"n": [1, 2]}, rows[2]], "GZIP"
    )
    features = {"n": "int64", "image": "image", "pixels": vector("raw", 2, dtype="uint16")}
    built = project.build(features, {"format": "tfrecord", "paths": "old"}, max_rejects=3)
    assert (built.examples(), [reject["line"] for reject in built.rejects]) == (rows[::2], [2, 3, 4])


@pytest.mark.parametrize(
    ("options", "cases"),
    [
        ({}, {"1970-01-02": 86400, "1969-12-31T23:59:59.5Z": -1, "1970-01-01 02:00+01:30": 1800, "NA": "is missing"}),
        ({}, {"Thu, 01 Jan 1970 00:01:00 GMT": 60, "Jan 1st, 1970 1:00 pm": 46800, "2000/2/29": 951782400}),
        (
            {},
            dict.fromkeys(
                ["2023-02-29", "2024-13-01", "2024-01-01 24:00", "20240101"], "is not a date or time in a known form"
            ),
        ),
        ({"unit": "ms"}, {"1970-01-01 00:00:01.25": 1250}),
        ({"unit": "ns"}, {"1970-01-01 00:00:00.123456789": 123456789, "9999-01-01": "does not fit int64 in ns"}),
        ({"format": "%y%m%d"}, {"700102": 86400, "700231": "is not a date or time in a known form"}),
        ({"format": "epoch", "default": "1970-01-02"}, {"1700000000": 1700000000, "": 86400}),
    ],
)
def test_timestamps(options, cases):
    assert check({"type": "timestamp"} | options, list(cases)) == list(cases.values())
