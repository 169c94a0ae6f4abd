"""where: the records for which a SQL condition is true. This module is imported only when it is called."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.codec import arrow
from shardmill.codec.data import Array, Integers
from shardmill.errors import ConfigError, DataError
from shardmill.reader.nodes import IndexedNode, Node
from shardmill.reader.ops import stored
from shardmill.reader.ops.combine import Concatenate
from shardmill.reader.ops.slicing import Select
from shardmill.reader.ops.views.epochs import on_fixed_part
from shardmill.spec.choosing.names import require_boolean, type_of
from shardmill.spec.features import AnyFeature, Boxes, Features
from shardmill.spec.features.base import ValueFeature
from shardmill.sql.evaluation import Input, evaluate
from shardmill.sql.expression import Alternatives, Expression, clock_refusal, find_name, parse_expression

_ALTERNATIVES = Alternatives(
    to_clock="Write the date out, as in DATE '2026-03-01'.",
    to_random="For a random share of the records, use fold.",
)


def _sql_type(feature: AnyFeature) -> str:
    """Names the type of a feature as it is stored, after any fitting, hashing or tokenizing."""
    assert isinstance(feature, ValueFeature) and feature.sql_type
    if not feature.stores_ids and feature.stored_kind == feature.stored_as:
        return feature.sql_type
    value_type = "BIGINT" if feature.stores_ids else "FLOAT"
    return f"{value_type}[]" if feature.dimensions else value_type


def _checked(text: str, features: Features) -> Expression:
    """Parses a condition, and checks its names and types. Raises ValueError."""

    def explain(name: str) -> str:
        advice = f"{messages.suggest(name, features)} Text goes in single quotes."
        return clock_refusal(name, _ALTERNATIVES) or f"{messages.quote(name)} is not a stored feature. {advice}"

    condition = parse_expression(text, alternatives=_ALTERNATIVES)
    types = {name: feature.sql_type and _sql_type(feature) for name, feature in features.items()}
    require_boolean(condition, type_of(condition, types, explain))
    _check_comparisons(condition, features)
    return condition


def _check_comparisons(condition: Expression, features: Features) -> None:
    """Refuses a comparison with a text that no record can hold."""
    for written, text, position in condition.comparisons:
        name = find_name(written, features)
        if name is None:
            continue
        classes = features[name].class_names
        if classes and text not in classes:
            message = f"{name} is never {messages.quote(text)}. {messages.suggest(text, classes)}"
            raise condition.mistake(message, position)
        if features[name].stores_ids:
            message = f"{name} is stored as ids, and not as text. Compare it with a number."
            if features[name].vocabulary_options:
                message += f" `vocabulary({name!r})` lists the values by id."
            raise condition.mistake(message, position)


def _scalars(flat: Array, feature: AnyFeature) -> pa.Array:
    if feature.class_names is not None:
        return pa.array([*feature.class_names, None], pa.large_string()).take(stored.class_places(flat, feature))
    if feature.time_unit:
        return pa.array(flat, pa.timestamp(feature.time_unit))
    if flat.dtype.kind == "O":
        values = arrow.from_ndarray(flat, pa.large_binary())
        return values.cast(pa.large_string()) if _sql_type(feature).startswith("VARCHAR") else values
    if flat.dtype.kind == "f":
        return pa.array(flat.astype(np.promote_types(flat.dtype, np.float32), copy=False), mask=np.isnan(flat))
    return pa.array(flat)


def _input(values: stored.Values, feature: AnyFeature) -> Input:
    column = _scalars(values.flat, feature)
    if values.row_splits is not None and isinstance(feature, Boxes):
        column = arrow.list_array(arrow.list_array(column, np.arange(0, len(column) + 1, 4)), values.row_splits // 4)
    elif values.row_splits is not None:
        column = arrow.list_array(column, values.row_splits)
    if values.present is not None:
        column = arrow.with_nulls(column, ~values.present)
    return Input(column, _sql_type(feature))


def _matches(block: stored.Block, condition: Expression, features: Features) -> Integers:
    inputs = {name: _input(values, features[name]) for name, values in block.features.items()}
    result = evaluate(condition.as_filter(), inputs, len(block.positions))
    if result.failed is not None and (failed := arrow.flags(result.failed)).any():
        raise DataError(
            f"where fails on element {block.positions[failed.argmax()]:,}. "
            f"DuckDB says: {messages.printable(messages.shorten(result.error, 300))}\n"
            "To leave such records out, use TRY_CAST or TRY(...)."
        )
    return block.positions[arrow.flags(result.values)]


def where(node: Node, text: str) -> IndexedNode:
    """Reads the features that the condition names, and selects the records for which it is true."""
    if not isinstance(text, str):
        raise ConfigError('where takes a SQL condition in quotes, such as "price > 0". For a function, use filter.')
    records = stored.require_records(node, "where")
    available = stored.stored_features(records)
    try:
        condition = _checked(text, available)
    except ValueError as error:
        raise ConfigError(f"In where, {error}") from None
    features = stored.look_up(records, condition.inputs(available), "where")

    def choose(parent: IndexedNode) -> IndexedNode:
        parts = [_matches(block, condition, features) for block in stored.scan(parent, features)]
        return Select(parent, np.concatenate([np.empty(0, np.int64), *parts]), "where", repr(condition.text))

    return on_fixed_part(records, choose, "where", through=(Concatenate,))
