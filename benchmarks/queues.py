"""Times a queue-style pipeline on digits beside tf.compat.v1, each with one thread to fill its queue."""

from harness import HERE, Bench, print_heading, print_row

STYLES = {"single": "`read`", "many": "`read_up_to` and `enqueue_many`"}


def main(bench: Bench) -> None:
    bench.build("digits")
    shards = bench.shards()[0].with_name("train-*")
    print_heading("records by", "Shardmill, records/s", "tf.compat.v1, records/s", "ratio")
    for style, name in STYLES.items():
        ours, peer = (
            bench.median_rate(HERE / "queue_epoch.py", library, style, shards) for library in ("shardmill", "tf")
        )
        print_row(name, f"{ours:,}", f"{peer:,}", f"{ours / peer:.1f}x")
