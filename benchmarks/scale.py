"""Builds and reads the same input ten times over, and builds it on one worker and on two."""

import json
import os
import shutil
import statistics
from pathlib import Path

from harness import HERE, Bench, measure, median, print_heading, print_row


def tenfold(bench: Bench, workload: str) -> Path:
    config, folder = bench.prepare(workload), bench.scratch("tenfold")
    folder.mkdir()
    if workload == "photos":
        for copy in range(10):
            shutil.copytree(config.parent / "photos", folder / "photos" / str(copy), copy_function=os.link)
    else:
        [table] = (path for path in config.parent.glob(f"{workload}.*") if path != config)
        content = table.read_bytes()
        rows = content.partition(b"\n")[2] if table.suffix == ".csv" else content
        with open(folder / table.name, "wb") as file:
            file.writelines([content, *[rows] * 9])
    return Path(shutil.copy(config, folder))


def work_seconds(bench: Bench, workload: str, workers: int) -> float:
    """From the start of the job to its last shard, so without starting Python and importing Beam."""
    bench.build(workload, workers)
    return json.loads((bench.folder / "built/latest/run.json").read_text())["seconds"]["total"]


def reader_megabytes(bench: Bench, workload: str) -> int:
    bench.shards()
    return int(measure(HERE / "epoch.py", workload, bench.folder / "built", "memory").stdout)


def main(bench: Bench) -> None:
    print_heading("workload", "time at 10x", "memory at 10x", "reader's memory", "two workers against one")
    for workload in bench.workloads:
        pairs = ([work_seconds(bench, workload, workers) for workers in (1, 2)] for _ in range(bench.repeats))
        speed_up = statistics.median(one / two for one, two in pairs)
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
            f"{speed_up:.2f}x",
        )
    for name in ("tenfold", "built"):
        bench.scratch(name)
