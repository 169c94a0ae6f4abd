"""A tokenizer and a template, set up for one chat feature."""

from __future__ import annotations

import bisect
import datetime
import functools
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardmill.codec.data import Integers
from shardmill.validation.chats.process import ask
from shardmill.validation.chats.template import ChatTemplate, Rendered, any_of
from shardmill.validation.tokens.definitions import add_token, fill_gaps, hide_from_model, parse_definition
from shardmill.validation.tokens.library import Definition, LibraryTokenizer

SEPARATOR = f"q{secrets.token_hex(6)}z"
"""While a chat is rendered, it stands between the characters of a special token that a value spells."""


class ChatTokenizer:
    """Threads can share one. Making it raises ValueError.

    Attributes:
        specials: The tokens that only the template may write: the special ones, and any others that part turns.
    """

    def __init__(self, content: bytes, template: ChatTemplate, has_tools: bool) -> None:
        self._arguments, self.template = (content, template, has_tools), template
        definition = self._definition()
        added = {token["content"]: token for token in definition.get("added_tokens", ())}
        markers = ask(template, datetime.date(2000, 1, 1), "markers", has_tools)
        self.specials = [
            name for name, token in added.items() if len(name) > 1 and (token["special"] or name in markers)
        ]
        self._library = LibraryTokenizer(definition, finds_specials=True)
        self.ids = self._library.vocabulary()
        restarts = [name for name in markers if name in added]
        self._restarts, self._restart_ids = any_of(restarts), [self.ids[name] for name in restarts]

    def __reduce__(self) -> tuple[Any, ...]:
        return ChatTokenizer, self._arguments

    def _definition(self) -> Definition:
        definition = parse_definition(self._arguments[0])
        fill_gaps(definition)
        return definition

    @functools.cached_property
    def _aliased(self) -> tuple[LibraryTokenizer, dict[str, str], Integers]:
        """A tokenizer that finds no special token, with an alias for each, and the real id for each of its own."""
        definition = self._definition()
        hidden = {item["content"]: item for item in definition["added_tokens"] if item["content"] in self.specials}
        for token in hidden.values():
            token["special"] = True
        hide_from_model(definition, hidden)
        aliases = {name: add_token(definition, token) for name, token in hidden.items()}
        library = LibraryTokenizer(definition)
        ids = library.vocabulary()
        real = np.arange(max(ids.values()) + 1)
        real[[ids[alias] for alias in aliases.values()]] = [self.ids[name] for name in aliases]
        return library, aliases, real

    def _encode_spelt_out(self, text: str) -> Integers:
        library, aliases, real = self._aliased
        aliased = any_of(aliases).sub(lambda found: aliases[found[0]], text)
        return real[library.encode([aliased.replace(SEPARATOR, "")])[0]]

    def encode(self, texts: list[str]) -> list[Integers]:
        """Gives the ids of rendered chats. Raises ValueError."""
        found = self._library.encode(texts)
        return [
            self._encode_spelt_out(text) if SEPARATOR in text else ids for text, ids in zip(texts, found, strict=True)
        ]

    def masks(self, chats: Sequence[Rendered], ids: Sequence[Integers]) -> list[Integers]:
        """Marks each token that has any character of a span.

        The library gives no offsets. But tokenizing starts anew at each added token, so the text from the last of
        those up to a place shows how many tokens come before that place.
        """
        windows: dict[str, int] = {}
        plans = []
        for (text, spans), own in zip(chats, ids, strict=True):
            starts = [found.start() for found in self._restarts.finditer(text)]
            firsts = np.flatnonzero(np.isin(own, self._restart_ids, kind="sort")).tolist()
            starts, firsts = ([0, *starts], [0, *firsts]) if len(starts) == len(firsts) else ([0], [0])
            nearest = ((place, bisect.bisect_right(starts, place) - 1) for span in spans for place in span)
            plans.append(
                [(firsts[at], windows.setdefault(text[starts[at] : place], len(windows))) for place, at in nearest]
            )
        encoded = [window.tolist() for window in self.encode(list(windows))] if windows else []
        masks = [np.zeros(len(own), np.int64) for own in ids]
        for mask, own, plan in zip(masks, ids, plans, strict=True):
            bounds = (_tokens_before(own, first, encoded[window]) for first, window in plan)
            for (start, _), (_, end) in zip(bounds, bounds, strict=True):
                mask[start:end] = 1
        return masks


def _tokens_before(ids: Integers, first: int, window: list[int]) -> tuple[int, int]:
    """Counts the tokens that end by the end of a window which starts at `first`, and those that start before it."""
    own = ids[first : first + len(window)].tolist()
    if own == window:
        return first + len(window), first + len(window)
    shared = next(
        (index for index, (one, other) in enumerate(zip(own, window, strict=False)) if one != other), len(own)
    )
    return first + shared, first + shared + 1


@functools.lru_cache(4)
def load_chat_tokenizer(content: bytes, template: bytes, has_tools: bool) -> ChatTokenizer:
    return ChatTokenizer(content, ChatTemplate.from_json(template), has_tools)
