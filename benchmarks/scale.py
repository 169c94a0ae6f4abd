"""Builds and reads the same input ten times over, and builds it on one worker and on two."""

import json
import os
import shutil
import statistics
from pathlib import Path

from harness import HERE, Bench, measure, median, print_heading, print_row

PHASES = ("total", "plan", "encode", "write")


def tenfold(bench: Bench, workload: str) -> Path:
    config, folder = bench.prepare(workload), bench.scratch("tenfold")
    folder.mkdir()
    if workload == "photos":
        for copy in range(10):
            shutil.copytree(config.parent / "photos", folder / "photos" / str(copy), copy_function=os.link)
    else:
        [table] = (path for path in config.parent.glob(f"{workload}.*") if path != config)
        with open(folder / table.name, "wb") as file:
            for copy in range(10):  # Streamed, since Linux counts this process's peak memory in its children's.
                with open(table, "rb") as rows:
                    if copy and table.suffix == ".csv":
                        rows.readline()
                    shutil.copyfileobj(rows, file)
    return Path(shutil.copy(config, folder))


def phase_seconds(bench: Bench, workload: str, workers: int) -> dict[str, float]:
    """`total` is from the start of the job to its last shard, so without starting Python and importing Beam."""
    bench.build(workload, workers)
    return json.loads((bench.folder / "built/latest/run.json").read_text())["seconds"]


def reader_megabytes(bench: Bench, workload: str) -> int:
    bench.shards()
    return int(measure(HERE / "epoch.py", workload, bench.folder / "built", "memory").stdout)


def main(bench: Bench) -> None:
    print_heading("workload", "time at 10x", "memory at 10x", "reader's memory", "two workers", *PHASES[1:])
    for workload in bench.workloads:
        pairs = [[phase_seconds(bench, workload, workers) for workers in (1, 2)] for _ in range(bench.repeats)]
        speed_ups = (statistics.median(one[phase] / two[phase] for one, two in pairs) for phase in PHASES)
        small = median(bench.build(workload) for _ in range(bench.repeats))
        small_reader = reader_megabytes(bench, workload)
        large = measure(
            "-m", "shardmill", "build", tenfold(bench, workload), "--workers", 2, "--output", bench.scratch("built")
        )
        print_row(
            workload,
            f"{large.seconds:.0f} s, {large.seconds / small.seconds:.1f}x",
            f"{large.peak_megabytes:.0f} MB, {large.peak_megabytes / small.peak_megabytes:.2f}x",
            f"{small_reader} MB, then {reader_megabytes(bench, workload)} MB",
            *(f"{speed_up:.2f}x" for speed_up in speed_ups),
        )
    for name in ("tenfold", "built"):
        bench.scratch(name)
