"""Times a build of the same rows from each format of table, and again with ten times the rows."""

import json
import subprocess
import sys
import time
from pathlib import Path

from harness import Bench, measure, median, print_heading, print_row

ROWS, BATCH = 500_000, 50_000
FORMATS = ("parquet", "arrow", "orc", "delta", "iceberg", "avro")
FEATURES = {"id": "int64", "seen": "timestamp", "price": "float32", "shop": "string", "title": "string"}
FEATURES |= {"tags": {"type": "int64", "shape": [None]}}


def batches(rows: int):
    import numpy as np
    import pyarrow as pa

    random, words = np.random.default_rng(0), np.array([f"word{n}" for n in range(5000)], object)
    for start in range(0, rows, BATCH):
        splits = np.append(0, random.integers(0, 9, BATCH).cumsum())
        yield pa.table(
            {
                "id": np.arange(start, start + BATCH),
                "seen": pa.array(random.integers(1.7e9, 1.8e9, BATCH) * 10**6, pa.timestamp("us", "UTC")),
                "price": random.random(BATCH),
                "shop": random.choice(words[:50], BATCH),
                "title": [" ".join(title) for title in random.choice(words, (BATCH, 6))],
                "tags": pa.ListArray.from_arrays(splits, random.integers(0, 1000, splits[-1])),
            }
        )


def write_avro(path: Path, rows: int) -> None:
    import fastavro

    types = {"id": "long", "seen": {"type": "long", "logicalType": "timestamp-micros"}, "price": "double"}
    types |= {"shop": "string", "title": "string", "tags": {"type": "array", "items": "long"}}
    fields = [{"name": name, "type": ["null", kind]} for name, kind in types.items()]
    with open(path, "wb") as file:
        records = (row for batch in batches(rows) for row in batch.to_pylist())
        fastavro.writer(file, {"type": "record", "name": "Root", "fields": fields}, records, codec="snappy")


def write_all(folder: Path, rows: int) -> None:
    """Has each format's own library write the rows, with its defaults."""
    import deltalake
    import pyarrow as pa
    import pyarrow.feather
    import pyarrow.orc
    import pyarrow.parquet
    from pyiceberg.catalog.sql import SqlCatalog

    table = pa.concat_tables(batches(rows))
    pyarrow.parquet.write_table(table, folder / "parquet")
    pyarrow.feather.write_feather(table, folder / "arrow")
    pyarrow.orc.write_table(table, folder / "orc")
    deltalake.write_deltalake(folder / "delta", table)
    catalog = SqlCatalog("benchmark", uri="sqlite:///:memory:")
    catalog.create_namespace("db")
    catalog.create_table("db.rows", table.schema, location=f"file://{folder}/iceberg").append(table)
    write_avro(folder / "avro", rows)
    (folder / "done").touch()


def fastavro_seconds(path: Path) -> float:
    import fastavro

    start = time.perf_counter()
    with open(path, "rb") as file:
        sum(1 for _ in fastavro.reader(file))
    return time.perf_counter() - start


def main(bench: Bench) -> None:
    print_heading("rows", "format", "seconds", "times as long as Parquet", "peak memory, MB")
    for rows in (round(ROWS * bench.scale), round(10 * ROWS * bench.scale)):
        folder, results, fingerprints = bench.folder / f"tables-{rows}", {name: [] for name in FORMATS}, set()
        if not (folder / "done").exists():
            folder.mkdir(parents=True)
            subprocess.run([sys.executable, __file__, folder, str(rows)], check=True)
        for name in FORMATS * bench.repeats:
            config = {"name": "rows", "sources": {"format": name, "paths": name}, "features": FEATURES, "key": "id"}
            (folder / "rows.yaml").write_text(json.dumps(config | {"reuse": False}))
            options = ["--workers", 2, "--output", bench.scratch("built"), "--json"]
            results[name].append(result := measure("-m", "shardmill", "build", folder / "rows.yaml", *options))
            fingerprints.add(json.loads(result.stdout)["fingerprint"])
        assert len(fingerprints) == 1, "The formats gave different datasets."
        for name, result in ((name, median(found)) for name, found in results.items()):
            ratio = result.seconds / median(results["parquet"]).seconds
            print_row(f"{rows:,}", name, f"{result.seconds:.1f}", f"{ratio:.2f}", round(result.peak_megabytes))
        print_row(f"{rows:,}", "fastavro, only reading", f"{fastavro_seconds(folder / 'avro'):.1f}", "", "")


if __name__ == "__main__":
    write_all(Path(sys.argv[1]).absolute(), int(sys.argv[2]))
