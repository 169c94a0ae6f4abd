"""What the benchmarks share: their options, their inputs, and the timing of whole processes."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
ROWS = {"digits": 5_000_000, "clicks": 1_000_000, "tokens": 200_000, "photos": 5_000}
QUIET = {"NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "3"}


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_megabytes: float
    stdout: str


def measure(*arguments: object, python: object = sys.executable, checkout: Path | None = None) -> Measurement:
    """Runs Python on the arguments, from a machine with nothing waiting to be written.

    `checkout` is a folder to import Shardmill from, in place of the installed one.
    """
    os.sync()
    environment = os.environ | QUIET | ({"PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1"} if checkout else {})
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start = time.perf_counter()
        command = list(map(str, (python, *arguments)))
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr, env=environment)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{stderr.read()}")
        return Measurement(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6, stdout.read())


def median(measurements: Iterable[Measurement]) -> Measurement:
    ordered = sorted(measurements, key=lambda item: item.seconds)
    return ordered[len(ordered) // 2]


@dataclass(frozen=True)
class Bench:
    workloads: Sequence[str]
    scale: float
    repeats: int
    folder: Path
    tfx_python: Path | None
    release: Path | None
    text_python: Path
    streaming_python: Path | None
    yardstick = HERE / "yardstick"

    @staticmethod
    def add_options(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--workloads", nargs="+", choices=list(ROWS), default=list(ROWS))
        parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
        parser.add_argument("--repeats", type=int, default=3, help="runs of Shardmill, of which the median counts")
        parser.add_argument("--folder", type=Path, default=HERE.parent / "out" / "benchmarks", help="for the data")
        parser.add_argument(
            "--tfx-python", type=Path, help="a Python that has tfx-bsl and duckdb, for the fastest peer"
        )
        parser.add_argument(
            "--text-python", type=Path, default=sys.executable, help="a Python that has transformers and datasets"
        )
        parser.add_argument("--streaming-python", type=Path, help="a Python that has litdata and mosaicml-streaming")
        parser.add_argument("--release", type=Path, help="a checkout of the last release, with its kernel built")

    def rows(self, workload: str) -> int:
        return round(ROWS[workload] * self.scale)

    def prepare(self, workload: str) -> Path:
        """The workload's config, beside its input, which is made once."""
        config = self.folder / f"{workload}-{self.rows(workload)}" / f"{workload}.yaml"
        if not config.exists():
            measure(self.yardstick / "workloads.py", workload, self.rows(workload), config.parent)
        return Path(shutil.copy(HERE / "configs" / config.name, config))

    def median_rate(self, *arguments: object) -> int:
        """Of a script that prints one."""
        return sorted(int(measure(*arguments).stdout) for _ in range(self.repeats))[self.repeats // 2]

    def scratch(self, name: str) -> Path:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        return self.folder / name

    def build(self, workload: str, workers: int = 2) -> Measurement:
        """Into the folder `built`."""
        options = ["--workers", workers, "--output", self.scratch("built")]
        return measure("-m", "shardmill", "build", self.prepare(workload), *options)

    def shards(self) -> list[Path]:
        """Those last built, which it reads into the page cache."""
        paths = sorted((self.folder / "built" / "latest").glob("train-*"))
        for path in paths:
            with open(path, "rb") as file:
                while file.read(1 << 24):
                    pass
        return paths


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*names: str) -> None:
    print()
    print_row(*names)
    print("|" + "---|" * len(names))
