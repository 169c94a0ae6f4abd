"""Times `init` and `build` on a table of 5,000 columns, and on a folder of 100,000 small images."""

import io
from pathlib import Path

import numpy as np
from harness import Bench, measure, print_heading, print_row
from PIL import Image


def wide_table(folder: Path, scale: float) -> str:
    rows, names = round(2000 * scale), ",".join(f"gene{index}" for index in range(5000))
    values = np.random.default_rng(0).normal(size=(rows, 5000))
    np.savetxt(folder / "wide.csv", values, "%.3f", ",", header=names, comments="")
    return f"a CSV of 5,000 columns and {rows:,} rows"


def many_files(folder: Path, scale: float) -> str:
    count, png = round(100_000 * scale), io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (28, 28), np.uint8)).save(png, "PNG")
    for label in range(100):
        (folder / str(label)).mkdir()
    for index in range(count):
        (folder / str(index % 100) / f"{index}.png").write_bytes(png.getvalue())
    return f"{count:,} PNGs of 28x28"


def main(bench: Bench) -> None:
    print_heading("input", "init", "build", "peak memory")
    for make in (wide_table, many_files):
        folder = bench.scratch("extreme").absolute()
        (folder / "data").mkdir(parents=True)
        description = make(folder / "data", bench.scale)
        init = measure("-m", "shardmill", "init", folder / "data")
        (folder / "config.yaml").write_text(init.stdout)
        build = measure("-m", "shardmill", "build", folder / "config.yaml", "--workers", 2)
        print_row(description, f"{init.seconds:.1f} s", f"{build.seconds:.1f} s", f"{build.peak_megabytes:.0f} MB")
