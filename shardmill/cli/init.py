"""`shardmill init`."""

from __future__ import annotations

from shardmill.cli import display
from shardmill.errors import ConfigError
from shardmill.inference.render import infer_config
from shardmill.spec.sources import check_encoding


def run_init(paths: list[str], sample: int | None, encoding: str | None) -> None:
    try:
        encoding = encoding and check_encoding(encoding)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    with display.progress_bar("Reading") as update:
        config = infer_config(paths, sample, encoding, lambda rows: update(f"Read {rows:,} rows", 0, 0))
    print(config, end="")
