"""Time and peak memory of `shardmill.write` on a generator of dicts, at two sizes: python benchmarks/from_python.py"""

import concurrent.futures
import multiprocessing
import resource
import tempfile
import time

import numpy as np

import shardmill


def rows(count):
    """Each has about 1 kB."""
    random = np.random.default_rng(0)
    for number in range(count):
        yield {"id": number, "user": f"u{number % 9973}", "embedding": random.random(256, np.float32)}


def measure(count):
    with tempfile.TemporaryDirectory(dir=".") as output:
        started = time.monotonic()
        summary = shardmill.write(rows(count), output, workers=2)
        seconds = time.monotonic() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return f"{count:,} rows, {summary['bytes'] / 1e6:,.0f} MB of shards: {seconds:.0f} s, {peak:.0f} MB at the peak"


if __name__ == "__main__":
    for count in (200_000, 2_000_000):
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(process.submit(measure, count).result())
