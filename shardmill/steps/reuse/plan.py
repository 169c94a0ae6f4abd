"""Decides, when a build is launched, whether it keeps its work on rows, and whose work it may use."""

from __future__ import annotations

from typing import NamedTuple

from shardmill.spec.config import Config
from shardmill.steps.cache import newest_cache
from shardmill.steps.reuse import reasons
from shardmill.versions.draft import Draft


class ReusePlan(NamedTuple):
    keeps_rows: bool
    earlier: str | None = None
    """The folder of an earlier build's work."""
    afresh: str | None = None
    """Why no rows can be reused, if that is known from the start."""


def _ruled_out(config: Config) -> str | None:
    if not config.reuse:
        return reasons.TURNED_OFF
    if config.transform:
        return reasons.TRANSFORM
    return None if config.key else reasons.NO_KEY


def plan_reuse(config: Config, draft: Draft, force: bool, is_own_pipeline: bool = False) -> ReusePlan:
    obstacle = reasons.OWN_PIPELINE if is_own_pipeline else _ruled_out(config)
    earlier = newest_cache(draft.output) if config.reuse and not force else None
    if not is_own_pipeline and (force or draft.base is None):
        return ReusePlan(not obstacle, earlier, reasons.FORCED if force else reasons.FIRST)
    return ReusePlan(not obstacle, earlier, obstacle or (None if earlier else reasons.NOTHING_KEPT))
