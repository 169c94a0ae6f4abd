"""Times starting up, a night with nothing to do, a night with a few more photos, and the statistics."""

import shutil
from collections.abc import Callable

from harness import HERE, Bench, Measurement, measure, median, print_heading, print_row


def compare(
    bench: Bench, what: str, one: Callable[[], Measurement], against: str, other: Callable[[], Measurement]
) -> None:
    pairs = [(other(), one()) for _ in range(bench.repeats)]
    base, ours = (median(runs).seconds for runs in zip(*pairs, strict=True))
    print_row(what, f"{ours:.2f} s", against, f"{base:.2f} s", f"{ours / base:.2f}")


def more_photos(bench: Bench) -> None:
    config = shutil.copytree(bench.prepare("photos").parent, bench.scratch("growing")) / "photos.yaml"
    photos = sorted(config.parent.glob("photos/*/*.jpg"))[::100]
    command = ["-m", "shardmill", "build", config, "--workers", 2, "--set", "features.image.resize=[224, 224]"]

    def clean() -> Measurement:
        for path in photos:
            path.with_suffix(".new.jpeg").unlink(missing_ok=True)
        return measure(*command, "--output", bench.scratch("built"))

    def grown() -> Measurement:
        for path in photos:
            path.with_suffix(".new.jpeg").write_bytes(path.read_bytes() + b"\0")  # Other bytes, so new work.
        return measure(*command, "--output", bench.folder / "built")

    compare(bench, "photos with `resize`, and 1% more", grown, "the build before", clean)
    bench.scratch("growing")


def main(bench: Bench) -> None:
    print_heading("what", "time", "against", "time", "ratio")
    for what, command in (
        ("import shardmill", ["-c", "import shardmill"]),
        ("shardmill --help", ["-m", "shardmill", "-h"]),
    ):
        compare(
            bench, f"`{what}`", lambda c=command: measure(*c), "`import numpy`", lambda: measure("-c", "import numpy")
        )
    again = ["-m", "shardmill", "build", bench.prepare("clicks"), "--output", bench.folder / "built"]
    compare(bench, "clicks, unchanged", lambda: measure(*again), "its build", lambda: bench.build("clicks"))
    more_photos(bench)
    for workload in bench.workloads:
        run = measure(
            HERE / "timed_statistics.py", "build", bench.prepare(workload), "--output", bench.scratch("built")
        )
        spent = float(run.stdout)
        print_row(
            f"statistics of {workload}",
            f"{spent:.2f} s",
            "its build",
            f"{run.seconds:.2f} s",
            f"{spent / run.seconds:.2f}",
        )
