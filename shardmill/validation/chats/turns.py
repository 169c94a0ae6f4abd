"""Finds the assistant's turns in a rendered chat, with no help from the template.

The chat is rendered a second time, with a tag after each message's content. The tags show where those contents end,
whatever the template has trimmed or a user has written. A turn starts after the header that follows the message before
it, and ends with the marker that follows its own content.
"""

from __future__ import annotations

import itertools
import re
import secrets
from collections.abc import Callable, Iterator

from shardmill.validation.chats.layout import Layout, follow, skip_space
from shardmill.validation.chats.template import Message, Span

_TAG = f"q{secrets.token_hex(6)}"
_TAGS = re.compile(rf"{_TAG}([se]\d+)z")
_MARKER = re.compile(r"<[^<>\s]+>")


class Unsure(Exception):
    """A turn cannot be found for sure."""


def _tagged(messages: list[Message]) -> Iterator[Message]:
    """Tags the end of each content, inside its outer spaces, and the start of any that follows a tool call."""
    for index, message in enumerate(messages):
        content = message["content"]
        end, start = len(content.rstrip()), len(content) - len(content.lstrip())
        if end or message["role"] != "assistant":
            follows_call = index and message["role"] != "assistant" and "tool_calls" in messages[index - 1]
            start, opening = min(start, end), f"{_TAG}s{index}z" if follows_call else ""
            message = message | {
                "content": f"{content[:start]}{opening}{content[start:end]}{_TAG}e{index}z{content[end:]}"
            }
        yield message


def locate_contents(text: str, messages: list[Message], render: Callable[[list[Message]], str]) -> dict[str, int]:
    """Finds the place of each tag in a chat's own text. Raises Unsure if the tags change anything else."""
    parts = _TAGS.split(render(list(_tagged(messages))))
    if "".join(parts[::2]) != text:
        raise Unsure
    return dict(zip(parts[1::2], itertools.accumulate(map(len, parts[::2])), strict=False))


class _Finder:
    def __init__(self, text: str, messages: list[Message], places: dict[str, int], layout: Layout) -> None:
        self._text, self._messages, self._places, self._layout = text, messages, places, layout

    def start(self, index: int, earliest: int) -> int:
        before, layout = self._messages[index - 1]["role"] if index else None, self._layout
        if before in ("user", "tool", "ipython") and f"e{index - 1}" not in self._places:
            raise Unsure
        earliest = max(earliest, self._places.get(f"e{index - 1}", 0))
        if header := layout.headers.get(before or ""):
            if self._text.startswith(header.text, earliest):
                return earliest + len(header.text)
            start, count = follow(header.text, self._text, earliest)
            if count >= header.least:
                return start
        own = self._places.get(f"e{index}")
        limit = len(self._text) if own is None else own - len(self._messages[index]["content"].strip())
        if layout.role_header and (found := self._text.find(layout.role_header, earliest, max(limit, earliest))) >= 0:
            return found + len(layout.role_header)
        if own is None or not self._text.startswith(self._messages[index]["content"].strip(), limit):
            raise Unsure
        return limit

    def _end_of_calls(self, index: int, start: int) -> int:
        ending, is_followed = self._layout.call_ending, self._messages[index + 1 : index + 2]
        limit = self._places.get(f"s{index + 1}") if is_followed else len(self._text)
        start = max(start, self._places.get(f"e{index}", 0))
        found = self._text.find(ending, start) if limit is None else self._text.rfind(ending, start, limit)
        if not ending or found < 0:
            raise Unsure
        return found + len(ending)

    def end(self, index: int, start: int) -> int:
        if "tool_calls" in self._messages[index]:
            return self._end_of_calls(index, start)
        if (end := self._places.get(f"e{index}", -1)) < start:
            raise Unsure
        after = skip_space(self._text, end)
        for ending in self._layout.endings:
            if self._text.startswith(ending, after):
                return after + len(ending)
        marker = _MARKER.match(self._text, after)
        return marker.end() if marker else end


def assistant_spans(text: str, messages: list[Message], places: dict[str, int], layout: Layout) -> dict[int, Span]:
    """Gives the span of each message in which the assistant says or calls something. Raises Unsure."""
    finder, spans, end = _Finder(text, messages, places, layout), {}, 0
    for index, message in enumerate(messages):
        if message["role"] == "assistant" and (message["content"].strip() or "tool_calls" in message):
            start = finder.start(index, end)
            spans[index] = start, (end := finder.end(index, start))
    return spans
