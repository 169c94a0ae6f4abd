"""The `limits` section of a config. Each is set above real use, and stops a wrong file quickly."""

from __future__ import annotations

from typing import Annotated

import pydantic

from shardmill.spec.base import Model, Names, Size
from shardmill.spec.marks import Is


class Limits(Model):
    row_bytes: Size = 64_000_000
    lookup_bytes: Size = 500_000_000
    group_bytes: Size = 1_000_000_000
    """What one worker may hold of the rows that have one value of a `by`."""
    columns: pydantic.PositiveInt = 100_000
    nesting: int = pydantic.Field(default=64, ge=1, le=500)
    image_pixels: pydantic.PositiveInt = 178_000_000
    audio_samples: pydantic.PositiveInt = 400_000_000
    """The samples of one recording in all its channels, as it is read and as it is stored."""
    config_values: pydantic.PositiveInt = 500_000
    """The most values in a config, after YAML's aliases are expanded."""
    files_under: Annotated[Names | None, Is.PATH] = None
    """The only folders, relative to the config, in which a cell that is a whole path may name a file.

    By default, they are the config's folder and the sources' folders.
    """

    def exceeded(self, name: str) -> str:
        """Words a limit for a message, such as "over `limits.columns` (100,000)"."""
        return f"over `limits.{name}` ({getattr(self, name):,})"
