"""`shardmill init`."""

from __future__ import annotations

from shardmill.cli import display
from shardmill.inference.render import infer_config


def run_init(paths: list[str], sample: int | None, encoding: str | None) -> None:
    with display.progress_bar("Reading") as update:
        config = infer_config(paths, sample, encoding, lambda rows: update(f"Read {rows:,} rows", 0, 0))
    print(config, end="")
