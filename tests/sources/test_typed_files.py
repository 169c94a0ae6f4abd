"""Arrow's logical types, the sizes of Parquet's chunks, NumPy's headers, and feature lists."""

import datetime
import decimal
import io
import uuid
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from shardmill import DataError
from shardmill.sources.base import Chunk, ChunkSize, File
from shardmill.sources.columnar.parquet import ParquetFormat
from shardmill.spec.sources import ParquetSource
from shardmill.steps.read.columns import cells_in
from tests.support import init_and_build, write_examples
from tests.validation.test_values import FEATURE, check, vector

KEY = uuid.UUID(int=0x0123456789ABCDEF << 40)
UUIDS = pa.array([KEY.bytes, None], pa.uuid())
SPELT = str(KEY).encode()
TURNED = pa.fixed_shape_tensor(pa.int64(), [1, 2, 3], permutation=[2, 0, 1])

TYPES = {
    "uuid": (UUIDS, "string", SPELT),
    "uuids": (pa.ListArray.from_arrays([0, 1, 1], UUIDS, mask=pa.array([False, True])), vector("string", 1), [SPELT]),
    "tensor": (
        pa.ExtensionArray.from_storage(TURNED, pa.array([range(6), None], pa.list_(pa.int64(), 6))),
        vector("int64", 3, 1, 2),
        [0, 3, 1, 4, 2, 5],
    ),
    "bool8": (pa.ExtensionArray.from_storage(pa.bool8(), pa.array([-3, None], pa.int8())), "bool", 1),
    "opaque": (
        pa.ExtensionArray.from_storage(pa.opaque(pa.int32(), "t", "v"), pa.array([4, None], "int32")),
        "int64",
        4,
    ),
    "string view": (pa.array(["a b", None], pa.string_view()), vector("string", 2) | {"separator": " "}, [b"a", b"b"]),
    "list view": (pa.array([[1, 2], None], pa.list_view(pa.int8())), vector("int64", 2), [1, 2]),
    "run ends": (pc.run_end_encode(pa.array([7, None])), "int64", 7),
}


@pytest.mark.parametrize("nested", [False, True], ids=["alone", "in a struct"])
@pytest.mark.parametrize(("array", "feature", "value"), TYPES.values(), ids=TYPES)
def test_logical_types_in_a_batch(array, feature, value, nested):
    array = pa.concat_arrays([array, array]).slice(1, 2)
    batch = pa.record_batch({"a": pa.StructArray.from_arrays([array], ["b"]) if nested else array})
    features = {"x": FEATURE.validate_python(feature).model_copy(update={"column": "a.b" if nested else "a"})}
    assert check(feature, *cells_in(batch, features, "")["x"]) == ["is missing", value]


def test_init_keeps_every_logical_type_of_a_parquet_file(project):
    columns = {
        "key": (UUIDS[:1], [SPELT]),
        "owner": (pa.StructArray.from_arrays([UUIDS[:1]], ["id"]), [SPELT]),
        "grid": (TYPES["tensor"][0][:1], [0, 3, 1, 4, 2, 5]),
        "flag": (TYPES["bool8"][0][:1], [1]),
        "half": (pa.array(np.array([1.5], np.float16)), [1.5]),
        "price": (pa.array([decimal.Decimal("2.25")], pa.decimal256(40, 9)), [2.25]),
        "opens": (pa.array([datetime.time(9, 30)], pa.time32("ms")), [b"09:30:00.000"]),
        "wait": (pa.array([90], pa.duration("s")), [90]),
        "digest": (pa.array([b"\xff\0"], pa.binary(2)), [b"\xff\0"]),
    }
    pq.write_table(pa.table({name: array for name, (array, _) in columns.items()}), project.folder / "a.parquet")
    built, config = init_and_build(project, "a.parquet")
    expected = {name.replace("owner", "owner.id"): values for name, (_, values) in columns.items()}
    assert built.examples() == [expected], config


