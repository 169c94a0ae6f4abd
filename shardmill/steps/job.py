"""What the steps of one build know."""

from __future__ import annotations

import os
import secrets
import time
import weakref
from dataclasses import dataclass, field
from typing import Any, SupportsIndex

from shardmill import storage
from shardmill.spec.config import Config
from shardmill.steps.monitor import Monitor, monitor_of
from shardmill.steps.stash import Stash
from shardmill.versions.draft import Draft


@dataclass(frozen=True)
class Tuning:
    """Sizes that decide speed and memory, and never the output."""

    chunk_bytes: int = 6 << 20
    chunk_rows: int = 1 << 16
    image_chunk_rows: int = 128
    """A row that names an image is far more work than its bytes suggest."""
    block_bytes: int = 32 << 20
    """Of images in one block, or of small runs that are joined into one."""
    merge_bytes: int = 16 << 20
    """Of records, sorted at once."""
    piece_bytes: int = 32 << 10
    """A run that would be cut into smaller pieces is first joined with others."""
    groups: int = 512
    """The most that a split's shards are written in. So it is also the most pieces of one run."""


CLUSTER = Tuning(chunk_bytes=64 << 20, chunk_rows=1 << 20, image_chunk_rows=512, block_bytes=64 << 20)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Enough to read the sources."""

    config: Config
    tuning: Tuning = CLUSTER
    stash: Stash = field(default_factory=Stash)
    is_local: bool = False
    token: str = field(default_factory=lambda: secrets.token_hex(8))
    code: dict[str, bytes] = field(default_factory=dict)
    """The source of the `transform`'s modules that lie beside the config, by name. Workers may lack the files."""
    has_user_step: bool = False
    """Whether columns may be added after reading, so that the features say nothing certain about the sources."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Beam pickles and compresses it for each step, even where the workers are threads that can share it."""
        if not self.is_local:
            return super().__reduce_ex__(protocol)
        _local[self.token] = self
        return _shared, (self.token,)

    @property
    def monitor(self) -> Monitor:
        return monitor_of(self.token)

    def note_failure(self, error: Exception) -> None:
        """Called with whatever a step raises."""

    def source_name(self, path: str) -> str:
        """A path as the manifest and the rejects give it: relative to the config file, where it can be."""
        return os.fsencode(storage.relative(path, self.config.folder)).decode(errors="backslashreplace") if path else ""


_local: weakref.WeakValueDictionary[str, Reading] = weakref.WeakValueDictionary()


def _shared(token: str) -> Reading:
    return _local[token]


@dataclass(frozen=True, kw_only=True)
class Job(Reading):
    draft: Draft
    recipe: dict[str, Any]
    runner: str
    started: float = field(default_factory=time.time)
    reasons: tuple[str, ...] = ()
    """Why it is being built."""
    force: bool = False
    cache: str | None = None
    """The folder of an earlier build's work on images."""
    is_attended: bool = False
    """Whether the process that launched it waits, and tidies up afterwards."""

    def note_failure(self, error: Exception) -> None:
        if not self.is_local:
            self.draft.save_failure(error)
