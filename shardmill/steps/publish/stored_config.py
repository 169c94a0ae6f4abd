"""Writes the config and the look-up tables into a version, which then needs nothing else to encode new rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import xxhash

from shardmill.codec import arrow
from shardmill.spec.config import Config
from shardmill.spec.features import AnyFeature, Features, tokenized
from shardmill.steps.freshness.recipe import Recipe, resolved
from shardmill.steps.read.lookups import Lookups
from shardmill.versions import tokenizers
from shardmill.versions.draft import Draft
from shardmill.versions.stored_config import CONFIG, Reading, StoredConfig, lookup_file


def _with_inferred(declared: AnyFeature, fitted: AnyFeature) -> AnyFeature:
    """Fills in the options that the manifest leaves out, such as the order of dates. It has the others."""
    left_out = [key for key, field in type(declared).model_fields.items() if field.exclude]
    return declared.model_copy(update={key: getattr(fitted, key) for key in left_out})


def _as_written(config: Config, fitted: Features) -> dict[str, Any]:
    """Turns a config into JSON data, with the keys that a config file would have."""
    features = {name: _with_inferred(feature, fitted[name]) for name, feature in config.features.items()}
    keys = resolved(config.model_copy(update={"features": features}))
    for key in keys.keys() & {
        "splits",
        "lookups",
        "exclude",
    }:  # Their order decides nothing, so a change of it is not built.
        keys[key] = dict(sorted(keys[key].items()))
    for section in (*keys.get("lookups", {}).values(), *keys.get("exclude", {}).values()):
        section |= section.pop("table") | ({"from": section.pop("from_")} if "from_" in section else {})
    return keys


def _files(
    config: Config, recipe: Recipe, fitted: Features, reading: Reading, lookups: Lookups
) -> Iterator[tuple[str, bytes]]:
    files = {name: lookup_file(index) for index, name in enumerate(sorted(config.lookups))}
    stored = StoredConfig.from_recipe(recipe)
    assert stored is not None
    stored.config, stored.reading, stored.lookups = _as_written(config, fitted), reading, files
    yield CONFIG, stored.to_json().encode()
    for name, file in files.items():
        yield file, arrow.to_file(lookups.used_columns(name))


def store_config(
    config: Config, recipe: Recipe, fitted: Features, reading: Reading, lookups: Lookups, draft: Draft
) -> dict[str, str]:
    """Writes config.json and a file for each look-up. Returns their checksums, and the tokenizers', by name."""
    checksums = {
        tokenizers.file_name(item): item for feature in tokenized(fitted).values() for item in feature.checksums
    }
    for name, content in _files(config, recipe, fitted, reading, lookups):
        with draft.create(name) as file:
            file.write(content)
        checksums[name] = xxhash.xxh3_128_hexdigest(content)
    return checksums
