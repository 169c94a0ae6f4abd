"""Holds a build to what the output folder remembers: its fitted values, the meanings of its ids, and its splits."""

from __future__ import annotations

from dataclasses import replace

from shardmill.spec.config import Config
from shardmill.steps.fit.memory import Memory
from shardmill.steps.fit.templates import with_templates
from shardmill.steps.fit.tokenizers import find_tokenizers
from shardmill.steps.remember.fitted import recall_fitted
from shardmill.steps.remember.ids import require_same_ids
from shardmill.steps.remember.splits import keep_splits
from shardmill.versions.history import History
from shardmill.versions.output import Output


def recall(config: Config, refit: bool) -> tuple[Config, Memory]:
    """Finds what a build goes on from. The config that it returns knows which features the output folder hashes.

    Raises ConfigError if an id would change its meaning or a row its split, unless the user has allowed that.
    """
    past = History(Output(config.output_folder)).past()
    may_change = refit or bool(config.checks and config.checks.allow_spec_change)
    followed = () if refit else past
    memory, (tokens, paths) = recall_fitted(config, followed, may_change), find_tokenizers(config, followed)
    memory = with_templates(replace(memory, features=memory.features | tokens, tokenizer_paths=paths), config, followed)
    if not may_change:
        require_same_ids(config, memory, past)
    return keep_splits(config, past, may_change), memory
