"""An iterator's place, as small JSON. docs/contributing/format.md defines it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import xxhash

from shardmill.errors import ConfigError
from shardmill.reader.context import Randomness
from shardmill.reader.cursors import Place
from shardmill.reader.nodes import Node, StreamNode
from shardmill.reader.ops.batch import share_of
from shardmill.reader.sources.version import Load

STATE_FORMAT = 1

NOT_A_STATE = "This is not a reader's state. Pass what an iterator's state_dict() returned."
_SHARD = re.compile(r"\.shard\(\d+, \d+\)")


class StreamState(NamedTuple):
    """What a stream's state has beyond a position."""

    place: Place
    """Its cursor's, or None before the first element."""
    share: str | None
    """The rank that the place is for, if it differs among ranks."""
    checksum: str
    """Of the place, so that cursors can rely on its layout."""


class State(NamedTuple):
    format_version: int
    pipeline: str
    versions: dict[str, str]
    """The name of each loaded version, by its fingerprint."""
    seeds: list[int]
    """Those that were drawn at random, for steps that were given none."""
    epoch: int
    position: int
    stream: StreamState | None = None


def _drawn(node: Node) -> list[Randomness]:
    """Finds the random steps that were given no seed."""
    return [randomness for randomness in node.all_randomness() if randomness.is_drawn]


def _versions(node: Node) -> dict[str, str]:
    versions = (step.reader.version for step in node.walk() if isinstance(step, Load))
    return {version.manifest.fingerprint: version.name for version in versions}


def _share(node: Node) -> str | None:
    """Names this rank if the place depends on it, which is when a step looks at elements after `distribute`."""
    for step in node.walk():
        if isinstance(step, StreamNode) and step.looks_at_elements:
            share = share_of(step.parent)
            if share and (share.world_size > 1 or share.remainder == "pad"):
                return share.describe()
    return None


def _checksum(place: Place) -> str:
    return xxhash.xxh32_hexdigest(json.dumps(place, default=repr).encode())


def save(node: Node, epoch: int, position: int, place: Place = None) -> dict[str, Any]:
    """Writes down where an iterator is. A stream needs the `place` of its cursor too, unless it is at the start."""
    seeds = [randomness.seed for randomness in _drawn(node)]
    saved = State(STATE_FORMAT, node.describe(), _versions(node), seeds, epoch, position)._asdict()
    if isinstance(node, StreamNode):
        saved["stream"] = StreamState(json.loads(json.dumps(place)), _share(node), _checksum(place))._asdict()
    else:
        del saved["stream"]
    return saved


def _read_stream(saved: Any) -> StreamState:
    if not isinstance(saved, Mapping) or not all(field in saved for field in StreamState._fields):
        raise ConfigError(NOT_A_STATE)
    stream = StreamState(*(saved[field] for field in StreamState._fields))
    if stream.checksum != _checksum(stream.place):
        raise ConfigError("This state has been changed since it was saved. Store it as it is, as JSON or a pickle.")
    return stream


def read(saved: Any) -> State:
    """Checks that `saved` is a state in a format that this release knows, and returns its fields."""
    version = saved.get("format_version") if isinstance(saved, Mapping) else None
    if isinstance(version, int) and version > STATE_FORMAT:
        raise ConfigError(f"This state is in format {version}, from a later Shardmill. Upgrade Shardmill.")
    required = [field for field in State._fields if field != "stream"]
    if version is not None and all(field in saved for field in required):
        state = State(*(saved[field] for field in required))
        if all(isinstance(number, int) and number >= 0 for number in (state.epoch, state.position)):
            return state._replace(stream=_read_stream(saved["stream"])) if "stream" in saved else state
    raise ConfigError(NOT_A_STATE)


def _check_pipeline(node: Node, state: State) -> None:
    pipeline = node.describe()
    if state.pipeline == pipeline:
        return
    fix = "Make them the same. Only the ranks of distribute, threads and prefetching may differ."
    if _SHARD.sub("", str(state.pipeline)) == _SHARD.sub("", pipeline):
        fix = "Each shard has a state of its own. To resume on any number of ranks, use distribute in place of shard."
    elif "mix(" in pipeline:
        fix += (
            " The weights of a mix may differ too, if only map, crop, batch, take and skip follow it, and the state is "
            "not that of a loader's workers or of Lightning."
        )
    raise ConfigError(f"This state is from another pipeline.\n  saved: {state.pipeline}\n  here:  {pipeline}\n{fix}")


def _check_stream(node: Node, stream: StreamState | None) -> None:
    if stream is None:
        raise ConfigError(NOT_A_STATE)
    share = _share(node)
    if stream.share != share and stream.place is not None:
        raise ConfigError(
            f"This state is for {stream.share or 'a single rank'}, and this is {share or 'a single rank'}. A step "
            "after distribute looks at each rank's own elements, so each rank must load the state that it saved, "
            "with as many ranks as before. To resume on any number, move distribute after that step."
        )


def restore(node: Node, saved: Any) -> State:
    """Checks that the state is this pipeline's, and gives its random steps their seeds."""
    state = read(saved)
    if state.versions.keys() != _versions(node).keys():
        names = ", ".join(state.versions.values()) or "no built dataset"
        raise ConfigError(f"This state is from other data ({names}). To reopen that, use load(..., state=state).")
    _check_pipeline(node, state)
    if isinstance(node, StreamNode):
        _check_stream(node, state.stream)
    for randomness, seed in zip(_drawn(node), state.seeds, strict=True):
        randomness.seed = seed
    return state
