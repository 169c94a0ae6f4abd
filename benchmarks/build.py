"""Times the whole `shardmill build` process, on two workers, beside TensorFlow's writer in a loop."""

from harness import Bench, measure, median, print_heading, print_row


def main(bench: Bench) -> None:
    print_heading("workload", "rows", "Shardmill", "peak memory", "loop", "ratio")
    for workload in bench.workloads:
        ours = median(bench.build(workload) for _ in range(bench.repeats))
        source = bench.prepare(workload).parent
        peer = measure(bench.yardstick / "peer_write.py", "loop", workload, source, bench.scratch("built"))
        print_row(
            workload,
            f"{bench.rows(workload):,}",
            f"{ours.seconds:.1f} s",
            f"{ours.peak_megabytes:.0f} MB",
            f"{peer.seconds:.1f} s",
            f"{peer.seconds / ours.seconds:.1f}x",
        )


if __name__ == "__main__":
    main(Bench.from_command_line(__doc__))
