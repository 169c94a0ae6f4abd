"""Writes Delta and Iceberg tables with their own libraries, and by their specifications where those cannot."""

import json
import struct
import uuid
import zlib

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pyroaring
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.typedef import Record

_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def delta_commit(table, *actions):
    version = len(list(table.glob("_delta_log/*.json")))
    (table / "_delta_log").mkdir(parents=True, exist_ok=True)
    (table / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def delete_from_delta(table, rows):
    """Gives a table's only file a deletion vector, as Spark does."""
    actions = [json.loads(line) for log in sorted(table.glob("_delta_log/*.json")) for line in log.open()]
    added = [action["add"] for action in actions if "add" in action][-1]
    name, bitmap = uuid.uuid4(), struct.pack("<IQI", 1681511377, 1, 0) + pyroaring.BitMap(rows).serialize()
    content = b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (table / f"deletion_vector_{name}.bin").write_bytes(content)
    spelt = "".join(_Z85[word // 85**n % 85] for word in struct.unpack(">4I", name.bytes) for n in range(4, -1, -1))
    vector = {"storageType": "u", "pathOrInlineDv": spelt, "offset": 1, "sizeInBytes": len(bitmap)}
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    removed = {key: added[key] for key in ("path", "deletionVector") if added.get(key)}
    delta_commit(
        table,
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features},
        {"remove": removed | {"dataChange": True, "deletionTimestamp": 1}},
        {"add": added | {"deletionVector": vector | {"cardinality": len(rows)}}},
    )


def write_delta(path, table, **options):
    deltalake.write_deltalake(path, table, mode="append", **options)


def new_iceberg(folder, schema):
    """Its folder is `folder`/db/t."""
    catalog = SqlCatalog("test", uri="sqlite:///:memory:", warehouse=f"file://{folder}")
    catalog.create_namespace("db")
    return catalog.create_table("db.t", schema)


def delete_from_iceberg(table, rows, monkeypatch, content=DataFileContent.POSITION_DELETES):
    """Adds a file of deletes for a table's only data file, as Spark does."""
    [task] = table.scan().plan_files()
    path = f"{table.location()}/data/deletes-{uuid.uuid4()}.parquet"
    pq.write_table(
        pa.table({"file_path": [task.file.file_path] * len(rows), "pos": rows}), path.removeprefix("file://")
    )
    described = {"file_path": path, "file_format": FileFormat.PARQUET, "record_count": len(rows)}
    file = DataFile.from_args(content=content, partition=Record(), file_size_in_bytes=1, **described)
    file.spec_id = 0
    with monkeypatch.context() as patch:
        patch.setattr(ManifestWriterV2, "content", lambda self: ManifestContent.DELETES)
        with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
            append.append_data_file(file)
