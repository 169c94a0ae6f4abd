"""Finds each feature's tokenizer when a build is launched, and copies it into the draft, where workers read it."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence

import xxhash

from shardmill import messages, storage
from shardmill.errors import ConfigError, DataLossError
from shardmill.sources.files import changed_error
from shardmill.spec.config import Config
from shardmill.spec.features import Features, Tokens, tokenized
from shardmill.spec.features.tokens import HUB
from shardmill.steps.fit.memory import Memory
from shardmill.validation.tokens.library import require_library
from shardmill.validation.tokens.mistakes import likely_mistakes
from shardmill.validation.tokens.tokenizer import Tokenizers, load_tokenizer
from shardmill.versions.draft import Draft
from shardmill.versions.past import PastVersion
from shardmill.versions.tokenizers import TOKENIZERS, file_name, read_stored

_FILE = "tokenizer.json"


def kept_copy(written: str, past: Iterable[PastVersion]) -> str | None:
    """Finds the copy that the last good version kept of a tokenizer."""
    for version in past:
        checksum = not version.is_rolled_back and version.run_record.get("recipe", {}).get(TOKENIZERS, {}).get(written)
        if checksum:
            with contextlib.suppress(DataLossError):
                read_stored(version.folder, checksum)
                return storage.join(version.folder, file_name(checksum))
    return None


def download(written: str, files: Sequence[str]) -> str:
    """Fetches those of some files that `hf:NAME` or `hf:NAME@REVISION` has. Returns their folder in the hub's cache."""
    from huggingface_hub import hf_hub_download, snapshot_download

    repository, _, revision = written.removeprefix(HUB).removeprefix("//").strip().partition("@")
    try:
        if files[1:]:
            return str(snapshot_download(repository, revision=revision or None, allow_patterns=list(files)))
        return os.path.dirname(hf_hub_download(repository, files[0], revision=revision or None))
    except Exception as error:  # Its errors have no base in common, and those of its HTTP client come through.
        problem = messages.printable(messages.shorten(" ".join(str(error).split()), 300))
        raise ValueError(
            f"its {files[0]} cannot be fetched from the Hugging Face hub: {problem}\n"
            f"Check the name, set HF_TOKEN if the model is gated, or give the path of a {_FILE}."
        ) from None


def _local_file(written: str, config: Config) -> str:
    """Takes the path of a file, or of a model's folder."""
    path = config.locate(written)
    for candidate in (path, storage.join(path, _FILE)):
        if storage.is_file(candidate):
            return candidate
    could_be_on_hub = re.fullmatch(r"[\w.-]+(/[\w.-]+)?", written) and not written.endswith(".json")
    advice = f"For a model on the Hugging Face hub, write {HUB}{written}." if could_be_on_hub else ""
    raise ValueError(f"there is no {_FILE} at {messages.path(path)}.\n{advice or 'Paths start from the config file.'}")


def _find(written: str, config: Config, past: Iterable[PastVersion]) -> str:
    if not written.startswith(HUB):
        return _local_file(written, config)
    return kept_copy(written, past) or os.path.join(download(written, [_FILE]), _FILE)


def _completed(feature: Tokens, content: bytes) -> Tokens:
    tokenizer = load_tokenizer(content, feature)
    added = 0 if feature.chat else len(tokenizer.before) + len(tokenizer.after)
    if feature.max_length is not None and feature.max_length <= added:
        raise ValueError(
            f"it adds {messages.count(added, 'token')} to each text, which fills `max_length`. Raise that."
        )
    return feature.model_copy(update={"size": tokenizer.size, "checksum": xxhash.xxh3_128_hexdigest(content)})


def find_tokenizers(config: Config, past: Iterable[PastVersion]) -> tuple[dict[str, Tokens], dict[str, str]]:
    """Checks each `tokens` feature against its tokenizer. Returns them completed, and a path for each checksum.

    One from the hub is fetched only if no past version has kept it. So a change there moves no ids.
    """
    features, paths = {}, {}
    for name, feature in tokenized(config.features).items():
        require_library()
        written = str(feature.tokenizer)
        try:
            path = _find(written, config, past)
            features[name] = _completed(feature, storage.read(path))
        except ValueError as error:
            raise ConfigError(f"Feature {name!r} has the tokenizer {messages.quote(written)}, but {error}") from None
        paths[str(features[name].checksum)] = path
    return features, paths


def copy_tokenizers(memory: Memory, draft: Draft) -> None:
    for checksum, content in memory.templates.items():
        with draft.create(file_name(checksum)) as file:
            file.write(content)
    for checksum, path in memory.tokenizer_paths.items():
        content = storage.read(path)
        if xxhash.xxh3_128_hexdigest(content) != checksum:
            raise changed_error(path)
        with draft.create(file_name(checksum)) as file:
            file.write(content)


def tokenizer_warnings(features: Features, draft: Draft) -> Iterator[str]:
    tokenizers = Tokenizers(draft.folder)
    for name, feature in tokenized(features).items():
        if not feature.chat:
            yield from likely_mistakes(name, feature, tokenizers.of(name, feature))
