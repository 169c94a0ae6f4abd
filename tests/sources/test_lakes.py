"""Delta and Iceberg tables."""

import json
import shutil

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFileContent
from pyiceberg.types import LongType, StringType

from shardmill import ConfigError, DataError
from tests import lakes
from tests.sources.test_tables import FEATURES, ROWS, SCHEMA, as_parquet, table_of
from tests.support import TINY, init_and_build

DELTA, ICEBERG = {"format": "delta", "paths": "db/t"}, {"format": "iceberg", "paths": "db/t"}
BY_KEY = {"key": "id", "shuffle": True}


def numbers(built, name="n"):
    return [example.get(name, [None])[0] for example in built.examples()]


def rejected_lines(built):
    return [json.loads(line)["line"] for line in (built.folder / "rejects.jsonl").read_text().splitlines()]


@pytest.fixture
def folder(project):
    return project.folder / "db/t"


def write_changed_delta(folder):
    lakes.write_delta(folder, table_of(ROWS[:20]).drop_columns("price"), partition_by=["shop", "day"])
    deltalake.DeltaTable(folder).create_checkpoint()
    lakes.write_delta(folder, table_of(ROWS[20:]), schema_mode="merge")
    deltalake.DeltaTable(folder).delete("id % 7 = 0")
    return DELTA


def write_changed_iceberg(folder):
    table = lakes.new_iceberg(folder.parents[1], SCHEMA.remove(1))
    table.append(table_of(ROWS[:20]).drop_columns("price"))
    table.update_schema().union_by_name(SCHEMA).commit()
    table.update_spec().add_identity("shop").commit()
    table.append(table_of(ROWS[20:]))
    table.delete("id in (0, 7, 14, 21, 28, 35)")
    return ICEBERG


CHANGED_ROWS = [row | {"price": None} if row["id"] < 20 else row for row in ROWS if row["id"] % 7]
OPTIONAL = FEATURES | {
    "price": {"type": "float32", "optional": True},
    "exact": {"type": "string", "column": "price", "optional": True},
}


@pytest.mark.parametrize("write", [write_changed_delta, write_changed_iceberg])
def test_a_table_with_partitions_deletes_and_a_new_column_equals_its_rows_as_parquet(project, folder, write):
    source, expected = write(folder), as_parquet(project, CHANGED_ROWS, OPTIONAL, **BY_KEY)
    assert project.build(OPTIONAL, source, **BY_KEY).records("train") == expected
    moved = shutil.move(folder, project.folder / "moved")
    assert project.build(OPTIONAL, source | {"paths": "moved"}, tuning=TINY, **BY_KEY).records("train") == expected
    assert init_and_build(project, "moved")[0].manifest["rows_read"] == len(CHANGED_ROWS)
    with pytest.raises(DataError, match=f"format: {source['format']}"):
        project.build({"id": "int64"}, {"format": "parquet", "paths": str(moved)})


def test_deltas_deletion_vectors_and_nights(project, folder):
    lakes.write_delta(folder, pa.table({"n": range(6)}))
    project.config({"n": {"type": "int64", "max": 4}}, DELTA, max_rejects=1, key="n")
    assert [project.night()["status"] for _ in range(2)] == ["built", "unchanged"]
    for rows, left in (([1], [0, 2, 3, 4]), ([1, 3], [0, 2, 4])):
        lakes.delete_from_delta(folder, rows)
        assert [project.night()["status"] for _ in range(2)] == ["built", "unchanged"]
        assert (numbers(project.latest), rejected_lines(project.latest)) == (left, [6])


def test_icebergs_position_deletes_and_nights(project, monkeypatch):
    table = lakes.new_iceberg(project.folder, pa.schema({"n": pa.int64()}))
    table.append(pa.table({"n": range(6)}))
    project.config({"n": {"type": "int64", "max": 4}}, ICEBERG, max_rejects=1)
    assert [project.night()["status"] for _ in range(2)] == ["built", "unchanged"]
    for rows, left in (([1], [0, 2, 3, 4]), ([3], [0, 2, 4])):
        lakes.delete_from_iceberg(table, rows, monkeypatch)
        assert project.night()["status"] == "built"
        assert (numbers(project.latest), rejected_lines(project.latest)) == (left, [6])
    lakes.delete_from_iceberg(table, [0], monkeypatch, DataFileContent.EQUALITY_DELETES)
    with pytest.raises(DataError, match=r"pyiceberg cannot read the table .*equality deletes"):
        project.run()