LONG = "x" * 5000
REPEATED = pa.array(["a"] * 300 + [LONG] * 700)


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (REPEATED, {}),
        (REPEATED.cast(pa.large_string()), {}),
        (REPEATED.dictionary_encode(), {}),
        (pa.array([[]] * 40 + [[{"s": LONG}]] * 960), {}),
        (pa.array([LONG] * 1000), {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
        (pa.array([LONG.encode()] * 1000, pa.binary(5000)), {}),
        (pa.array([[0] * 625] * 1000), {}),
    ],
    ids=["strings", "large strings", "categories", "nested", "shared prefixes", "fixed size", "runs of zeros"],
)
def test_parquet_is_read_and_chunked_by_its_decoded_size(project, monkeypatch, column, options):
    """A long row is 5 kB, so 20 fill a chunk."""
    pq.write_table(pa.table({"x": column}), project.folder / "a", **options)
    reads, read = [], pq.ParquetFile.iter_batches
    monkeypatch.setattr(
        pq.ParquetFile, "iter_batches", lambda *args, **more: reads.append(args[1]) or read(*args, **more)
    )
    scan = ParquetFormat(ParquetSource(format="parquet", paths="a")).scan(
        [File(str(project.folder / "a"), "", 0)], ChunkSize(100_000, 10_000)
    )
    chunks = [pa.ipc.open_stream(item.content).read_all()["x"].to_pylist() for item in scan if isinstance(item, Chunk)]
    assert [row for chunk in chunks for row in chunk] == column.to_pylist()
    assert max(reads) <= 90 and len(chunks) < 100
    assert max(chunk.count(column[-1].as_py()) for chunk in chunks) <= 40


def test_an_archives_arrays_are_matched_as_columns_are(project):
    points = np.array([(1, [2, 3])], [("n", "i8"), ("ключ", "i8", 2)])
    with pytest.warns(UserWarning, match="format 3.0"):
        np.savez(project.folder / "a.npz", p=np.arange(9), p1=[4], p2=[5], p3=[6], Y=[7], points=points)
    features = {
        "p": vector("int64", 3, column="p1..p3"),
        "y": "int64",
        "k": {"type": "int64", "column": "points.ключ[1]"},
    }
    assert project.build(features, {"format": "numpy", "paths": "a.npz"}).examples() == [
        {"p": [4, 5, 6], "y": [7], "k": [3]}
    ]


@pytest.mark.parametrize("zipped", [False, True], ids=["npy", "npz"])
@pytest.mark.parametrize(
    ("shape", "message"), [((2**50, 4), "shorter than its header"), ((4, 2**50), "row_bytes"), ((-1, 4), "of shape")]
)
def test_an_array_that_claims_an_absurd_shape(project, zipped, shape, message):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": True, "shape": shape})
    path = project.write("data", header.getvalue() + bytes(64))
    if zipped:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("array.npy", header.getvalue() + bytes(64))
    with pytest.raises(DataError, match=f"data .*{message}"):
        project.build({"array": vector("float32", None)}, {"format": "numpy", "paths": "data"})


def test_feature_lists_are_columns(project, tf):
    def sequence(**lists):
        message = tf.train.SequenceExample()
        message.context.feature["n"].int64_list.value.append(9)
        for name, steps in lists.items():
            for step in steps:
                feature = message.feature_lists.feature_list[name].feature.add()
                (feature.bytes_list if isinstance(step[0], bytes) else feature.int64_list).value.extend(step)
        return message.SerializeToString()

    usual = sequence(n=[[1, 2], [3, 4]], frames=[[b"\1\0"], [b"\2\0"]])
    odd = [
        sequence(frames=[[b"\1\0"], [b"\2"]]),
        sequence(n=[[b"a"]]),
        sequence(n=[[1, 2, 3], [4]]),
        sequence(late=[[5]]),
    ]
    write_examples(project.folder / "data", [usual] * 200 + odd)
    features = {
        "n": "int64",
        "steps": vector("int64", None, 2, column="feature_lists.n"),
        "frames": vector("raw", None, dtype="uint16"),
        "late": {"type": "int64", "optional": True},
    }
    built = project.build(features, {"format": "tfrecord", "paths": "data"}, max_rejects=3)
    assert built.examples()[0] == {"n": [9], "steps": [1, 2, 3, 4], "steps_shape": [2, 2], "frames": [b"\1\0\2\0"]}
    assert ([reject["line"] for reject in built.rejects], built.column("late")[-1]) == ([201, 202, 203], 5)
