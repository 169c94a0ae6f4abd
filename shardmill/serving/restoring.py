"""Restores what a version was made with: its config, its fitted features, its look-ups and its tokenizers."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import pydantic

from shardmill import messages
from shardmill.codec import arrow
from shardmill.errors import ConfigError, DataError
from shardmill.spec.choosing.dependencies import lookup_of, with_inputs
from shardmill.spec.choosing.sections import written_columns
from shardmill.spec.config import Config
from shardmill.spec.features import AnyFeature, Features, in_records, stored_only, tokenized
from shardmill.spec.marks import Affects, marked
from shardmill.steps.read.lookup_table import LookupTable
from shardmill.steps.read.lookups import LookupJoiner
from shardmill.steps.read.reading import with_named_ranges
from shardmill.validation.fitted.vocabulary import Vocabularies
from shardmill.validation.tokens.tokenizer import Tokenizers
from shardmill.versions.locate import Version
from shardmill.versions.stored_config import CONFIG, Reading, StoredConfig, read_checked


class Restored(NamedTuple):
    config: Config
    """It has only the features and look-ups that are needed, and only the chosen features are stored."""
    stored: StoredConfig
    lookups: LookupJoiner
    vocabularies: Vocabularies
    tokenizers: Tokenizers
    written_columns: list[str]
    """The columns that the config names, even for features that are not needed."""


def _config_of(stored: StoredConfig, version: Version) -> Config:
    try:
        return Config.model_validate(
            {key: stored.config[key] for key in marked(Config, Affects.VALUES) if key in stored.config}
        )
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise DataError(
            f"This Shardmill cannot use the config of {messages.path(version.folder)} "
            f"({'.'.join(map(str, first['loc']))}: {first['msg']}).\nUpgrade Shardmill, or build the dataset again."
        ) from None


def _from_recipe(version: Version) -> tuple[StoredConfig, Config]:
    """Makes up for a missing config.json with the recipe in run.json. That is enough if the build inferred nothing."""
    record = version.run_record()
    stored = StoredConfig.from_recipe(record.get("recipe", {}))
    config = stored and _config_of(stored, version)
    if (
        not stored
        or not config
        or record.get("detected")
        or config.lookups
        or config.transform
        or with_named_ranges(config.features)
    ):
        raise ConfigError(
            f"{messages.path(version.folder)} was built by an earlier release, and does not record how its rows were "
            "read.\nBuild it again, with --force. It can still be read as it is."
        )
    marks = {source.get("decimal") for source in stored.config.get("sources", ())} - {None}
    stored.reading.decimal = marks.pop() if len(marks) == 1 else None
    return stored, config


def _read_config(version: Version) -> tuple[StoredConfig, Config]:
    if CONFIG not in version.manifest.files:
        return _from_recipe(version)
    stored = StoredConfig.model_validate_json(read_checked(version, CONFIG))
    if "transform" in stored.config and not stored.transform:
        stored.transform = version.run_record().get("recipe", {}).get("transform", {})
    return stored, _config_of(stored, version)


def _fitted(declared: AnyFeature, in_manifest: AnyFeature) -> AnyFeature:
    """Joins what the manifest knows of a feature to the options that it leaves out, which say how to read a source."""
    left_out = [key for key, field in type(declared).model_fields.items() if field.exclude]
    return in_manifest.model_copy(update={key: getattr(declared, key) for key in left_out})


def _needed_features(config: Config, chosen: Collection[str], version: Version, reading: Reading) -> Features:
    """Picks out the chosen features, and those that they are computed from."""
    needed, features = with_inputs(chosen, config.features), {}
    for name, declared in config.features.items():
        if name in needed:
            feature = _fitted(declared, version.manifest.features[name]) if declared.store else declared
            partner = feature.same_length_as if feature.same_length_as in needed else None
            column = tuple(reading.ranges[name]) if name in reading.ranges else feature.column
            features[name] = feature.model_copy(
                update={"store": name in chosen, "same_length_as": partner, "column": column}
            )
    return features


def restore(version: Version, chosen: Collection[str]) -> Restored:
    """Reads all that some of a version's features need. It is read now, since the version may be pruned."""
    stored, config = _read_config(version)
    makers = [name for name, feature in config.features.items() if in_records({name: feature}).keys() & {*chosen}]
    features = _needed_features(config, makers, version, stored.reading)
    if is_legacy := stored.encoder < 3:
        features = {name: feature.as_legacy() for name, feature in features.items()}
    written = [column for name, feature in config.features.items() for column in written_columns(name, feature)]
    used = {lookup_of(name, feature, config) for name, feature in features.items()}
    lookups = {name: lookup for name, lookup in config.lookups.items() if config.transform or name in used}
    config = config.model_copy(update={"features": features, "lookups": lookups})
    tables = {
        name: LookupTable(name, lookup.key, arrow.from_file(read_checked(version, stored.lookups[name])), is_legacy)
        for name, lookup in lookups.items()
    }
    vocabularies, tokenizers = Vocabularies(version.folder), Tokenizers(version.folder)
    for feature in stored_only(features).values():
        if feature.vocabulary_options:
            vocabularies.of(feature)
    for name, tokens in tokenized(features).items():
        tokenizers.of(name, tokens)
    return Restored(config, stored, LookupJoiner(config, tables=tables), vocabularies, tokenizers, written)
