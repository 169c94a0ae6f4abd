"""Times clicks with `where` and an `sql` feature, and with `dedupe`, beside the plain build."""

from pathlib import Path

from harness import Bench, Measurement, measure, median, print_heading, print_row
from scale import tenfold

VARIANTS = {
    "plain": [],
    "`where` and one `sql` feature": ["where=i1 < 1000", "features.x.type=float32", "features.x.sql=ln(1 + i0)"],
    "`dedupe: true`": ["dedupe=true"],
    "`dedupe` by four columns": ["dedupe={by: [c0, c1, c2, c3], keep: last}"],
}


def build(bench: Bench, config: Path, settings: list[str]) -> Measurement:
    options = [f"--set={setting}" for setting in settings]
    return measure("-m", "shardmill", "build", config, "--workers", 2, "--output", bench.scratch("built"), *options)


def main(bench: Bench) -> None:
    print_heading("clicks", "time", "ratio", "peak memory", "at 10x")
    config = bench.prepare("clicks")
    rounds = [[build(bench, config, settings) for settings in VARIANTS.values()] for _ in range(bench.repeats)]
    medians = [median(runs) for runs in zip(*rounds, strict=True)]
    large = tenfold(bench, "clicks")
    for (name, settings), run in zip(VARIANTS.items(), medians, strict=True):
        print_row(
            name,
            f"{run.seconds:.1f} s",
            f"{run.seconds / medians[0].seconds:.2f}",
            f"{run.peak_megabytes:.0f} MB",
            f"{build(bench, large, settings).peak_megabytes:.0f} MB",
        )
    for name in ("tenfold", "built"):
        bench.scratch(name)
