"""What the stages of one build are made from. Each stage hands its steps only the parts that they need."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field, replace

from shardmill.spec.config import Config
from shardmill.steps.encode.validator import BlockValidator
from shardmill.steps.fit.memory import Memory
from shardmill.steps.monitor import Monitor, monitor_of
from shardmill.steps.publish.describe import Launch
from shardmill.steps.read.elements import RowParser
from shardmill.steps.read.listing import Sizes
from shardmill.steps.read.lookups import Lookups
from shardmill.steps.reuse.naming import digest_build
from shardmill.steps.reuse.plan import ReusePlan
from shardmill.steps.reuse.reuser import Reuser
from shardmill.steps.shuffle.merge import Merger
from shardmill.steps.shuffle.writer import ShardWriter
from shardmill.steps.stash import Stash
from shardmill.steps.tuning import CLUSTER, Tuning
from shardmill.steps.usercode.transform import UserTransform
from shardmill.steps.visibility import WorkerCheck, survey
from shardmill.transforms.wiring import Wiring
from shardmill.validation.tokens.tokenizer import Tokenizers
from shardmill.versions.draft import Draft


@dataclass(frozen=True, kw_only=True)
class ReadJob:
    """Enough to read the sources."""

    config: Config
    lookups: Lookups
    transform: UserTransform | None = None
    has_user_step: bool = False
    """Whether a user's own Beam steps come between reading and writing, and so may add columns."""
    tuning: Tuning = CLUSTER
    stash: Stash = field(default_factory=Stash)
    is_local: bool = False
    launcher_files: dict[int, Sizes] = field(default_factory=dict)
    """The files of each source that are on the launcher's disk, all of which a cluster must find too."""
    token: str = field(default_factory=lambda: secrets.token_hex(8))

    @property
    def monitor(self) -> Monitor:
        return monitor_of(self.token)

    @property
    def wiring(self) -> Wiring:
        return Wiring(self.monitor, self.is_local)


@dataclass(frozen=True, kw_only=True)
class Job(ReadJob):
    """Enough to write a version too."""

    draft: Draft
    launch: Launch
    memory: Memory
    reuse: ReusePlan = ReusePlan(keeps_rows=False)  # noqa: RUF009
    is_attended: bool = False
    """Whether the process that launched it waits, and tidies up afterwards."""
    check: WorkerCheck | None = None

    def for_workers(self) -> Job:
        """Prepares it for workers that may not share the launcher's disk. Its draft must have begun."""
        if self.is_local:
            return self
        check, files = survey(self.config, self.draft, self.memory, self.transform)
        return replace(self, check=check, launcher_files=files, lookups=self.lookups.copied_into(self.draft))

    @property
    def wiring(self) -> Wiring:
        return Wiring(self.monitor, self.is_local, None if self.is_local else self.draft.save_failure, self.check)

    @property
    def parser(self) -> RowParser:
        return RowParser(self.config, self.transform, self.lookups)

    @property
    def reuser(self) -> Reuser:
        tokenizers, file_bytes = Tokenizers(self.draft.folder), self.tuning.file_bytes
        validator = BlockValidator(self.config, self.parser, tokenizers, self.draft, self.monitor, file_bytes)
        return Reuser(
            validator, self.reuse, digest_build(self.config, self.launch.recipe) if self.reuse.keeps_rows else ""
        )

    @property
    def merger(self) -> Merger:
        return Merger(self.tuning, self.stash)

    @property
    def writer(self) -> ShardWriter:
        return ShardWriter(self.config, self.merger, self.draft, self.monitor)
