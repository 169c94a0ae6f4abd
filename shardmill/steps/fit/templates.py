"""Finds each chat's template when a build is launched, and checks that it can serve."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from dataclasses import replace

import xxhash

from shardmill import messages, storage
from shardmill.errors import ConfigError
from shardmill.spec.config import Config
from shardmill.spec.features import tokenized
from shardmill.spec.features.tokens import HUB, Tokens
from shardmill.steps.fit.memory import Memory
from shardmill.steps.fit.tokenizers import download, kept_copy
from shardmill.validation.chats.process import ask
from shardmill.validation.chats.template import ChatTemplate
from shardmill.versions.past import PastVersion
from shardmill.versions.tokenizers import template_key

_CONFIGS = ("special_tokens_map.json", "tokenizer_config.json")
_TEMPLATES = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}


def _published(folder: str) -> ChatTemplate:
    """Gathers the templates and the special tokens from a model's files, as Transformers does."""

    def read(name: str) -> bytes | None:
        return storage.read_if_there(storage.join(folder, name))

    settings = {key: value for name in _CONFIGS for key, value in json.loads(read(name) or "{}").items()}
    listed = settings.get("chat_template") or []
    sources = {"default": listed} if isinstance(listed, str) else {item["name"]: item["template"] for item in listed}
    sources |= {name: content.decode("utf-8-sig") for name, file in _TEMPLATES.items() if (content := read(file))}
    tokens = {
        key: value.get("content") if isinstance(value, dict) else value for key, value in sorted(settings.items())
    }
    variables = {key: value for key, value in tokens.items() if key.endswith("_token") and isinstance(value, str)}
    return ChatTemplate(sources.get("default", ""), sources.get("tool_use"), variables)


def _of_tokenizer(feature: Tokens, path: str, past: Iterable[PastVersion]) -> ChatTemplate:
    written = str(feature.tokenizer)
    if not written.startswith(HUB):
        return _published(os.path.dirname(path))
    if kept := kept_copy(template_key(feature), past):
        return ChatTemplate.from_json(storage.read(kept))
    return _published(download(written, [*reversed(_CONFIGS), *_TEMPLATES.values()]))


def _find(feature: Tokens, path: str, config: Config, past: Iterable[PastVersion]) -> ChatTemplate:
    """Raises ValueError. `path` is where its tokenizer.json is."""
    template = _of_tokenizer(feature, path, past)
    if feature.template:
        if (content := storage.read_if_there(config.locate(feature.template))) is None:
            raise ValueError(f"there is no {messages.path(config.locate(feature.template))}.\nCorrect `template`.")
        template = template._replace(default=content.decode("utf-8-sig"), tool_use=None)
    if not template.default:
        raise ValueError(
            "its tokenizer has no chat template.\n"
            "Use the instruct model's tokenizer, or name a Jinja file with `template`."
        )
    if not template.variables and (used := re.search(r"\b[be]os_token\b", template.default)):
        raise ValueError(
            f"its template uses {used[0]}, which nothing defines.\n"
            f"Put the model's {_CONFIGS[1]} beside its tokenizer.json."
        )
    if ask(template, config.date, "ignores_tools", bool(feature.tools)):
        raise ValueError(
            "its template ignores `tools`, so the model would not see them.\n"
            "Remove `tools`, or name a `template` that shows them."
        )
    return template


def with_templates(memory: Memory, config: Config, past: Iterable[PastVersion]) -> Memory:
    """Adds the template of each chat. One from the hub is fetched only if no past version has kept it."""
    features, templates = dict(memory.features), {}
    for name, feature in tokenized(memory.features).items():
        if feature.chat:
            try:
                content = _find(feature, memory.tokenizer_paths[str(feature.checksum)], config, past).to_json()
            except ValueError as error:
                raise ConfigError(f"Feature {name!r} is a chat, but {error}") from None
            templates[checksum := xxhash.xxh3_128_hexdigest(content)] = content
            features[name] = feature.model_copy(update={"template_checksum": checksum})
    return replace(memory, features=features, templates=templates)
