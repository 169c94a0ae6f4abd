"""A tokenizer, set up for one feature.

A special token's spelling must be special in a prompt's own text, and plain text in a column's value, though the
two are tokenized as one string. So the library is told to find no special token. Each one that the prompt spells is
given an alias instead: an ordinary added token with a random spelling, which no value can hold.
"""

from __future__ import annotations

import functools
import threading
from typing import Any, NamedTuple

import numpy as np

from shardmill import messages
from shardmill.codec.data import Integers
from shardmill.spec.features import Tokens
from shardmill.spec.templates import split_template
from shardmill.validation.chats.template import any_of
from shardmill.validation.chats.tokenizer import ChatTokenizer, load_chat_tokenizer
from shardmill.validation.tokens.definitions import (
    add_token,
    fill_gaps,
    hide_from_model,
    parse_definition,
    remove_leading_space,
)
from shardmill.validation.tokens.library import LibraryTokenizer
from shardmill.versions.tokenizers import read_stored

NO_IDS: Integers = np.zeros(0, np.int64)


class Options(NamedTuple):
    """What a feature asks of its tokenizer."""

    prompt: str | None
    special_tokens: bool
    eos: str | None
    finds_specials: bool
    is_legacy: bool


class Tokenizer:
    """Threads can share one. Making it raises ValueError if the file is no tokenizer, or lacks `eos`.

    Attributes:
        size: The largest id, plus one.
        added_tokens: The spellings that the file adds to its model's vocabulary, whether special or not.
        specials: The spellings of its special tokens, but for single characters, which any text may have.
        literals: The text around the prompt's fields, with aliases in place of special tokens.
        before, after: The ids that wrap a sequence.
        eos: The id of the feature's `eos`, or none.
    """

    def __init__(self, content: bytes, options: Options) -> None:
        self._arguments = content, options
        prompt, special_tokens, eos, finds_specials, is_legacy = options
        literals = split_template(prompt or "")[1]
        try:
            definition = parse_definition(content)
            added = {token["content"]: token for token in definition.get("added_tokens", ())}
            specials = {content: token for content, token in added.items() if token["special"]}
            spelling = any_of(specials)
            spelt = {found for literal in literals for found in spelling.findall(literal)}
            if not is_legacy:
                fill_gaps(definition)
            if not finds_specials and not (is_legacy and "merges" in definition["model"]):
                hide_from_model(definition, specials)
            aliases = {old: add_token(definition, specials[old]) for old in spelt}
            probe = add_token(definition, {})
            self._library = self._continuing = LibraryTokenizer(definition, finds_specials)
            if prompt and not is_legacy and remove_leading_space(definition):
                self._continuing = LibraryTokenizer(definition, finds_specials)
        except (ValueError, KeyError, TypeError) as error:
            problem = messages.printable(messages.shorten(str(error), 200))
            raise ValueError(f"it is no tokenizer.json that the tokenizers library can load: {problem}.") from None

        ids = self._library.vocabulary()
        ids |= {old: ids[token["content"]] for old, token in specials.items()}
        self.added_tokens = frozenset(added)
        self.specials = [old for old in specials if len(old) > 1]
        self.literals = [spelling.sub(lambda match: aliases[match[0]], literal) for literal in literals]
        self._real_ids = {ids.pop(alias): ids[old] for old, alias in aliases.items()}

        # The probe is one token, so whatever else its encoding has is what the tokenizer wraps a text in.
        [wrapped] = self._library.encode([probe], add_special_tokens=special_tokens)
        place = wrapped.tolist().index(ids.pop(probe))
        self.before, self.after = wrapped[:place], wrapped[place + 1 :]
        self.size = max(ids.values(), default=0) + 1
        if eos and eos not in ids:
            raise ValueError(f"it has no token {messages.quote(eos)}, for `eos`. {messages.suggest(eos, specials)}")
        self.eos = np.array([ids[eos]], np.int64) if eos else NO_IDS

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, self._arguments

    def encode(self, texts: list[str]) -> list[Integers]:
        """Gives the ids of each text, with nothing around them. Raises ValueError if the tokenizer fails on any."""
        return self._library.encode(texts)

    def encode_after_prompt(self, texts: list[str]) -> list[Integers]:
        """As `encode`, for texts that follow the prompt, if there is one, and so do not start their sequences."""
        return self._continuing.encode(texts)

    def resolve_aliases(self, ids: Integers) -> None:
        """Puts the special tokens' own ids in place of their aliases."""
        for alias, real in self._real_ids.items():
            ids[ids == alias] = real


_loading = threading.Lock()
_recent = functools.lru_cache(4)(Tokenizer)


def load_tokenizer(content: bytes, feature: Tokens) -> Tokenizer:
    """Sets a tokenizer up for a feature. A process keeps the last few, since each takes a while."""
    with _loading:
        finds_specials = feature.special_in_text == "tokens"
        return _recent(
            content, Options(feature.prompt, feature.special_tokens, feature.eos, finds_specials, feature.is_legacy)
        )


class Tokenizers:
    """The tokenizers in a version's folder. Each is read when it is first needed, and kept."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._loaded: dict[str, Tokenizer] = {}
        self._of_chats: dict[str, ChatTokenizer] = {}

    def of(self, name: str, feature: Tokens) -> Tokenizer:
        if name not in self._loaded:
            self._loaded[name] = load_tokenizer(read_stored(self._folder, feature.checksum), feature)
        return self._loaded[name]

    def of_chat(self, name: str, feature: Tokens) -> ChatTokenizer:
        if name not in self._of_chats:
            content, template = (read_stored(self._folder, item) for item in feature.checksums)
            with _loading:
                self._of_chats[name] = load_chat_tokenizer(content, template, bool(feature.tools))
        return self._of_chats[name]
