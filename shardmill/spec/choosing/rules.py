"""Checks a config's expressions, look-ups and rules for choosing rows against its features."""

from __future__ import annotations

import graphlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from shardmill import messages
from shardmill.spec.base import Mistake
from shardmill.spec.choosing.dependencies import (
    BUILT_INS,
    DATE,
    DRAW,
    SPLIT,
    computed_in_order,
    draw_features,
    expressions_of,
    frame_inputs,
    framed,
    inputs_of,
    late_features,
    lookup_of,
    result_types,
    split_features,
    texts_among,
    with_inputs,
)
from shardmill.spec.choosing.names import require_boolean, type_of
from shardmill.spec.choosing.sections import conditions_of, lookup_in, written_columns
from shardmill.spec.features import AnyFeature, Features, media_property, needs_fitting
from shardmill.spec.frames import Frame
from shardmill.sql.aggregates import take_apart
from shardmill.sql.expression import Expression, clock_refusal, find_name

if TYPE_CHECKING:
    from shardmill.spec.config import Config

_SEEN_BY = {
    DRAW: "`where`, `split_where` and `qualify`",
    SPLIT: "`qualify`, and in `where` without `stratify` or `split_last`",
}
_NO_FEATURE_HOLDS = re.compile(r"(INTERVAL|STRUCT|MAP|UNION|VARIANT|BIT|BIGNUM)\b")


def _explain(name: str, known: Collection[str]) -> str:
    if name in _SEEN_BY:
        return f"`{name}` can be used only in {_SEEN_BY[name]}."
    return clock_refusal(name) or (
        f"{messages.quote(name)} is not a feature. {messages.suggest(name, known)} "
        "A column must be declared as a feature, perhaps with `store: false`, and text goes in single quotes."
    )


def _type_of(
    expression: Expression, features: Features, built_ins: Collection[str], results: Mapping[str, str] = {}
) -> str:
    types = {name: BUILT_INS[name] for name in built_ins} | {name: item.sql_type for name, item in features.items()}
    return type_of(expression, types | dict(results), lambda name: _explain(name, types))


def _type_of_frame(feature: AnyFeature, features: Features) -> str:
    assert feature.expression
    if unknown := feature.expression.unknown([*features, DATE]):
        raise feature.expression.mistake(_explain(unknown.name, features), unknown.position)
    for item in frame_inputs(feature)[bool(feature.frame and feature.frame.where) :]:
        if _NO_FEATURE_HOLDS.match(kind := _type_of(item, features, [DATE])):
            raise item.mistake(f"a {kind} cannot be aggregated. Make it a number or text, as epoch() does.", None)
    aggregation = take_apart(feature.expression)
    for condition in filter(None, (item.filter for item in aggregation.aggregates.values())):
        require_boolean(condition, _type_of(condition, features, [DATE]))
    return _type_of(aggregation.outer, features, [DATE], result_types(feature, features))


def key_of(frame: Frame) -> str:
    return type(frame).__name__.lower()


def _check_comparisons(expression: Expression, config: Config) -> None:
    """Refuses a comparison with a split or a class that there is not. It would be the same for every row."""
    for written, text, position in expression.comparisons:
        name = find_name(written, [*config.features, SPLIT])
        choices: Collection[str] | None = None
        if name in config.features:
            choices = config.features[name].class_names
        elif name and not config.split_from:
            choices = config.split_names
        if choices and text not in choices:
            message = f"{name} is never {messages.quote(text)}. {messages.suggest(text, choices)}"
            raise expression.mistake(message, position)


def _check_condition(expression: Expression, config: Config, built_ins: Collection[str], *keys: str) -> None:
    try:
        kind = _type_of(expression, config.features, built_ins)
        _check_comparisons(expression, config)
        require_boolean(expression, kind)
    except ValueError as error:
        raise Mistake(error, *keys) from None


def _check_result(kind: str, feature: AnyFeature) -> None:
    if _NO_FEATURE_HOLDS.match(kind):
        raise ValueError(f"this gives a {kind}, which no feature holds. Make it a number or text, as epoch() does.")
    if kind.endswith("]") and not feature.dimensions:
        raise ValueError("this gives a list, so give the feature a `shape`, such as [null].")
    if feature.number_type and kind.startswith(("DATE", "TIME")):
        raise ValueError(f"this gives a {kind}. Make the feature a `timestamp`, or take a number with epoch().")


def _check_computed(features: Features) -> None:
    for name, feature in features.items():
        if feature.expression:
            try:
                kind = (
                    _type_of_frame(feature, features)
                    if feature.frame
                    else _type_of(feature.expression, features, [DATE])
                )
                _check_result(kind, feature)
            except ValueError as error:
                raise Mistake(error, "features", name, "sql") from None
    try:
        computed_in_order(features)
    except graphlib.CycleError as error:
        name, *others = error.args[1][:-1]
        through = f", through {messages.listing(others)}" if others else ""
        raise Mistake(
            f"{name!r} is computed from itself{through}. Read the column as a feature of another name, "
            "with `column` and `store: false`.",
            *("features", name, "sql"),
        ) from None


