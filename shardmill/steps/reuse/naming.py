"""Makes the cache's key for a Block, and the digest of the settings that its work depends on.

Equal inputs that get different hashes only cost the work again. Different inputs must never get the same hash.
"""

from __future__ import annotations

import importlib.metadata
import io
import json
import pickle
import platform

import xxhash

import shardmill
from shardmill.sources import FORMATS
from shardmill.sources.columnar.batches import BatchFormat
from shardmill.sources.folders.file_rows import FileRowsFormat
from shardmill.sources.records.tfrecord import TfrecordFormat
from shardmill.sources.records.webdataset import WebdatasetFormat
from shardmill.sources.textual.chunking import LineFormat
from shardmill.spec.choosing.dependencies import reading_uses_date
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.steps.freshness.recipe import Recipe, resolved
from shardmill.steps.read.blocks import Block, chunk_of
from shardmill.steps.rules import checked_features

_PACKS = 5
"""Raise it whenever a step yields something else for the same Block, or a type in a pack gains or loses a field."""

_SELF_CONTAINED = (LineFormat, BatchFormat, TfrecordFormat, FileRowsFormat, WebdatasetFormat)
"""The formats whose chunks either hold their rows or have a checksum of them, and whose parsers read nothing else."""


def _digest(facts: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(facts).encode())


def digest_build(config: Config, recipe: Recipe) -> str:
    """Hashes the settings that are known when a build is launched."""
    versions = [
        shardmill.__version__,
        platform.python_version(),
        *map(importlib.metadata.version, ("numpy", "pyarrow")),
    ]
    recipe = recipe if reading_uses_date(config) else recipe | {"date": None}
    return _digest([_PACKS, versions, recipe, config.folder, checked_features(config)])


def digest_settings(build: str, features: Features, step: object) -> str:
    """Adds the features as they were fitted, and JSON data that says which step does the work."""
    return _digest([build, resolved(features), step])


def name_block(block: Block, config: Config) -> bytes | None:
    """Hashes a Block's rows, their files and lines, and how they are parsed, but not their numbers among all rows.

    Returns None for a format whose rows cannot be known without parsing them.
    """
    placed = chunk_of(block)
    kind = FORMATS.get(config.sources[placed.source].format)
    if kind is None or not issubclass(kind, _SELF_CONTAINED):
        return None
    pickler = pickle.Pickler(file := io.BytesIO(), protocol=5)
    pickler.fast = True  # So that it spells values alone, and not which of them are the same object.
    pickler.dump((placed.source, placed.chunk, placed.content and xxhash.xxh3_128_digest(placed.content.view())))
    return xxhash.xxh3_128_digest(file.getvalue())
