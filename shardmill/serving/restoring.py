"""Restores what a version was made with: its config, its fitted features, its look-ups and its tokenizers."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pydantic

from shardmill import messages
from shardmill.codec import arrow
from shardmill.errors import ConfigError, DataError
from shardmill.spec.choosing.dependencies import lookup_of, with_inputs
from shardmill.spec.choosing.sections import written_columns
from shardmill.spec.config import Config
from shardmill.spec.features import AnyFeature, Features, in_records, stored_only, tokenized
from shardmill.steps.fit.dates import DateOrderFitter
from shardmill.steps.read.lookup_table import LookupTable
from shardmill.steps.read.lookups import Joiner
from shardmill.steps.read.reading import with_named_ranges
from shardmill.validation.fitted.vocabulary import Vocabularies
from shardmill.validation.tokens.tokenizer import Tokenizers
from shardmill.versions.locate import Version
from shardmill.versions.stored_config import CONFIG, Reading, StoredConfig, read_checked

_ROW_KEYS = ("name", "features", "lookups", "transform", "limits")
"""The keys of a config that bear on a row's values. The others find, choose and arrange rows."""


@dataclass(frozen=True)
class StoredLookups(Joiner):
    """Look-ups whose tables came from a version."""

    tables: dict[str, LookupTable]

    def _table(self, name: str) -> LookupTable:
        return self.tables[name]


class Restored(NamedTuple):
    config: Config
    """It has only the features and look-ups that are needed, and only the chosen features are stored."""
    stored: StoredConfig
    lookups: StoredLookups
    vocabularies: Vocabularies
    tokenizers: Tokenizers
    written_columns: list[str]
    """The columns that the config names, even for features that are not needed."""


def _needs_rebuilding(version: Version, lacks: str) -> ConfigError:
    return ConfigError(
        f"{messages.path(version.folder)} was built by an earlier release, and does not record {lacks}.\n"
        "Build it again, with --force."
    )


def _config_of(stored: StoredConfig, version: Version) -> Config:
    try:
        return Config.model_validate({key: stored.config[key] for key in _ROW_KEYS if key in stored.config})
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise DataError(
            f"This Shardmill cannot use the config of {messages.path(version.folder)} "
            f"({'.'.join(map(str, first['loc']))}: {first['msg']}).\nUpgrade Shardmill, or build the dataset again."
        ) from None


def _from_run_record(version: Version) -> tuple[StoredConfig, Config]:
    """Makes up for a missing config.json from run.json, which has the recipe and says in words what was inferred."""
    record = version.run_record()
    keys, detected = record.get("recipe", {}).get("config"), record.get("detected", [])
    if not keys or "features" not in keys:
        raise _needs_rebuilding(version, "its config")
    for key, lacks in {"lookups": "its look-up tables", "transform": "what its `transform` was given"}.items():
        if key in keys:
            raise _needs_rebuilding(version, lacks)
    marks = {source.get("decimal") for source in keys.get("sources", ())} - {None}
    marks |= {"," for line in detected if line.endswith("decimal commas.")}
    stored = StoredConfig(config=keys, reading=Reading(decimal=marks.pop() if len(marks) == 1 else None))
    config = _config_of(stored, version)
    for name, feature in config.features.items():
        if DateOrderFitter.is_needed(feature):
            found = (order for order in ("day-first", "month-first") if f"feature {name!r}: {order} dates." in detected)
            config.features[name] = feature.model_copy(update={"format": next(found, "iso")})
    return stored, config


def _read_config(version: Version) -> tuple[StoredConfig, Config]:
    if CONFIG not in version.manifest.files:
        return _from_run_record(version)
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
    for name, feature in with_named_ranges(features).items():
        if name not in reading.ranges and not lookup_of(name, feature, config):
            raise _needs_rebuilding(version, f"which columns are in the range of feature {name!r}")
    return features


def _read_table(version: Version, file: str) -> pa.RecordBatch:
    return arrow.as_batch(pa.ipc.open_file(read_checked(version, file)).read_all())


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
        name: LookupTable(name, lookup.key, _read_table(version, stored.lookups[name]), is_legacy)
        for name, lookup in lookups.items()
    }
    vocabularies, tokenizers = Vocabularies(version.folder), Tokenizers(version.folder)
    for feature in stored_only(features).values():
        if feature.vocabulary_options:
            vocabularies.of(feature)
    for name, tokens in tokenized(features).items():
        tokenizers.of(name, tokens)
    return Restored(config, stored, StoredLookups(config, tables), vocabularies, tokenizers, written)
