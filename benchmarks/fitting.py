"""Times clicks with 26 vocabularies and 13 scales, beside the plain build and beside pandas."""

from pathlib import Path

import yaml
from harness import HERE, Bench, Measurement, measure, median, print_heading, print_row
from yardstick.workloads import CATEGORIES, COUNTERS

DISTINCT = 10_000_000


def fitted_config(bench: Bench, fill: str) -> Path:
    plain = bench.prepare("clicks")
    config = yaml.safe_load(plain.read_text())
    config["features"] |= {name: {"type": "float32", "fill": fill, "scale": "standard"} for name in COUNTERS}
    config["features"] |= {name: {"type": "string", "vocabulary": True} for name in CATEGORIES}
    path = plain.with_name(f"fitted-{fill}.yaml")
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    return path


def distinct_config(bench: Bench) -> Path:
    folder = bench.scratch("distinct")
    folder.mkdir()
    with open(folder / "users.csv", "w") as file:
        file.write("user\n")
        file.writelines(f"{n * 0x9E3779B97F4A7C15 % 2**64:016x}\n" for n in range(round(DISTINCT * bench.scale)))
    path = folder / "users.yaml"
    path.write_text("sources: {format: csv, paths: users.csv}\nfeatures: {user: {type: string, vocabulary: true}}\n")
    return path


def build(bench: Bench, config: Path) -> Measurement:
    return measure("-m", "shardmill", "build", config, "--workers", 2, "--output", bench.scratch("built"))


def main(bench: Bench) -> None:
    configs = {
        "clicks, plain": bench.prepare("clicks"),
        "fitted, with `fill: mean`": fitted_config(bench, "mean"),
        "fitted, with `fill: median`": fitted_config(bench, "median"),
    }
    rounds = [[build(bench, config) for config in configs.values()] for _ in range(bench.repeats)]
    results = {name: median(runs) for name, runs in zip(configs, zip(*rounds, strict=True), strict=True)}
    table = bench.prepare("clicks").with_suffix(".csv")
    for way, name in {
        "loop": "pandas, and an Example for each row",
        "reused": "pandas, and one reused Example",
    }.items():
        results[name] = measure(HERE / "yardstick" / "peer_fit.py", way, table, bench.scratch("built"))

    print_heading("build", "time", "ratio to plain", "peak memory")
    for name, run in results.items():
        ratio = run.seconds / results["clicks, plain"].seconds
        print_row(name, f"{run.seconds:.1f} s", f"{ratio:.2f}", f"{run.peak_megabytes:.0f} MB")
    run = build(bench, distinct_config(bench))
    print_row(
        f"{round(DISTINCT * bench.scale):,} distinct values", f"{run.seconds:.1f} s", "", f"{run.peak_megabytes:.0f} MB"
    )
    for name in ("distinct", "built"):
        bench.scratch(name)
