"""The files that hold a version's vocabularies. docs/contributing/format.md defines them."""

from __future__ import annotations

import itertools
import os

import numpy as np
import xxhash

from shardmill import messages, storage
from shardmill.codec.data import Buffer, Integers
from shardmill.errors import AGAIN, ConfigError, DataLossError
from shardmill.spec.features import Features
from shardmill.spec.features.base import BaseFeature
from shardmill.versions.locate import Version

NUMBER = np.dtype("<i8")
"""The type of the count and the offsets, and of each value of an int64 feature."""

_HIGHEST_FIRST_ID = 1 << 24

NAME_PATTERN = r"vocabulary-[0-9a-f]{32}\.bin"


def file_name(checksum: str | None) -> str:
    return f"vocabulary-{checksum}.bin"


def file_names(features: Features) -> set[str]:
    return {file_name(feature.fitted_values.checksum) for feature in features.values() if feature.vocabulary_options}


def file_parts(data: Buffer, offsets: Integers) -> tuple[list[Buffer], str]:
    """Makes the content of a file, and its checksum, from the values of the ids from 1 on."""
    parts: list[Buffer] = [
        np.array([len(offsets) - 1], NUMBER).view(np.uint8),
        offsets.astype(NUMBER, copy=False).view(np.uint8),
        data,
    ]
    digest = xxhash.xxh3_128()
    for part in parts:
        digest.update(memoryview(part))
    return parts, digest.hexdigest()


def read_values(folder: str, feature: BaseFeature) -> tuple[memoryview, Integers]:
    """Reads the bytes of a feature's values, and the offsets between them. Raises DataLossError."""
    checksum = feature.fitted_values.checksum
    path = os.path.join(folder, file_name(checksum))
    content = storage.read_if_there(path)
    if content is None or xxhash.xxh3_128_hexdigest(content) != checksum:
        raise DataLossError(f"{messages.path(path)} is missing or damaged. {AGAIN}")
    count = int(np.frombuffer(content, NUMBER, 1)[0])
    offsets = np.frombuffer(content, NUMBER, count + 1, NUMBER.itemsize)
    return memoryview(content)[(count + 2) * NUMBER.itemsize :], offsets


def _values_by_id(folder: str, feature: BaseFeature) -> list[str | int | None]:
    """Lists a vocabulary's values, with None for the id 0."""
    data, offsets = read_values(folder, feature)
    if feature.stored_as == "int64":
        return [None, *np.frombuffer(data, NUMBER).tolist()]
    bounds = offsets.tolist()
    return [None, *(str(data[start:end], "utf-8") for start, end in itertools.pairwise(bounds))]


def vocabulary_of(version: Version, name: str) -> list[str | int | None]:
    """Lists what each id of a vocabulary or a label stands for. Raises ConfigError."""
    features = version.manifest.features
    having = [
        item for item, feature in features.items() if feature.vocabulary_options or feature.class_names is not None
    ]
    if name not in having:
        suggestion = messages.suggest(name, having)
        raise ConfigError(f"{messages.quote(name)} is neither a feature with a `vocabulary` nor a label. {suggestion}")
    feature = features[name]
    if feature.class_names is None:
        return _values_by_id(version.folder, feature)
    if not 0 <= feature.first_class_id <= _HIGHEST_FIRST_ID:
        raise ConfigError(
            f"The ids of {name!r} cannot index a list. Take its `classes` and `first_id` from `manifest`."
        )
    return [*itertools.repeat(None, feature.first_class_id), *feature.class_names]
