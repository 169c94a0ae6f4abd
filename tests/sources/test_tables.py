"""Arrow, ORC and Avro files, as their own libraries write them, against the same rows as Parquet."""

import datetime
import decimal
import json
import uuid
import zoneinfo

import fastavro
import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from shardmill import ConfigError, DataError
from tests.support import TINY, init_and_build

TOKYO = zoneinfo.ZoneInfo("Asia/Tokyo")
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "price": pa.decimal128(9, 2),
        "seen": pa.timestamp("us", "UTC"),
        "day": pa.date32(),
        "user": pa.struct({"name": pa.string(), "scores": pa.list_(pa.float32())}),
        "items": pa.list_(pa.struct({"sku": pa.string()})),
        "counts": pa.map_(pa.string(), pa.int32()),
        "shop": pa.string(),
    }
)
FEATURES = {
    "id": "int64",
    "price": "float32",
    "exact": {"type": "string", "column": "price"},
    "seen": {"type": "timestamp", "unit": "us"},
    "day": "timestamp",
    "name": {"type": "string", "column": "user.name", "optional": True},
    "scores": {"type": "float32", "column": "user.scores", "shape": [None]},
    "skus": {"type": "string", "column": "items[].sku", "shape": [None]},
    "last": {"type": "string", "column": "items[-1].sku", "default": "none"},
    "counts": {"type": "int64", "column": "counts[].value", "shape": [None]},
    "shop": {"type": "label", "optional": True},
}
ROWS = [
    {
        "id": n,
        "price": decimal.Decimal(n * 105).scaleb(-2),
        "seen": datetime.datetime(2026, 3, 1, 9, 0, n, 250, TOKYO),
        "day": datetime.date(1969, 12, 1) + datetime.timedelta(n),
        "user": None if n % 5 == 4 else {"name": f"é{n}", "scores": [0.1] * (n % 3)},
        "items": [{"sku": f"s{item}"} for item in range(n % 4)],
        "counts": {f"k{item}": item for item in range(n % 3)},
        "shop": ["a b", "c/d", None][n % 3],
    }
    for n in range(40)
]


def table_of(rows):
    return pa.Table.from_pylist(rows, SCHEMA)


def as_parquet(project, rows, features=FEATURES, **keys):
    """The records that some rows give as Parquet."""
    pq.write_table(table_of(rows), project.write("plain.parquet", ""))
    return project.build(features, {"format": "parquet", "paths": "plain.parquet"}, **keys).records("train")


def record(name, /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def write_avro(path, schema, rows, **options):
    with open(path, "wb") as file:
        fastavro.writer(file, schema, rows, sync_interval=200, **options)


AVRO = record(
    "Root",
    id="long",
    price={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    seen=["null", {"type": "long", "logicalType": "timestamp-micros"}],
    day={"type": "int", "logicalType": "date"},
    user=["null", record("User", name="string", scores={"type": "array", "items": "float"})],
    items={"type": "array", "items": record("Item", sku="string")},
    counts={"type": "map", "values": "int"},
    shop=["null", "string"],
)


def write_stream(table, path):
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=7)


WRITERS = {
    "a.feather": ("arrow", lambda path: pyarrow.feather.write_feather(table_of(ROWS), path, chunksize=9)),
    "a.arrows": ("arrow", lambda path: write_stream(table_of(ROWS), path)),
    "a.orc": ("orc", lambda path: pyarrow.orc.write_table(table_of(ROWS), path, compression="zstd")),
    "a.avro": ("avro", lambda path: write_avro(path, AVRO, ROWS, codec="deflate")),
    "snappy.avro": ("avro", lambda path: write_avro(path, AVRO, ROWS, codec="snappy")),
}


@pytest.fixture(params=WRITERS)
def source(request, project):
    format, write = WRITERS[request.param]
    write(project.write(f"data/year=2026/{request.param}", ""))
    return {"format": format, "paths": "data"}


@pytest.mark.parametrize("tuning", [None, TINY])
def test_the_same_rows_give_the_records_that_parquet_gives(project, source, tuning):
    assert project.build(FEATURES, source, tuning=tuning).records("train") == as_parquet(project, ROWS)


def test_a_reject_names_its_file_and_row_and_a_folder_is_a_column(project, source):
    built = project.build({"id": {"type": "int64", "max": 38}, "year": "int64"}, source, max_rejects=1)
    [reject] = map(json.loads, (built.folder / "rejects.jsonl").read_text().splitlines())
    assert (reject["source"].startswith("data/year=2026/"), reject["line"]) == (True, 40)
    assert built.examples()[0] == {"id": [0], "year": [2026]}


def test_init_recognizes_each(project, source):
    built, _ = init_and_build(project, "data")
    assert (built.manifest["sources"][0]["format"], len(built.examples())) == (source["format"], 40)


@pytest.mark.parametrize("lost", [8, 300])
def test_a_cut_file_is_refused(project, source, lost):
    [path] = project.folder.glob("data/*/*")
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(DataError, match=f"{path.name} cannot be read as"):
        project.build({"id": "int64"}, source)


def test_a_saved_dataset_is_its_listed_files_and_not_its_caches(project):
    for name in ("data-0.arrow", "data-1.arrow", "cache-5f.arrow"):
        write_stream(pa.table({"n": [int(name[5] == "1")]}), project.write(f"saved/{name}", ""))
    project.write("saved/state.json", json.dumps({"_data_files": [{"filename": f"data-{n}.arrow"} for n in (0, 1)]}))
    source = {"format": "arrow", "paths": "saved"}
    assert project.build({"n": "int64"}, source).examples() == [{"n": [0]}, {"n": [1]}]
    (project.folder / "saved/data-1.arrow").unlink()
    with pytest.raises(FileNotFoundError, match=r"data-1\.arrow"):
        project.build({"n": "int64"}, source)


def test_avros_own_types(project):
    moment = {"type": "long", "logicalType": "timestamp-millis"}
    schema = record(
        "Root",
        key={"type": "string", "logicalType": "uuid"},
        huge={"type": "bytes", "logicalType": "decimal", "precision": 77, "scale": 38},
        suit={"type": "enum", "name": "Suit", "symbols": ["heart"]},
        either=["null", "long", "string"],
        first=record("Stamp", at=moment),
        second="Stamp",
        parent=["null", "Root"],
    )
    key, last = uuid.UUID(int=7), 253402300800000
    row = {"key": key, "huge": decimal.Decimal("1.5"), "suit": "heart", "first": {"at": last}, "second": {"at": 5}}
    rows = [row | {"either": 12, "parent": None}, row | {"either": "x", "parent": None}]
    write_avro(project.write("a.avro", ""), schema, rows)
    times = {name: {"type": "timestamp", "unit": "ms", "column": f"{name}.at"} for name in ("first", "second")}
    features = {"key": "string", "huge": "float32", "suit": "string", "either": "string"} | times
    expected = {"key": [str(key).encode()], "huge": [1.5], "suit": [b"heart"], "first": [last], "second": [5]}
    built = project.build(features, {"format": "avro", "paths": "a.avro"})
    assert built.examples() == [expected | {"either": [b"12"]}, expected | {"either": [b"x"]}]


def test_a_text_source_names_the_format(project, source):
    with pytest.raises((DataError, ConfigError), match=f"format: {source['format']}"):
        project.build({"id": "int64"}, source | {"format": "csv"})
