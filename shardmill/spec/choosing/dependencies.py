"""What the features, and the rules that choose rows, depend on."""

from __future__ import annotations

import functools
import graphlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from shardmill.spec.choosing.sections import lookup_in, written_columns
from shardmill.spec.features import AnyFeature, Boxes, Features, media_property, tokenized
from shardmill.spec.frames import Frame
from shardmill.sql.aggregates import take_apart
from shardmill.sql.expression import Expression

if TYPE_CHECKING:
    from shardmill.spec.config import Config

DATE, DRAW, SPLIT = "_date", "_draw", "_split"
BUILT_INS = {DATE: "DATE", DRAW: "DOUBLE", SPLIT: "VARCHAR"}
"""The names that an expression may see beside the features, with their SQL types."""
SPLITS = "splits"
"""With DRAW, a key of `Config.hashed`."""


def inputs_of(expression: Expression, features: Features) -> list[str]:
    """Lists the features and the built-in names that an expression uses."""
    return expression.inputs(features.keys() | BUILT_INS.keys())


def _direct_inputs(name: str, features: Features) -> list[str]:
    feature = features[name]
    inputs = inputs_of(feature.expression, features) if feature.expression else []
    if frame := feature.frame:
        conditions = filter(None, [frame.where, frame.known])
        inputs = [*inputs, *frame.by, frame.time, *(item for own in conditions for item in inputs_of(own, features))]
    if dimension := media_property(feature, features):
        inputs = [*inputs, dimension[0]]
    if isinstance(feature, Boxes) and feature.image:
        inputs = [*inputs, feature.image]
    return inputs


def with_inputs(names: Iterable[str], features: Features) -> set[str]:
    """Adds to some names all that they are computed from."""
    found, waiting = set(), list(names)
    while waiting:
        name = waiting.pop()
        if name not in found and name in features:
            waiting += _direct_inputs(name, features)
        found.add(name)
    return found


def computed_in_order(features: Features) -> list[str]:
    """Lists the `sql` features, each after those that it uses. Raises graphlib.CycleError."""
    graph = {name: _direct_inputs(name, features) for name, feature in features.items() if feature.expression}
    return [name for name in graphlib.TopologicalSorter(graph).static_order() if name in graph]


def framed(features: Features) -> dict[str, Frame]:
    """Gives the frame of each feature that has `past` or `future`."""
    return {name: frame for name, feature in features.items() if (frame := feature.frame)}


def late_features(features: Features) -> set[str]:
    """Names the features that need other rows: those with a frame, and those that are computed from one."""
    frames = framed(features).keys()
    return {name for name in features if frames & with_inputs([name], features)} if frames else set()


def stored_of_own_row(features: Features) -> list[str]:
    """Names the features that splits and `dedupe` look at, unless the config names others."""
    late = late_features(features)
    return [name for name, feature in features.items() if feature.store and name not in late]


def texts_among(named: Sequence[str], features: Features) -> Sequence[str]:
    """Gives the features whose words are compared: those that are named, or else the stored strings and tokens."""
    texts = (name for name in stored_of_own_row(features) if features[name].type in ("string", "tokens"))
    return named or [name for name in texts if features[name].sql_type == "VARCHAR"]


def frame_inputs(feature: AnyFeature) -> list[Expression]:
    """Lists what is evaluated on each row that a feature's frame may hold, apart from `known_at`."""
    assert feature.frame and feature.expression
    aggregates = take_apart(feature.expression).aggregates.values()
    found = [feature.frame.where, *(item for own in aggregates for item in (own.argument, own.filter))]
    return [item for item in found if item]


def lookup_of(name: str, feature: AnyFeature, config: Config) -> str | None:
    """Names the look-up that a feature reads its columns from."""
    if not config.lookups or media_property(feature, config.features):
        return None
    columns = written_columns(name, feature)
    return lookup_in(columns[0], config.lookups) if columns else None


def _without_geometry(names: Iterable[str], features: Features) -> list[str]:
    """Leaves out boxes and images' dimensions, so that a `resize` changes no hash."""
    return [
        name for name in names if not isinstance(features[name], Boxes) and not media_property(features[name], features)
    ]


def split_features(config: Config) -> Collection[str]:
    """Lists the features whose hash decides a row's split."""
    stored = stored_of_own_row(config.features)
    return config.split_by or config.key or config.hashed.get(SPLITS) or _without_geometry(stored, config.features)


def draw_features(config: Config) -> Collection[str]:
    """Lists the features whose hash is `_draw`."""
    features = config.features.items()
    own = (name for name, feature in features if not feature.expression and not lookup_of(name, feature, config))
    return config.key or config.hashed.get(DRAW) or _without_geometry(own, config.features)


def expressions_of(config: Config) -> Iterator[Expression]:
    yield from (feature.expression for feature in config.features.values() if feature.expression)
    yield from config.split_where.values()
    yield from filter(None, [config.where, config.qualify])
    yield from (item for frame in framed(config.features).values() for item in (frame.where, frame.known) if item)


def defers_splits(config: Config) -> bool:
    """Tells whether splits that move with `_date` are given after rows are held, so that held rows can be reused."""
    moves = any(DATE in inputs_of(condition, config.features) for condition in config.split_where.values())
    is_needed_early = config.split_from or (config.where and SPLIT in inputs_of(config.where, config.features))
    return bool(moves and config.key and config.reuse and not is_needed_early)


def reading_uses_date(config: Config) -> bool:
    """Tells whether `_date` has a bearing on the work that is done on a row before it is held."""
    later = [config.qualify, *(config.split_where.values() if defers_splits(config) else ())]
    earlier = (item for item in expressions_of(config) if not any(item is other for other in later))
    has_template = any(feature.chat for feature in tokenized(config.features).values())
    return has_template or any(DATE in inputs_of(item, config.features) for item in earlier)


def where_features(config: Config) -> set[str]:
    """Lists every feature that is needed to tell whether `where` keeps a row."""
    assert config.where
    names = inputs_of(config.where, config.features)
    if SPLIT in names:
        names += [name for rule in config.split_where.values() for name in inputs_of(rule, config.features)]
        if config.hashes_splits:
            names += split_features(config)
    if DRAW in names:
        names += draw_features(config)
    found = with_inputs(names, config.features) & config.features.keys()
    while partners := {config.features[name].same_length_as for name in found} - found - {None}:
        found |= with_inputs(filter(None, partners), config.features) & config.features.keys()
    return found


@functools.lru_cache(1024)
def _cached_type(expression: Expression, types: tuple[tuple[str, str], ...]) -> str:
    return expression.type_given(dict(types))


def sql_type_of(expression: Expression, features: Features) -> str:
    """Gives the SQL type of an expression that has been checked."""
    names = inputs_of(expression, features)
    return _cached_type(
        expression, tuple((name, BUILT_INS.get(name) or str(features[name].sql_type)) for name in names)
    )


def result_types(feature: AnyFeature, features: Features) -> dict[str, str]:
    """Gives the SQL type of each aggregate of a feature that has a frame."""
    assert feature.expression
    return {
        name: item.type_given(sql_type_of(item.argument, features) if item.argument else "")
        for name, item in take_apart(feature.expression).aggregates.items()
    }


def fitted_on(leader: str, features: Features) -> list[str]:
    """Names the features whose values go into one's fit. A frame only repeats other rows' values, so it has no say."""
    followers = [name for name, feature in features.items() if feature.leader == leader and not feature.frame]
    return [leader, *followers]
