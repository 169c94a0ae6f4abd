"""manifest.json, the reproducible description of one version. docs/contributing/format.md defines it."""

from __future__ import annotations

import json
import os
import posixpath
from collections import Counter
from typing import Annotated, Any

import numpy as np
import pydantic
import xxhash

from shardmill import messages, storage
from shardmill.errors import DataError, DataLossError
from shardmill.spec.features import Feature, Features

FORMAT_VERSION = 1
INDEXES = "index"
INPUTS = "inputs.jsonl"
MANIFEST = "manifest.json"
REJECTS = "rejects.jsonl"
RUN = "run.json"
STATISTICS = "statistics.json"

INDEX_DTYPE = np.dtype("<i8")
"""The type of the offsets in a shard's index."""

FileName = Annotated[str, pydantic.Field(pattern=r"^\w[\w.-]*$")]


class _Entry(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(defer_build=True, ser_json_inf_nan="strings")


class Shard(_Entry):
    path: FileName
    records: pydantic.NonNegativeInt
    bytes: pydantic.NonNegativeInt
    crc32c: str
    xxh3_128: str

    @property
    def index_path(self) -> str:
        return index_path(self.path)

    @property
    def lengths_path(self) -> str:
        return lengths_path(self.path)

    @property
    def lineage_path(self) -> str:
        return lineage_path(self.path)

    @property
    def members_path(self) -> str:
        return members_path(self.path)


class Split(_Entry):
    records: int
    tokens: dict[str, int] = pydantic.Field(default_factory=dict)
    """The total of each `tokens` feature."""
    truncated: dict[str, int] = pydantic.Field(default_factory=dict)
    """The records that were cut short, for each feature that has `too_long: truncate`."""
    shards: list[Shard]


class SourceEntry(_Entry):
    """One file, or one folder of images."""

    path: str
    format: str
    files: int
    bytes: int
    rows: int
    xxh3_128: str


class Matches(_Entry):
    """How many rows were looked up in one table, and how many of them were found."""

    rows: int
    matched: int

    def __str__(self) -> str:
        return f"{self.matched:,} of {self.rows:,} rows ({self.matched / max(self.rows, 1):.1%})"


class Manifest(_Entry):
    format_version: int
    name: str
    fingerprint: str
    features: dict[str, Feature]
    key: list[str]
    split_by: list[str]
    shuffle: bool
    seed: int
    compression: str
    lineage: bool = False
    rows_read: int
    rows_kept: int | None = None
    """The rows that the records hold, if each record is a group of them."""
    rejected: int
    dropped: dict[str, int] = pydantic.Field(default_factory=dict)
    """The rows that each of the config's rules left out."""
    dropped_where: dict[str, int] = pydantic.Field(default_factory=dict)
    """Those of `where`, by the first of its named conditions that each failed."""
    records_by_source: dict[str, int] = pydantic.Field(default_factory=dict)
    """The records of each source that has a `name`."""
    lookups: dict[str, Matches] = pydantic.Field(default_factory=dict)
    sources: list[SourceEntry]
    splits: dict[str, Split]
    files: dict[FileName, str] = pydantic.Field(default_factory=dict)
    """The XXH3-128 of config.json, of each look-up's table, and of each tokenizer."""

    @property
    def records(self) -> int:
        return sum(split.records for split in self.splits.values())

    @property
    def truncated(self) -> dict[str, int]:
        """The records of all splits that each feature cut short."""
        counts: Counter[str] = Counter()
        for split in self.splits.values():
            counts.update(split.truncated)
        return dict(counts)

    def to_json(self) -> str:
        return self.model_dump_json(indent=2, exclude_defaults=True) + "\n"


def index_path(shard_path: str) -> str:
    return posixpath.join(INDEXES, shard_path.partition(".")[0] + ".index")


def lengths_path(shard_path: str) -> str:
    return posixpath.join(INDEXES, shard_path.partition(".")[0] + ".lengths")


def lineage_path(shard_path: str) -> str:
    return posixpath.join(INDEXES, shard_path.partition(".")[0] + ".lineage")


def members_path(shard_path: str) -> str:
    return posixpath.join(INDEXES, shard_path.partition(".")[0] + ".members")


def describe_features(features: Features) -> dict[str, Any]:
    """Converts features to JSON data. Defaults are left out, so a new option changes no fingerprint."""
    return {name: json.loads(feature.model_dump_json(exclude_defaults=True)) for name, feature in features.items()}


def fingerprint(features: Features, splits: dict[str, Split]) -> str:
    """Hashes a version's features and the checksums of its shards."""
    shards = {shard.path: shard.xxh3_128 for split in splits.values() for shard in split.shards}
    content = {"features": describe_features(features), "shards": shards}
    return xxhash.xxh3_128_hexdigest(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())


def read_manifest(folder: str) -> Manifest:
    """Reads a version's manifest. Raises DataLossError if it is damaged, and DataError if its format is newer."""
    path = os.path.join(folder, MANIFEST)
    try:
        data = json.loads(storage.read(path))
        version = data.get("format_version") if isinstance(data, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise DataError(
                f"{messages.path(path)} is in format {version}, and this Shardmill reads up to "
                f"{FORMAT_VERSION}. Upgrade Shardmill."
            )
        return Manifest.model_validate(data)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except ValueError as error:
        problem = str(error)
    raise DataLossError(f"{messages.path(path)} is damaged ({problem}). Copy or build the dataset again.")
