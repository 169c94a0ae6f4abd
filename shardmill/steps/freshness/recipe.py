"""A recipe is everything but the data that decides a version: the config, the `transform`, and the encoder."""

from __future__ import annotations

import importlib.metadata
import json
import unicodedata
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import PIL
import pydantic
import xxhash

from shardmill.media import sound_files
from shardmill.spec.choosing.dependencies import DATE, expressions_of, inputs_of
from shardmill.spec.config import Config
from shardmill.spec.features import Image, tokenized
from shardmill.spec.features.audio import Audio
from shardmill.spec.marks import Affects, Is, find_marked, marked
from shardmill.steps.read.lookups import Lookups
from shardmill.steps.usercode.transform import UserTransform
from shardmill.validation.chats.template import ChatTemplate
from shardmill.validation.tokens.library import require_library
from shardmill.versions.tokenizers import TOKENIZERS, template_key

if TYPE_CHECKING:
    from shardmill.steps.fit.memory import Memory

Recipe = dict[str, Any]


ENCODER = 3
"""Raise it whenever the same sources and config could give other records or rejects than before."""


def resolved(value: Any) -> Any:
    """Turns a config, or a part of one, into JSON data, without keys that affect nothing or are at a default."""
    if isinstance(value, pydantic.BaseModel):
        given, left_out = {}, marked(type(value), Affects.NOTHING)
        for name, field in type(value).model_fields.items():
            item, default = getattr(value, name), field.get_default(call_default_factory=True)
            is_default = item == default and type(item) is type(default)
            if name not in left_out and not is_default:
                given[name] = resolved(item)
        return given
    if isinstance(value, dict):
        return {name: resolved(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(resolved, value))
    return value if value is None or isinstance(value, int | str) else str(value)


def keys_affecting(what: Affects, config: Config) -> dict[str, Any]:
    """Picks out the keys of a config that affect one thing, as `resolved` gives them. Those at a default are None."""
    keys = resolved(config)
    return {name: keys.get(name) for name in marked(Config, what)}


def differing_keys(old: Any, new: Any, above: str = "") -> Iterator[str]:
    """Names the dotted keys at which two results of `resolved` differ.

    >>> list(differing_keys({"seed": 1, "dedupe": {"by": ["id"]}}, {"seed": 1, "dedupe": {"keep": "last"}}))
    ['dedupe.by', 'dedupe.keep']
    """
    if isinstance(old, list) and isinstance(new, list) and above == "sources" and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from differing_keys(old.get(key), new.get(key), f"{above}.{key}" if above else key)
    elif json.dumps(old, sort_keys=True) != json.dumps(new, sort_keys=True):  # Python takes True for 1.
        yield above


def encoder_of(config: Config) -> dict[str, Any]:
    """Gives the versions of the code that decides this config's bytes."""
    encoder: dict[str, Any] = {"shardmill": ENCODER}
    if any(isinstance(feature, Image) for feature in config.features.values()):
        encoder["pillow"] = PIL.__version__
    if any(isinstance(feature, Audio) for feature in config.features.values()):
        encoder["libsndfile"] = sound_files.require("soundfile").__libsndfile_version__
        encoder["soxr"] = sound_files.require("soxr").__version__
    if config.compression == "gzip":
        encoder["deflate"] = importlib.metadata.version("deflate")
    if config.compression == "zlib":
        encoder["zlib"] = zlib.ZLIB_RUNTIME_VERSION
    if any(expressions_of(config)):
        encoder["duckdb"] = importlib.metadata.version("duckdb")
    if tokenized(config.features):
        encoder["tokenizers"] = require_library().__version__
    if any(feature.chat for feature in tokenized(config.features).values()):
        encoder["jinja2"] = importlib.metadata.version("jinja2")
    if config.exclude or (config.dedupe and config.dedupe.near):
        encoder["unicode"] = unicodedata.unidata_version
    return encoder


def recipe_of(config: Config, transform: UserTransform | None, lookups: Lookups, memory: Memory) -> Recipe:
    """Makes a build's recipe."""
    modules = transform.source() if transform else {}
    digests = {file: xxhash.xxh3_128_hexdigest(source) for file, source in modules.items()}
    recipe = {
        "config": resolved(config) | {"feature_order": list(config.features)},
        "implied": {"splits": config.split_names} | {key: list(item) for key, item in find_marked(config, Is.ORDERED)},
        "transform": digests | (transform.watched if transform else {}),
        "encoder": encoder_of(config),
    }
    if config.hashed:
        recipe["hashed"] = config.hashed
    if memory.borrowed:
        recipe["fit_from"] = {str(config.fit_from): memory.borrowed}
    if tokens := tokenized(memory.features):
        recipe[TOKENIZERS] = {feature.tokenizer: feature.checksum for feature in tokens.values()}
        recipe[TOKENIZERS] |= {template_key(item): item.template_checksum for item in tokens.values() if item.chat}
    if lookups.digests:
        recipe["lookups"] = {path: digest for files in lookups.digests.values() for path, digest in files.items()}
    reads_clock = any(ChatTemplate.from_json(content).reads_clock for content in memory.templates.values())
    if reads_clock or any(DATE in inputs_of(expression, config.features) for expression in expressions_of(config)):
        recipe["date"] = {"_date": str(config.date)}
    return recipe
