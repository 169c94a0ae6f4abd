"""A chat template, and what it makes of a chat. The launcher, the workers and the renderer's process share these."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

SECONDS = 10
"""The processor time that a template may take for one chat."""

Message = dict[str, Any]
Span = tuple[int, int]


class ChatTemplate(NamedTuple):
    default: str
    tool_use: str | None
    """The source that takes the default's place in a chat that has tools."""
    variables: dict[str, str]
    """The special tokens that it can name, such as `eos_token`."""

    @classmethod
    def from_json(cls, content: bytes) -> ChatTemplate:
        return cls(**json.loads(content))

    def to_json(self) -> bytes:
        return json.dumps(self._asdict(), indent=2).encode() + b"\n"

    @property
    def reads_clock(self) -> bool:
        return "strftime_now" in self.default + (self.tool_use or "")


class RenderJob(NamedTuple):
    """Some chats to render. Each is the JSON of its messages, and that of its tools."""

    chats: list[tuple[bytes, bytes]]
    spelling_specials: Collection[int]
    """The chats whose values spell any of the `specials`."""
    specials: Sequence[str]
    """The tokens that only the template may write."""
    separator: str
    """What is put between the characters of such a spelling in a value. No value has it."""
    train_on: str
    generates: bool


class Rendered(NamedTuple):
    text: str
    spans: list[Span]
    """The characters to train on."""


class Refusal(NamedTuple):
    """Why a chat cannot be rendered."""

    text: str
    detail: str = ""


def any_of(spellings: Iterable[str]) -> re.Pattern[str]:
    """Makes a pattern that finds the longest of some spellings, or nothing if there are none."""
    return re.compile("|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)")
