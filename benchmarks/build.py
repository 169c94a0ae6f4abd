"""Times the whole `shardmill build` process on two workers, beside the faster of a Python loop and plain Beam."""

import math
import os
import time

import crc32c
from harness import Bench, measure, median, print_heading, print_row


def floor_seconds(bench: Bench) -> float:
    """To copy the shards from the page cache to the disk, with a checksum."""
    shards, checksum, target = bench.shards(), 0, bench.folder / "copy"
    os.sync()
    started = time.perf_counter()
    with open(target, "wb") as copy:
        for path in shards:
            with open(path, "rb") as file:
                while data := file.read(1 << 22):
                    checksum = crc32c.crc32c(data, checksum)
                    copy.write(data)
        copy.flush()
        os.fsync(copy.fileno())
    seconds = time.perf_counter() - started
    target.unlink()
    return seconds


def main(bench: Bench) -> None:
    print_heading("workload", "rows", "Shardmill", "peak memory", "loop", "Beam", "ratio", "floor")
    for workload in bench.workloads:
        peer, inputs = bench.yardstick / "peer_write.py", (workload, bench.prepare(workload).parent)
        # Half of our runs come before the loop and half after, since a shared machine's speed drifts.
        runs = [bench.build(workload) for _ in range(bench.repeats // 2)]
        loop = measure(peer, "loop", *inputs, bench.scratch("built")).seconds
        ours = median(runs + [bench.build(workload) for _ in range(bench.repeats - len(runs))])
        floor = floor_seconds(bench)
        beam = measure(peer, "beam", *inputs, bench.scratch("built"), limit=loop).seconds
        print_row(
            workload,
            f"{bench.rows(workload):,}",
            f"{ours.seconds:.1f} s",
            f"{ours.peak_megabytes:.0f} MB",
            f"{loop:.1f} s",
            f"{beam:.1f} s" if math.isfinite(beam) else "slower",
            f"{min(loop, beam) / ours.seconds:.1f}x",
            f"{floor:.1f} s",
        )