def _check_lookup_columns(config: Config) -> None:
    for name, feature in config.features.items():
        if media_property(feature, config.features):
            continue
        origins = {lookup_in(column, config.lookups) for column in written_columns(name, feature)}
        if len(origins) > 1:
            message = "its columns must all be from the source, or all from one look-up. Join several with `sql`."
            raise Mistake(message, "features", name)
        if feature.reads_files and not feature.path_template and origins != {None}:
            message = 'to read the file that a look-up names, use a template, such as `path: "photos/{items.file}"`.'
            raise Mistake(message, "features", name)


def require_features(names: Iterable[str], features: Features, *keys: str) -> None:
    for name in names:
        if name not in features:
            raise Mistake(f"{messages.quote(name)} is not a feature. {messages.suggest(name, features)}", *keys)


def _check_texts(names: Sequence[str], config: Config, *keys: str) -> None:
    require_features(names, config.features, *keys)
    for name in names:
        if config.features[name].sql_type != "VARCHAR" or name in late_features(config.features):
            raise Mistake(
                f"words are compared, and {name!r} is not a row's own text. Name a `string` or `tokens` feature.", *keys
            )
    if not texts_among(names, config.features):
        raise Mistake("words are compared, and no stored feature is text. Name one here.", *keys)


def _check_dedupe(config: Config) -> None:
    assert config.dedupe
    require_features(config.dedupe.by, config.features, "dedupe", "by")
    if config.dedupe.near:
        _check_texts(config.dedupe.by, config, "dedupe", "by")
    for name in config.dedupe.prefer:
        if name not in config.split_names and not config.split_from:
            message = f"{messages.quote(name)} is no split. {messages.suggest(name, config.split_names)}"
            raise Mistake(message, "dedupe", "prefer")


def _check_stratify(config: Config, name: str) -> None:
    require_features([name], config.features, "stratify")
    feature = config.features[name]
    if feature.dimensions or feature.reads_files:
        raise Mistake(f"{name!r} must have one value in each row, such as a label.", "stratify")
    others = {"split_by": config.split_by, "split_from": config.split_from}
    for key, given in (others | {"dedupe.prefer": config.dedupe and config.dedupe.prefer}).items():
        if given:
            raise Mistake(f"it decides each row's split from all the rows that are kept. Remove `{key}`.", "stratify")
    if len(config.shares) < 2:
        raise Mistake("it needs the shares of two splits or more, under `splits`.", "stratify")


def _check_split_is_stable(config: Config) -> None:
    """Refuses hashed splits in which a row would move whenever the date or a look-up changed."""
    for name in split_features(config):
        inputs = with_inputs([name], config.features)
        cause = "`_date`" if DATE in inputs else None
        if any(lookup_of(item, config.features[item], config) for item in inputs & config.features.keys()):
            cause = "a look-up"
        if cause:
            raise Mistake(
                f"a row's split would follow {name!r}, and so change with {cause}. "
                f"Name the features that decide it, with `key`{'' if config.stratify else ' or `split_by`'}.",
                "splits",
            )


def _check_fitting(config: Config) -> None:
    fitted = {name: feature for name, feature in config.features.items() if feature.fit_options}
    for name, feature in fitted.items():
        if not feature.store:
            message = f"`{feature.fit_options[0]}` changes only what is stored, and this has `store: false`."
            raise Mistake(message, "features", name)
    if config.fit_from and "fit_on" in config.model_fields_set:
        raise Mistake("`fit_from` takes another dataset's fitted values. Remove `fit_on`.", "fit_on")
    is_used = "fit_on" in config.model_fields_set or any(map(needs_fitting, fitted.values()))
    if is_used and not config.fit_from and not config.split_from and config.fit_on not in config.split_names:
        raise Mistake(
            f"features are fitted on the split {config.fit_on!r}, and there is none. Set `fit_on`, or `fit_from`. "
            + messages.suggest(config.fit_on, config.split_names),
            "fit_on",
        )


def check_rules(config: Config) -> None:
    """Raises Mistake."""
    features = config.features
    if not any(feature.store for feature in features.values()):
        raise Mistake("every feature has `store: false`, so the records would be empty.", "features")
    _check_computed(features)
    _check_fitting(config)
    for name, condition in conditions_of(config.where).items():
        built_ins = [DATE, DRAW] if config.stratify or config.split_last else list(BUILT_INS)
        _check_condition(condition, config, built_ins, "where", *filter(None, [name]))
    for name, exclusion in config.exclude.items():
        _check_texts(exclusion.from_, config, "exclude", name, "from")
    if config.qualify:
        _check_condition(config.qualify, config, BUILT_INS, "qualify")
    for name, frame in framed(features).items():
        if frame.where:
            _check_condition(frame.where, config, [DATE], "features", name, key_of(frame), "where")
    for split, condition in config.split_where.items():
        _check_condition(condition, config, [DATE, DRAW], "split_where", split)
    uses_draw = any(DRAW in inputs_of(expression, features) for expression in expressions_of(config))
    if uses_draw and not draw_features(config):
        raise Mistake("`_draw` has nothing to hash, since every feature has `sql` or a look-up. Set `key`.", "features")
    if config.lookups:
        _check_lookup_columns(config)
    if config.dedupe:
        _check_dedupe(config)
    if config.stratify:
        _check_stratify(config, config.stratify)
    if config.hashes_splits and not config.key and not config.split_by and not config.group:
        _check_split_is_stable(config)
