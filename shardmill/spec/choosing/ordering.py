"""Checks the keys that relate rows to each other: `time`, frames, `min_rows`, `split_last`, `group` and `as_of`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from shardmill import messages
from shardmill.spec.base import Mistake
from shardmill.spec.checks import EVERY
from shardmill.spec.choosing.dependencies import (
    BUILT_INS,
    DATE,
    DRAW,
    SPLIT,
    frame_inputs,
    framed,
    inputs_of,
    late_features,
    lookup_of,
    result_types,
    split_features,
    sql_type_of,
    stored_of_own_row,
)
from shardmill.spec.choosing.rules import key_of, require_features
from shardmill.spec.choosing.sections import written_columns
from shardmill.spec.features import AnyFeature, Features, tokenized
from shardmill.spec.frames import Frame, Future
from shardmill.spec.grouping import CONTEXT_ROWS, as_grouped
from shardmill.spec.relations import check_together
from shardmill.sql.aggregates import take_apart
from shardmill.sql.engine import connection, quote_name

if TYPE_CHECKING:
    from shardmill.spec.config import Config

_ON_NO_ROWS = {"count": "0", "count_distinct": "0", "list": "[]"}


def link_order(config: Config) -> None:
    """Tells each frame of `time`. Raises Mistake if that is needed and is not there, or cannot order rows."""
    needing = [("features", name, key_of(frame)) for name, frame in framed(config.features).items()]
    needing += [("lookups", name, "as_of") for name, lookup in config.lookups.items() if lookup.as_of]
    if config.time is None:
        if needing:
            raise Mistake(
                "it needs the order of the rows. Name the feature that gives it, as in `time: ts`.", *needing[0]
            )
        return
    require_features([config.time], config.features, "time")
    time = config.features[config.time]
    if time.type not in ("timestamp", "int64") or time.dimensions:
        raise Mistake(f"{config.time!r} must be a single timestamp or int64.", "time")
    for name, frame in framed(config.features).items():
        require_features(frame.by, config.features, "features", name, key_of(frame), "by")
        frame.set_time(config.time)
    is_own = len(written_columns(config.time, time)) == 1 and not lookup_of(config.time, time, config)
    if any(lookup.as_of for lookup in config.lookups.values()) and not is_own:
        raise Mistake("a look-up has `as_of`, so this must be one of the source's own columns, with no `sql`.", "time")


def _uses_of_own_row(config: Config) -> Iterator[tuple[Iterable[str], tuple[str, ...]]]:
    """Yields the names that must be known before any frame is, with the keys at which they are written."""
    features = config.features
    for key in ("key", "split_by", "min_rows"):
        yield getattr(config, key), (key,)
    for key in ("time", "stratify"):
        yield filter(None, [getattr(config, key)]), (key,)
    for key in ("dedupe", "split_last", "group"):
        yield getattr(getattr(config, key), "by", ()), (key, "by")
    yield inputs_of(config.where, features) if config.where else (), ("where",)
    for split, condition in config.split_where.items():
        yield inputs_of(condition, features), ("split_where", split)
    for name, frame in framed(features).items():
        expressions = filter(None, [*frame_inputs(features[name]), frame.known])
        yield [*frame.by, *(item for own in expressions for item in inputs_of(own, features))], ("features", name)


def _check_late(config: Config) -> None:
    late = late_features(config.features)
    for names, keys in _uses_of_own_row(config):
        require_features(set(names := list(names)) - BUILT_INS.keys(), config.features, *keys)
        if used := [name for name in names if name in late]:
            advice = " To choose rows by it, use `qualify`." if keys == ("where",) else ""
            raise Mistake(f"{used[0]!r} comes from `past` or `future`, which are worked out after this.{advice}", *keys)
    for name in late & tokenized(config.features).keys():
        raise Mistake("tokens come from one row, and so not from `past` or `future`.", "features", name, "sql")
    for name in (DRAW, SPLIT) if late and config.where else ():
        if config.where and name in inputs_of(config.where, config.features):
            raise Mistake(
                f"with `{name}` it would drop rows from other rows' frames, which a server sees whole. "
                "Move that condition to `qualify`.",
                "where",
            )
    hashes_all = config.hashes_splits and not split_features(config)
    if hashes_all or (config.dedupe and not config.dedupe.by and not stored_of_own_row(config.features)):
        raise Mistake(
            "name the features to compare, since all that are stored need other rows.",
            "splits" if hashes_all else "dedupe",
        )


def _is_null_on_no_rows(feature: AnyFeature, features: Features) -> bool:
    """Tells whether an empty frame is sure to give a missing value."""
    assert feature.expression
    (aggregates, outer), types = take_apart(feature.expression), result_types(feature, features)
    if inputs_of(outer, features):
        return False
    given = (
        f"{_ON_NO_ROWS.get(item.function, 'NULL')}::{types[name]} AS {quote_name(name)}"
        for name, item in aggregates.items()
    )
    with connection() as sql:
        return bool(
            sql.execute(f"SELECT TRY((\n{outer.text}\n) IS NULL) FROM (SELECT {', '.join(given)})").fetchall()[0][0]
        )


def _check_frame(name: str, frame: Frame, config: Config) -> None:
    features, keys = config.features, ("features", name, key_of(frame))
    feature, unit = features[name], features[frame.time].time_unit
    assert feature.expression
    try:
        frame.width(unit)
    except ValueError as error:
        raise Mistake(error, *keys, "within") from None
    if frame.known:
        try:
            if unknown := frame.known.unknown([*features, DATE]):
                raise frame.known.mistake(
                    f"this is not a feature. {messages.suggest(unknown.name, features)}", unknown.position
                )
            kind = sql_type_of(frame.known, features)
            if not re.fullmatch(r"DATE|TIMESTAMP.*" if unit else r"(TINY|SMALL|BIG)?INT(EGER)?", kind):
                raise frame.known.mistake(f"this must be of the same kind as `time`, and is a {kind}.", None)
        except ValueError as error:
            raise Mistake(error, *keys, "known_at") from None
    functions = [item.function for item in take_apart(feature.expression).aggregates.values()]
    if "list" in functions and not frame.most_rows and not frame.within:
        raise Mistake(
            "its `sql` needs a list of the frame's values, which would grow without end. Set `last` or `within`.", *keys
        )
    is_always_full = isinstance(frame, Future) and not frame.within
    if not is_always_full and not feature.takes_missing and _is_null_on_no_rows(feature, features):
        raise Mistake(
            "this is missing where the frame has no rows. Give it `optional`, `default` or `fill`.", *keys[:2], "sql"
        )


def _check_split_last(config: Config) -> None:
    assert config.split_last
    others = {key: key in config.model_fields_set for key in ("splits", "split_by", "split_from", "stratify")}
    for key, is_given in (others | {"dedupe.prefer": bool(config.dedupe and config.dedupe.prefer)}).items():
        if is_given:
            raise Mistake(f"it decides each row's split. Remove `{key}`.", "split_last")
    if "train" in config.split_last.rows:
        raise Mistake("`train` gets the rows that are left. Name only the other splits.", "split_last", "rows")


def _check_group(config: Config) -> None:
    assert config.group
    if CONTEXT_ROWS in config.features:
        raise Mistake("`group` stores a count under this name. Rename the feature.", "features", CONTEXT_ROWS)
    for name, feature in config.features.items():
        if name in config.group.by and feature.optional:
            raise Mistake(f"{name!r} names a row's group, so it cannot be `optional`.", "group", "by")
        has_no_list = feature.is_variable or feature.optional or feature.reads_files
        if feature.store and name not in config.group.by and has_no_list:
            raise Mistake(
                "`group` makes a list of it, so it must have a fixed shape and always a value, and be no file. "
                "Give it a `default`, or `store: false`, or add it to `group.by`.",
                *("features", name),
            )
    check_together(as_grouped(config.features, config.group))
    if config.hashes_splits and not config.split_by:
        config.split_by = config.group.by


def check_order(config: Config) -> None:
    """Raises Mistake. It also has hashed splits follow `group.by`."""
    if config.split_last:
        _check_split_last(config)
    if config.group:
        require_features(config.group.by, config.features, "group", "by")
        _check_group(config)
    _check_late(config)
    for name, frame in framed(config.features).items():
        _check_frame(name, frame, config)
    for name in config.checks.min_matched.keys() - {EVERY, *config.lookups} if config.checks else ():
        message = f"{messages.quote(name)} is no look-up. {messages.suggest(name, config.lookups)}"
        raise Mistake(message, "checks", "min_matched")
