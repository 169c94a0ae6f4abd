"""balance: an epoch in which each class has a set share.

An epoch is divided into windows, and each window gives every class its part of that share, in a random order. How often
a class was drawn before a window is then a formula, so any window can be planned by itself.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import xxhash

from shardmill import codec, messages
from shardmill.codec.data import Array, Flags, Integers
from shardmill.errors import ConfigError, DataError
from shardmill.reader.arguments import are_shares
from shardmill.reader.context import Randomness, ReadContext
from shardmill.reader.nodes import IndexedNode, IndexedView, Node
from shardmill.reader.ops import stored
from shardmill.reader.ops.views.epochs import Plans, on_fixed_part, require_random_access
from shardmill.spec.features import AnyFeature

# These two decide the order that saved states count.
_WINDOW = 128_000  # Just below a power of two, where permuting is fastest.
_WINDOW_PER_CLASS = 500


class _Plan(NamedTuple):
    """One epoch's records. Each window is filled in when it is first read."""

    parent_positions: Array
    is_filled: Flags


class Balance(IndexedView):
    """`classes` numbers each element's class from 0, and `quotas` says how often an epoch draws each class."""

    name = "balance"
    keeps_order = False
    randomness: Randomness

    def __init__(
        self, parent: IndexedNode, feature: str, classes: Array, quotas: Integers, randomness: Randomness
    ) -> None:
        members = np.argsort(classes, kind="stable").astype(np.min_scalar_type(len(classes)))
        self._sizes = np.bincount(classes)
        self._members = np.split(members, np.cumsum(self._sizes)[:-1])
        """The parent's positions of each class."""
        windows = len(classes) // max(_WINDOW, _WINDOW_PER_CLASS * len(quotas)) + 1
        leads = np.arange(len(quotas)) % windows  # So that classes with few draws do not all wait for the last window.
        self._drawn_before = (np.arange(windows + 1)[:, None] * quotas + leads) // windows
        """How often each class is drawn before each window, and in all."""
        self._starts = self._drawn_before.sum(axis=1)
        self._plans: Plans[_Plan] = Plans()
        self._arguments = f"{feature!r}, quotas {xxhash.xxh3_64_hexdigest(quotas.astype('<i8').data)}"
        self.randomness = randomness
        super().__init__(parent)

    def arguments(self) -> str:
        return f"{self._arguments}, {self.randomness.describe()}"

    def _draw(self, number: int, first: int, end: int, context: ReadContext) -> Array:
        """Lists some of a class's draws, which are all its members in a random order, then in another, and so on."""
        members = self._members[number]
        size, key = len(members), self.randomness.key(context, "class", number)
        start = first - first % size  # Of the round that the first draw is in.
        drawn = codec.permute(np.arange(first, end), (end // size + 1) * size, size, key) - start
        return members.take(drawn if end - start <= size else drawn % size)

    def _fill(self, plan: _Plan, window: int, context: ReadContext) -> None:
        """Mixes a window's draws of all the classes."""
        firsts, ends = self._drawn_before[window : window + 2]
        bounds = zip(firsts.tolist(), ends.tolist(), strict=True)
        draws = np.concatenate([self._draw(number, first, end, context) for number, (first, end) in enumerate(bounds)])
        size, key = len(draws), self.randomness.key(context, "window", window)
        order = codec.permute(np.arange(size), size, size, key)
        part = plan.parent_positions[self._starts[window] : self._starts[window + 1]]
        if (firsts % self._sizes + ends - firsts <= self._sizes).all():
            part[:] = draws.take(order)
        else:  # A class is used up here, so its draws must keep their order. That is slower.
            classes = np.repeat(np.arange(len(firsts), dtype=np.min_scalar_type(len(firsts))), ends - firsts)
            part[np.argsort(classes.take(order), kind="stable")] = draws
        plan.is_filled[window] = True

    def _empty_plan(self, context: ReadContext) -> _Plan:
        return _Plan(np.empty(self.limit, self._members[0].dtype), np.zeros(len(self._starts) - 1, np.bool_))

    def parent_positions(self, positions: Integers, context: ReadContext) -> Integers:
        plan = self._plans.get(self, context, self._empty_plan)
        first, last = np.searchsorted(self._starts, [positions.min(), positions.max()], "right") - 1
        for window in (first + np.flatnonzero(~plan.is_filled[first : last + 1])).tolist():
            with self._plans.lock():
                if not plan.is_filled[window]:
                    self._fill(plan, window, context)
        return plan.parent_positions.take(positions).astype(np.int64)


def _read_classes(node: IndexedNode, name: str, feature: AnyFeature) -> tuple[list[Any], Array]:
    """Finds the classes that have records, and each record's place in that list."""
    distinct, places = [], []
    for block in stored.scan(node, {name: feature}):
        values = block.features[name]
        is_absent = np.zeros(len(values.flat), np.bool_) if values.present is None else ~values.present
        if feature.class_names is not None:
            is_absent |= stored.class_places(values.flat, feature) == len(feature.class_names)
        if is_absent.any():
            raise DataError(
                f"Element {block.positions[is_absent.argmax()]:,} has no {name!r}, and so no class to balance. "
                "Leave such records out first, with where and IS NOT NULL."
            )
        found, within = np.unique(values.flat, return_inverse=True)
        distinct.append(found)
        places.append(within.astype(np.min_scalar_type(len(found))))
    if not distinct:
        return [], np.empty(0, np.uint8)
    every = np.unique(np.concatenate(distinct))
    narrow = np.min_scalar_type(len(every))
    classes = [
        np.searchsorted(every, found).astype(narrow)[within] for found, within in zip(distinct, places, strict=True)
    ]
    return [_class_name(value, feature) for value in every.tolist()], np.concatenate(classes)


def _class_name(value: Any, feature: AnyFeature) -> Any:
    """Spells a stored value as `weights` does."""
    if feature.class_names is not None:
        return feature.class_names[value - feature.first_class_id]
    if isinstance(value, bytes) and feature.holds_strings:
        return value.decode(errors="surrogateescape")  # Those of a `bytes` feature need not be text.
    return value


def _check_weights(weights: Any) -> None:
    if not are_shares(weights):
        raise ConfigError('weights gives each class a share of 0 or more, not all 0, as in {"no": 3, "yes": 1}.')


def _shares(weights: Mapping[Any, float], classes: Sequence[Any], name: str, feature: AnyFeature) -> list[Fraction]:
    """Puts the weights in the order of the classes that have records."""
    known = {*classes, *(feature.class_names or ())}
    present = set(classes)
    for key, share in weights.items():
        if key not in known:
            advice = messages.suggest(key, map(str, feature.class_names or classes))
            if classes and not isinstance(key, type(classes[0])):
                advice = f"Write each class as in {classes[0]!r}."
            raise ConfigError(f"weights names {key!r}, which is not a class of {name!r}. {advice}")
        if share and key not in present:
            raise ConfigError(f"weights gives {key!r} a share, but no record here has that class. Give it 0.")
    if unnamed := [item for item in classes if item not in weights]:
        raise ConfigError(f"weights has no share for {messages.listing(unnamed)}. To leave a class out, give it 0.")
    return [Fraction(float(weights[item])) for item in classes]


def _quotas(shares: Sequence[Fraction], total: int) -> Integers:
    """Divides `total` by the shares, each to within one."""
    whole = sum(shares)
    ends = [round(total * so_far / whole) for so_far in itertools.accumulate(shares)]
    return np.array([end - start for start, end in itertools.pairwise([0, *ends])], np.int64)


def balance(node: Node, name: str, weights: Mapping[Any, float] | None, seed: int | None) -> IndexedNode:
    """Reads every record's class, and makes the node that draws from them."""
    records = stored.require_records(node, "balance")
    require_random_access(records, "balance")
    feature = stored.look_up(records, [name], "balance")[name]
    if feature.dimensions or feature.value_type == "float32" or feature.packed_type or feature.time_unit:
        raise ConfigError(
            f"balance needs one class in each record, such as a label, and {name!r} is {feature.type_text}. "
            "Build a feature that names the class, with `sql` or `buckets`."
        )
    if weights is not None:
        _check_weights(weights)

    def draw_from(parent: IndexedNode) -> IndexedNode:
        names, classes = _read_classes(parent, name, feature)
        shares = [Fraction(1)] * len(names) if weights is None else _shares(weights, names, name, feature)
        return Balance(parent, name, classes, _quotas(shares, parent.limit), Randomness(seed, is_shuffle=True))

    return on_fixed_part(records, draw_from, "balance")
