"""Times one shuffled epoch of NumPy batches beside tf.data, on the same shards, with checksums on."""

from harness import HERE, Bench, measure, print_heading, print_row


def main(bench: Bench) -> None:
    print_heading("workload", "Shardmill, records/s", "tf.data, records/s", "ratio")
    for workload in bench.workloads:
        bench.build(workload)
        dataset = bench.shards()[0].parent
        ours = bench.median_rate(HERE / "epoch.py", workload, dataset)
        peer = int(measure(bench.yardstick / "peer_read.py", workload, dataset / "train-*").stdout)
        print_row(workload, f"{ours:,}", f"{peer:,}", f"{ours / peer:.1f}x")
