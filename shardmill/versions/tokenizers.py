"""The copies of tokenizer.json that a version keeps, and of each tokenizer's chat template."""

from __future__ import annotations

import xxhash

from shardmill import messages, storage
from shardmill.errors import AGAIN, DataLossError
from shardmill.spec.features.tokens import Tokens

NAME_PATTERN = r"tokenizer-[0-9a-f]{32}\.json"


def file_name(checksum: str | None) -> str:
    return f"tokenizer-{checksum}.json"


def read_stored(folder: str, checksum: str | None) -> bytes:
    """Reads a tokenizer from a version's folder. Raises DataLossError unless it has that checksum."""
    path = storage.join(folder, file_name(checksum))
    content = storage.read_if_there(path)
    if content is None or xxhash.xxh3_128_hexdigest(content) != checksum:
        raise DataLossError(f"{messages.path(path)} is missing or damaged. {AGAIN}")
    return content


TOKENIZERS = "tokenizers"
"""The key in a recipe that holds the checksum of each tokenizer, by its name in the config."""


def template_key(feature: Tokens) -> str:
    """Names a feature's template among the tokenizers of a recipe."""
    return f"{feature.template or 'the chat template'} with {feature.tokenizer}"
