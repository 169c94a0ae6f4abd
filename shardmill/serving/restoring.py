"""Restores what a version was made with: its config, its fitted features, its look-ups and its tokenizers."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pydantic

from shardmill import messages
from shardmill.codec import arrow
from shardmill.errors import ConfigError, DataError
from shardmill.reader.opening import select_features
from shardmill.serving.lookups import replacement, require_lookups
from shardmill.spec.choosing.dependencies import framed, inputs_of, lookup_of, with_inputs
from shardmill.spec.choosing.sections import written_columns
from shardmill.spec.config import Config
from shardmill.spec.features import AnyFeature, Features, in_records, stored_only, tokenized
from shardmill.spec.frames import Future
from shardmill.spec.marks import Affects, marked
from shardmill.sql.expression import parse_expression
from shardmill.steps.read.lookup_table import LookupTable
from shardmill.steps.read.lookups import LookupJoiner
from shardmill.steps.read.reading import with_named_ranges
from shardmill.validation.fitted.vocabulary import Vocabularies
from shardmill.validation.tokens.tokenizer import Tokenizers
from shardmill.versions.locate import Version
from shardmill.versions.stored_config import CONFIG, Reading, StoredConfig, read_checked


class Restored(NamedTuple):
    config: Config
    """It has every feature as it was fitted, and only the look-ups that are needed."""
    features: Features
    """Those that are needed. Only the chosen ones are stored."""
    stored: StoredConfig
    lookups: LookupJoiner
    vocabularies: Vocabularies
    tokenizers: Tokenizers
    written_columns: list[str]
    """The columns that the config names, even for features that are not needed."""

    def narrowed(self, names: Iterable[str], features: Features) -> Restored:
        """Keeps some of `features`, with those that they are computed from."""
        return self._replace(features=_with_inputs(names, features))


def _with_inputs(names: Iterable[str], features: Features) -> Features:
    needed = with_inputs(names, features)
    return {
        name: feature if feature.same_length_as in needed else feature.model_copy(update={"same_length_as": None})
        for name, feature in features.items()
        if name in needed
    }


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


def _fitted(declared: AnyFeature, in_manifest: AnyFeature, is_grouped: bool) -> AnyFeature:
    """Joins what the manifest knows of a feature to the options that it leaves out, which say how to read a source."""
    left_out = [key for key, field in type(declared).model_fields.items() if field.exclude]
    left_out += ["shape"] * (declared.dimensions != in_manifest.dimensions and is_grouped)
    return in_manifest.model_copy(update={key: getattr(declared, key) for key in left_out})


def _as_built(
    config: Config, chosen: Collection[str], version: Version, reading: Reading
) -> Iterator[tuple[str, AnyFeature]]:
    """Yields each feature as the build read and fitted it, but stored only if it is chosen."""
    for name, declared in config.features.items():
        feature = _fitted(declared, version.manifest.features[name], bool(config.group)) if declared.store else declared
        column = tuple(reading.ranges[name]) if name in reading.ranges else feature.column
        yield name, feature.model_copy(update={"store": name in chosen, "column": column})


def _ordering_features(config: Config, needed: Features) -> list[str]:
    """Names the features that it takes to choose and order the rows of a frame or a group."""
    if not config.group and not framed(needed):
        return []
    names = [*(config.group.by if config.group else ()), *filter(None, [config.time])]
    return [*names, *(inputs_of(config.where, config.features) if config.where else ())]


def _chosen(names: Sequence[str] | None, config: Config, version: Version) -> list[str]:
    """Checks the names that were asked for. The default leaves out those that only the future can tell."""
    features = config.features
    future = {name for name, frame in framed(features).items() if isinstance(frame, Future)}
    unknowable = {name for name in features if future and future & with_inputs([name], features)}
    chosen = list(select_features(version, names))
    if names is not None and (asked := unknowable.intersection(chosen)):
        raise ConfigError(
            f"{messages.quote(min(asked))} comes from a row's `future`, which a new row does not have yet. "
            f"Leave it out."
        )
    return [name for name in chosen if name not in unknowable]


def restore(version: Version, names: Sequence[str] | None, tables: Mapping[str, Any]) -> tuple[Restored, Features]:
    """Reads all that some of a version's features need. It is read now, since the version may be pruned.

    `tables` take the place of the version's own look-ups. It also returns those features as the records have them.
    """
    stored, config = _read_config(version)
    if "where" in stored.config and (config.group or framed(config.features)):
        config = config.model_copy(update={"where": parse_expression(stored.config["where"])})
    chosen = _chosen(names, config, version)
    makers = [name for name, feature in config.features.items() if in_records({name: feature}).keys() & {*chosen}]
    every = dict(_as_built(config, makers, version, stored.reading))
    if is_legacy := stored.encoder < 3:
        every = {name: feature.as_legacy() for name, feature in every.items()}
    features = _with_inputs([*makers, *_ordering_features(config, _with_inputs(makers, every))], every)
    written = [column for name, feature in config.features.items() for column in written_columns(name, feature)]
    used = {lookup_of(name, feature, config) for name, feature in features.items()}
    require_lookups(tables, config)
    lookups = {name: lookup for name, lookup in config.lookups.items() if config.transform or name in used}
    config, joined = config.model_copy(update={"features": every, "lookups": lookups}), {}
    for name, lookup in lookups.items():
        batch = arrow.from_file(read_checked(version, stored.lookups[name]))
        joined[name] = (
            replacement(name, tables[name], batch.schema, config)
            if name in tables
            else LookupTable(name, lookup, batch, is_legacy)
        )
    vocabularies, tokenizers = Vocabularies(version.folder), Tokenizers(version.folder)
    for feature in stored_only(features).values():
        if feature.vocabulary_options:
            vocabularies.of(feature)
    for name, tokens in tokenized(features).items():
        (tokenizers.of_chat if tokens.chat else tokenizers.of)(name, tokens)
    restored = Restored(
        config, features, stored, LookupJoiner(config, tables=joined), vocabularies, tokenizers, written
    )
    return restored, {name: version.manifest.features[name] for name in chosen}
