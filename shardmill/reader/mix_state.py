"""What a state has for a `mix`, so that a run may resume with other weights or more names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from shardmill import messages
from shardmill.errors import ConfigError
from shardmill.reader import state
from shardmill.reader.context import ReadContext
from shardmill.reader.nodes import Node
from shardmill.reader.ops.mix import Mix, Origin

_KEY = "mix"


class _Saved(NamedTuple):
    weights: dict[str, float]
    positions: dict[str, int]
    """How many elements each name has given."""
    start: int
    given: dict[str, int]


def _find(node: Node, count: int) -> tuple[Mix, int] | None:
    """Finds the mix whose elements a pipeline takes in order, and its position once the pipeline has given `count`."""
    if isinstance(node, Mix):
        return node, count
    taken = node.parent_count(count)
    return None if taken is None else _find(node.parent, taken)


def _with_mix(node: Node, mix: Mix) -> Node:
    return mix if isinstance(node, Mix) else node.with_parents(_with_mix(node.parent, mix))


def epochs(node: Node, count: int, context: ReadContext) -> dict[str, Any]:
    """Gives what `stats` has for a mix."""
    found = _find(node, count)
    return {"epochs": found[0].epochs_before(found[1], context)} if found else {}


def save(node: Node, count: int, context: ReadContext) -> dict[str, Any]:
    """Gives what a state has for a mix."""
    if not (found := _find(node, count)):
        return {}
    mix, position = found
    start, given = mix.origin(context)
    return {_KEY: _Saved(dict(mix.weights), mix.given_before(position, context), start, dict(given))._asdict()}


def restore(node: Node, saved: Any) -> tuple[state.State, dict[object, Origin]]:
    """Does as `state.restore` does, but lets a mix differ. Also gives the `origins` to read on with."""
    found = _find(node, state.read(saved).position)
    if not found or _KEY not in saved:
        return state.restore(node, saved), {}
    if not isinstance(saved[_KEY], Mapping) or saved[_KEY].keys() != set(_Saved._fields):
        raise ConfigError(state.NOT_A_STATE)
    (mix, position), (weights, positions, start, given) = found, _Saved(**saved[_KEY])
    if lost := [name for name in weights if name not in mix.weights]:
        raise ConfigError(
            f"This state has a place in {messages.listing(lost)}, which the mix lacks. To stop reading a name, keep it "
            "with a weight of 0, so that its place is kept too."
        )
    restored = state.restore(_with_mix(node, mix.reweighted(weights)), saved)
    return restored, {mix: Origin(start, given) if weights == mix.weights else Origin(position, positions)}
