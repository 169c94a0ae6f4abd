"""Times TensorFlow Datasets, Grain and the `tfrecord` package, on fewer rows so that they finish."""

import dataclasses

from harness import HERE, Bench, measure, print_heading, print_row

SHARES = {"digits": 0.04, "clicks": 0.03, "tokens": 0.1, "photos": 0.4}


def main(bench: Bench) -> None:
    print_heading("workload", "rows", "build: Shardmill", "TFDS", "records/s: Shardmill", "Grain", "`tfrecord`")
    for workload in bench.workloads:
        small, peers = dataclasses.replace(bench, scale=bench.scale * SHARES[workload]), HERE / "yardstick"
        tfds = measure(
            peers / "peer_write.py", "tfds", workload, small.prepare(workload).parent, bench.scratch("built")
        )
        ours, shards = small.build(workload), small.shards()
        rates = [small.median_rate(HERE / "epoch.py", workload, shards[0].parent)]
        rates += [
            int(measure(peers / "python_readers.py", name, workload, *shards).stdout) for name in ("grain", "tfrecord")
        ]
        times = (f"{run.seconds:.1f} s" for run in (ours, tfds))
        print_row(workload, f"{small.rows(workload):,}", *times, *(f"{rate:,}" for rate in rates))
