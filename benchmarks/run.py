"""Runs the benchmarks, and prints their tables as Markdown. All of them take about half an hour, and 25 GB of disk."""

import argparse
import compileall
import importlib

from harness import Bench

import shardmill.pipelines
import shardmill.transforms

PARTS = ("build", "read", "scale", "overheads", "others", "queues", "extremes")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    Bench.add_options(parser)
    options = vars(parser.parse_args())
    for package in (shardmill, shardmill.pipelines, shardmill.transforms):  # As pip does, unless it is editable.
        compileall.compile_dir(package.__path__[0], quiet=1)
    for name in options.pop("only"):
        part = importlib.import_module(name)
        print(f"\n{name}: {part.__doc__}")
        part.main(Bench(**options))
