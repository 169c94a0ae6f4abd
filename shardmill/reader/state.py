"""An iterator's place, as small JSON. docs/format.md defines it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from shardmill.errors import ConfigError
from shardmill.reader.context import Randomness
from shardmill.reader.nodes import Node, require_indexed
from shardmill.reader.sources.version import Load

STATE_FORMAT = 1

_CANNOT_RESUME = "This pipeline cannot be resumed"


class State(NamedTuple):
    format_version: int
    pipeline: str
    versions: dict[str, str]
    """The name of each loaded version, by its fingerprint."""
    seeds: list[int]
    """Those that were drawn at random, for steps that were given none."""
    epoch: int
    position: int


def _drawn(node: Node) -> list[Randomness]:
    """Finds the random steps that were given no seed."""
    return [randomness for randomness in node.all_randomness() if randomness.is_drawn]


def _versions(node: Node) -> dict[str, str]:
    versions = (step.reader.version for step in node.walk() if isinstance(step, Load))
    return {version.manifest.fingerprint: version.name for version in versions}


def save(node: Node, epoch: int, position: int) -> dict[str, Any]:
    """Writes down a place in an indexed pipeline."""
    pipeline = require_indexed(node, _CANNOT_RESUME).describe()
    seeds = [randomness.seed for randomness in _drawn(node)]
    return State(STATE_FORMAT, pipeline, _versions(node), seeds, epoch, position)._asdict()


def read(saved: Any) -> State:
    """Checks that `saved` is a state in a format that this release knows, and returns its fields."""
    version = saved.get("format_version") if isinstance(saved, Mapping) else None
    if isinstance(version, int) and version > STATE_FORMAT:
        raise ConfigError(f"This state is in format {version}, from a later Shardmill. Upgrade Shardmill.")
    if version is not None and all(field in saved for field in State._fields):
        state = State(*(saved[field] for field in State._fields))
        if all(isinstance(number, int) and number >= 0 for number in (state.epoch, state.position)):
            return state
    raise ConfigError("This is not a reader's state. Pass what an iterator's state_dict() returned.")


def restore(node: Node, saved: Any) -> State:
    """Checks that the state is this pipeline's, and gives its random steps their seeds."""
    pipeline = require_indexed(node, _CANNOT_RESUME).describe()
    state = read(saved)
    if state.versions.keys() != _versions(node).keys():
        names = ", ".join(state.versions.values()) or "no built dataset"
        raise ConfigError(f"This state is from other data ({names}). To reopen that, use load(..., state=state).")
    if state.pipeline != pipeline:
        raise ConfigError(
            f"This state is from another pipeline.\n  saved: {state.pipeline}\n  here:  {pipeline}\n"
            "Make them the same. Only the ranks, threads and prefetching may differ."
        )
    for randomness, seed in zip(_drawn(node), state.seeds, strict=True):
        randomness.seed = seed
    return state
