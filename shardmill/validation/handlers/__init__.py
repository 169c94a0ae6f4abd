"""A handler for each feature type. `base.py` has their interface."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from shardmill.codec import arrow
from shardmill.codec.data import Column
from shardmill.spec.features import stored_only
from shardmill.spec.features.base import BaseFeature
from shardmill.spec.features.tokens import Tokens
from shardmill.validation.fitted.vocabulary import Vocabularies
from shardmill.validation.handlers.audio import AudioHandler
from shardmill.validation.handlers.base import Handler, Resources
from shardmill.validation.handlers.boxes import BoxesHandler
from shardmill.validation.handlers.chats import ChatHandler
from shardmill.validation.handlers.files import FileHandler, ImageHandler
from shardmill.validation.handlers.labels import LabelHandler
from shardmill.validation.handlers.numbers import BoolHandler, NumberHandler, TimestampHandler
from shardmill.validation.handlers.strings import BytesHandler, StringHandler
from shardmill.validation.handlers.tokens import TokensHandler
from shardmill.validation.validated import Validated

HANDLERS: dict[str, type[Handler[Any]]] = {
    "audio": AudioHandler,
    "bool": BoolHandler,
    "boxes": BoxesHandler,
    "bytes": BytesHandler,
    "float32": NumberHandler,
    "image": ImageHandler,
    "int64": NumberHandler,
    "label": LabelHandler,
    "mask": ImageHandler,
    "raw": NumberHandler,
    "string": StringHandler,
    "timestamp": TimestampHandler,
    "tokens": TokensHandler,
}


def handler_of(name: str, feature: BaseFeature) -> Handler[Any]:
    """Makes a feature's handler. Bytes that have a `path` are files."""
    if isinstance(feature, Tokens) and feature.chat:
        return ChatHandler(name, feature)
    kind = HANDLERS[feature.type]
    return FileHandler(name, feature) if feature.reads_files and kind is BytesHandler else kind(name, feature)


def identity_of(name: str, part: Validated) -> pa.Array:
    return handler_of(name, part.features[name]).identity(part)


def finish_features(part: Validated, resources: Resources) -> None:
    for name, feature in stored_only(part.features).items():
        handler_of(name, feature).finish(part, resources)


def record_columns(part: Validated, vocabularies: Vocabularies) -> dict[str, Column]:
    """Makes what goes into the records. The features must have been finished and fitted."""
    handlers = (handler_of(name, feature) for name, feature in stored_only(part.features).items())
    stored = (item for handler in handlers for item in handler.stored(part, vocabularies).items())
    return {name: arrow.to_column(name, array) for name, array in stored}