def test_iceberg_follows_columns_by_their_ids(project):
    table = lakes.new_iceberg(project.folder, pa.schema({"n": pa.int32(), "s": pa.struct({"a": pa.string()})}))
    table.append(pa.table({"n": pa.array([1], pa.int32()), "s": [{"a": "x"}]}))
    first = table.metadata_location.removeprefix("file://")
    table.update_schema().rename_column("n", "m").rename_column("s.a", "b").commit()
    table.update_schema().update_column("m", LongType()).add_column("n", StringType()).commit()
    table.append(pa.table({"m": [2**40], "s": [{"b": "y"}], "n": ["new"]}))
    built = project.build({"m": "int64", "s.b": "string", "n": {"type": "string", "optional": True}}, ICEBERG)
    assert built.examples() == [{"m": [1], "s.b": [b"x"]}, {"m": [2**40], "s.b": [b"y"], "n": [b"new"]}]
    assert numbers(project.build({"n": "int64"}, ICEBERG | {"paths": first})) == [1]


def mapped(name, kind, stored):
    metadata = {"delta.columnMapping.id": ord(stored), "delta.columnMapping.physicalName": stored}
    return {"name": name, "type": kind, "nullable": True, "metadata": metadata}


def added(path, **partition):
    return {"add": {"path": path, "partitionValues": partition, "size": 1, "modificationTime": 0, "dataChange": True}}


def start_mapped_delta(project, folder):
    schema = {"type": "struct", "fields": [mapped("n", "long", "x"), mapped("country", "string", "y")]}
    described = {"id": "t", "format": {"provider": "parquet", "options": {}}, "schemaString": json.dumps(schema)}
    described |= {"partitionColumns": ["country"], "configuration": {"delta.columnMapping.mode": "name"}}
    pq.write_table(pa.table({"x": [1], "n": [99]}), project.write("db/t/Xq/a.parquet", ""))
    protocol = {"minReaderVersion": 2, "minWriterVersion": 5}
    lakes.delta_commit(folder, {"protocol": protocol}, {"metaData": described}, added("Xq/a.parquet", y="fr"))


def test_delta_takes_names_and_partition_values_from_its_log(project, folder):
    start_mapped_delta(project, folder)
    assert project.build({"n": "int64", "country": "string"}, DELTA).examples() == [{"n": [1], "country": [b"fr"]}]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (added("gone.parquet", y="de"), r"lacks .*gone\.parquet"),
        (added("../../private.parquet", y="de"), r"private\.parquet, which is outside its folder"),
        (
            {
                "protocol": {
                    "minReaderVersion": 3,
                    "minWriterVersion": 7,
                    "readerFeatures": ["x9"],
                    "writerFeatures": [],
                }
            },
            "deltalake cannot read the table",
        ),
    ],
)
def test_a_delta_table_that_cannot_be_read_whole_is_refused(project, folder, action, message):
    start_mapped_delta(project, folder)
    lakes.delta_commit(folder, action)
    with pytest.raises(DataError, match=message):
        project.build({"n": "int64"}, DELTA)


@pytest.mark.parametrize("source", [DELTA, ICEBERG])
def test_a_folder_that_is_no_table(project, source):
    project.write("db/t/a.parquet", "")
    with pytest.raises(ConfigError, match=r"is no \w+ table"):
        project.build({"n": "int64"}, source)


def test_a_table_as_a_look_up_is_built_again_when_rows_are_deleted(project, folder):
    lakes.write_delta(folder, pa.table({"n": [1, 2], "kind": ["a", "b"]}))
    project.write("data.csv", "n\n1\n2\n")
    features = {"kind": {"type": "string", "column": "items.kind", "default": "?"}}
    project.config(features, lookups={"items": DELTA | {"key": "n"}})
    project.night()
    lakes.delete_from_delta(folder, [0])
    project.night()
    assert numbers(project.latest, "kind") == [b"?", b"b"]


def test_read_as_parquet_a_half_copied_delta_table_is_refused_for_both_reasons(project):
    deltalake.write_deltalake(project.folder / "table", pa.table({"n": [1]}))
    [lost] = (project.folder / "table").glob("*.parquet")
    deltalake.write_deltalake(project.folder / "table", pa.table({"n": [2]}), mode="append")
    lost.unlink()
    with pytest.raises(DataError, match=rf"(?s)format: delta.*lacks .*{lost.name}"):
        project.build({"n": "int64"}, {"format": "parquet", "paths": "table"})
