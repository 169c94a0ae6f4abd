"""Builds a history of 50 items and two counts for each event, beside DuckDB's window query to shuffled Parquet."""

import subprocess
import sys
import time

from harness import Bench, measure, median, print_heading, print_row

CONFIG = """
name: events
sources: {format: parquet, paths: events.parquet}
features:
  ts: timestamp
  user: int64
  item: int64
  clicked: bool
  recent: {type: int64, shape: [null], sql: list(item), past: {by: user, last: 50}}
  views: {type: int64, sql: count(*), past: {by: user, within: 7d}}
  clicks: {type: int64, sql: count(*), past: {by: user, within: 7d, where: clicked}}
time: ts
"""
WINDOWS = """
import duckdb, os, sys
source, target = sys.argv[1:]
settings = {"threads": 2, "autoinstall_known_extensions": False, "memory_limit": "12GB"}
sql = duckdb.connect(config=settings | {"temp_directory": target + ".tmp"})
sql.execute(f'''COPY (
    SELECT *, list(item) OVER (own ROWS BETWEEN 50 PRECEDING AND 1 PRECEDING) AS recent,
        count(*) OVER week AS views, count(*) FILTER (clicked) OVER week AS clicks
    FROM '{source}'
    WINDOW own AS (PARTITION BY user ORDER BY ts),
        week AS (own RANGE BETWEEN INTERVAL 7 DAY PRECEDING AND INTERVAL 1 SECOND PRECEDING)
    ORDER BY random()
) TO '{target}' (FORMAT parquet)''')
os.fsync(os.open(target, os.O_RDONLY))
"""


def write_events(path: str, rows: int) -> None:
    """A month of events, about a hundred for each user, and far more for some."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet

    random = np.random.default_rng(0)
    columns = {
        "ts": np.sort(random.integers(1_780_000_000, 1_782_600_000, rows)).astype("datetime64[s]"),
        "user": (random.random(rows) ** 2 * rows / 100).astype(np.int64),
        "item": (random.random(rows) ** 3 * 100_000).astype(np.int64),
        "clicked": random.random(rows) < 0.2,
    }
    pyarrow.parquet.write_table(pa.table(columns), path)


def time_request(output: str) -> None:
    import shardmill

    encode, timings = shardmill.encoder(output, features=["item", "recent", "views", "clicks"]), []
    past = [
        {"ts": f"2026-06-01T{n // 60:02}:{n % 60:02}", "user": 7, "item": n, "clicked": n % 5 == 0} for n in range(200)
    ]
    candidates = [{"ts": "2026-06-02T00:00", "user": 7, "item": n} for n in range(500)]
    for _ in range(101):
        start = time.perf_counter()
        encode.batch(candidates, past=past)
        timings.append(time.perf_counter() - start)
    print(f"{sorted(timings)[50] * 1000:.1f} ms")


def main(bench: Bench) -> None:
    print_heading("events", "build", "peak memory", "DuckDB", "its peak memory", "times as long")
    for rows in (round(10e6 * bench.scale), round(30e6 * bench.scale)):
        source = bench.folder / f"events-{rows}" / "events.parquet"
        if not source.exists():
            source.parent.mkdir(parents=True, exist_ok=True)
            subprocess.run([sys.executable, __file__, source, str(rows)], check=True)
        (config := source.with_suffix(".yaml")).write_text(CONFIG)
        command = ("-m", "shardmill", "build", config, "--workers", 2, "--output")
        ours = median(measure(*command, bench.scratch("built")) for _ in range(bench.repeats))
        theirs = measure("-c", WINDOWS, source, bench.folder / "peer.parquet")
        figures = (
            text for item in (ours, theirs) for text in (f"{item.seconds:.1f} s", f"{item.peak_megabytes:.0f} MB")
        )
        print_row(f"{rows:,}", *figures, f"{ours.seconds / theirs.seconds:.2f}")
    print("\n500 candidates with 200 past rows:", measure(__file__, bench.folder / "built").stdout)


if __name__ == "__main__":
    if sys.argv[2:]:
        write_events(sys.argv[1], int(sys.argv[2]))
    else:
        time_request(sys.argv[1])
