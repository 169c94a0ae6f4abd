"""Runs the benchmarks, and prints their tables as Markdown. All of them take over an hour, and 25 GB of disk."""

import argparse
import importlib

from harness import HERE, Bench, measure

PARTS = (
    "build",
    "everyday",
    "read",
    "bucket",
    "views",
    "scale",
    "choosing",
    "events",
    "fitting",
    "text",
    "language",
    "audio",
    "nights",
    "tables",
    "archives",
    "detection",
    "serving",
    "overheads",
    "others",
    "queues",
    "extremes",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    Bench.add_options(parser)
    options = vars(parser.parse_args())
    sources = (HERE.parent / name for name in ("shardmill", "shardmill/pipelines", "shardmill/transforms"))
    measure("-m", "compileall", *sources)  # As pip does, except for an editable install.
    for name in options.pop("only"):
        part = importlib.import_module(name)
        print(f"\n{name}: {part.__doc__}")
        part.main(Bench(**options))
