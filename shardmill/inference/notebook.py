"""`shardmill.init`: the command's config, for Python."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import yaml

from shardmill.errors import ConfigError
from shardmill.inference.render import infer_config

_Path = str | os.PathLike[str]


def init(paths: _Path | Iterable[_Path], *, sample: int | None = None, encoding: str | None = None) -> dict[str, Any]:
    """Proposes a config for some files, as `shardmill init` does. Edit the dict, and pass it to `build`.

    The command also prints comments, which suggest labels, keys and splits.

    Args:
        paths: A file, a folder or a glob, or several. The config's paths are from the current folder.
        sample: Stops after about so many rows of each source. By default it reads them all.
        encoding: That of text which is not UTF-8.

    Examples:
        >>> shardmill.init("configs/data/clicks.csv")["features"]["id"]
        {'type': 'int64'}
    """
    listed = [os.fspath(paths)] if isinstance(paths, str | os.PathLike) else [os.fspath(path) for path in paths]
    if not listed:
        raise ConfigError("init needs a file, a folder or a glob, and the list of paths is empty.")
    if sample is not None and sample < 1:
        raise ConfigError(f"sample is a number of rows, of at least 1, and not {sample}.")
    return yaml.safe_load(infer_config(listed, sample, encoding))
