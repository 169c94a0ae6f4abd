"""A version as the checks see it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from shardmill.spec.checks import EVERY
from shardmill.statistics.model import FeatureStatistics, Statistics
from shardmill.versions.locate import Version
from shardmill.versions.manifest import Manifest


class Candidate(NamedTuple):
    """A version, with what the checks compare."""

    version: Version
    statistics: Statistics
    recipe: dict[str, Any]
    unstored: Mapping[str, dict[str, FeatureStatistics]] = {}
    """For a new version, how often each feature with `store: false` was missing in each split."""

    @property
    def manifest(self) -> Manifest:
        return self.version.manifest

    @property
    def counts(self) -> dict[str, int]:
        """The records of each split, and their sum under EVERY."""
        counts = {name: split.records for name, split in self.manifest.splits.items()}
        return {EVERY: sum(counts.values())} | counts
