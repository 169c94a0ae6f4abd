"""What every step of one build knows."""

from __future__ import annotations

import os
from dataclasses import dataclass

from shardmill.spec.config import Config
from shardmill.steps.monitor import Monitor, monitor_of
from shardmill.steps.stash import Stash
from shardmill.store.output import Draft


@dataclass(frozen=True)
class Tuning:
    """Sizes that decide speed and memory, and never the output."""

    chunk_bytes: int = 8 << 20
    chunk_rows: int = 1 << 17
    image_chunk_rows: int = 128
    """A row that names an image is far more work than its bytes suggest."""
    block_bytes: int = 32 << 20
    """Of images, in one block."""
    merge_bytes: int = 16 << 20
    """Of records, sorted at once."""


@dataclass(frozen=True)
class Job:
    config: Config
    draft: Draft
    stash: Stash
    tuning: Tuning
    runner: str
    started: float

    @property
    def monitor(self) -> Monitor:
        return monitor_of(self.draft.version)

    def source_name(self, path: str) -> str:
        """A path as the manifest and the rejects give it: relative to the config file."""
        return os.fsencode(os.path.relpath(path, self.config.folder)).decode(errors="backslashreplace")
