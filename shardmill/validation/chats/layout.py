"""Learns how a template lays turns out, by rendering a few made-up chats."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, cast

import jinja2

from shardmill.validation.chats.sandbox import Render
from shardmill.validation.chats.template import Message

PIECE = re.compile(r"(<[^<>\s]+>|\[/?[A-Z_]+\]|\w+|\S)(\s*)")
"""A marker such as `<|im_end|>`, a word or a sign, and the space after it."""
_MARKER = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")

_ASKED, _ANSWERED, _ASKED_AGAIN, _RESULT, _NAME = "Quaesitum", "Responsum", "Iterum", "Effectus", "invocatio"
_USER, _ASSISTANT = {"role": "user", "content": _ASKED}, {"role": "assistant", "content": _ANSWERED}
_CALL_ID = "a1b2c3d4e"
_TOOL = {"role": "tool", "content": _RESULT, "tool_call_id": _CALL_ID, "name": _NAME}
_PARAMETERS = {"type": "object", "properties": {"x": {"type": "string", "description": "An x."}}, "required": ["x"]}
TOOLS = [
    {"type": "function", "function": {"name": "instrumentum", "description": "A tool.", "parameters": _PARAMETERS}}
]


class Header(NamedTuple):
    """What stands between a message's content and the start of the assistant's answer to it."""

    text: str
    """As it is when the model is asked to generate."""
    least: int
    """How many of its pieces every turn has. The rest, such as `<think>`, some turns lack."""


class Layout(NamedTuple):
    headers: dict[str, Header]
    """By the role of the message that is answered."""
    role_header: str
    """The part of those that opens the assistant's turn."""
    endings: list[str]
    """What may end a turn, right after its content."""
    call_ending: str
    """The marker that ends a turn with tool calls."""
    calls_as: Literal["objects", "strings", "content"]
    """How it takes a tool call: with its arguments as an object, or as JSON, or not at all."""
    markers: list[str]
    """Those that stand between turns."""


def follow(header: str, text: str, at: int) -> tuple[int, int]:
    """Steps over as much of a header as a text has. Gives the place after that, and the number of pieces.

    >>> follow("<end> <bot>\\n<think>", "Hi <end> <bot>\\nHello", 2)
    (15, 2)
    """
    count = 0
    for piece, space in _pieces(header):
        if not text.startswith(piece, start := skip_space(text, at)):
            break
        at, count = start + len(piece), count + 1
        at += sum(itertools.takewhile(bool, map(operator.eq, space, text[at : at + len(space)])))
    return at, count


@functools.cache
def _pieces(header: str) -> list[tuple[str, str]]:
    return PIECE.findall(header)


def skip_space(text: str, at: int) -> int:
    while text[at : at + 1].isspace():
        at += 1
    return at


def _between(text: str, first: str, second: str | None = None) -> str:
    start = text.rindex(first) + len(first)
    return text[start : text.index(second, start) if second else None]


def _call(arguments: Any) -> Message:
    call = {"id": _CALL_ID, "type": "function", "function": {"name": _NAME, "arguments": arguments}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def _header(render: Callable[..., str], before: list[Message]) -> Header:
    said = before[-1]["content"]
    bare, prompted = (_between(render(before, prompts), said) for prompts in (False, True))
    again = {"role": "user", "content": _ASKED_AGAIN}
    gaps = [_between(render([*before, _ASSISTANT, *rest]), said, _ANSWERED) for rest in ([], [again])]
    text = min(gaps, key=len) if prompted == bare else prompted
    return Header(text, min(follow(text, gap, 0)[1] for gap in gaps))


def _shared(one: str, other: str) -> str:
    return other[: follow(one, other, 0)[0]].strip()


def _endings(at_end: str, before_user: str, eos: str | None) -> list[str]:
    """Takes what follows an answer at the end of a chat, and what follows it before the next question."""
    if shared := _shared(at_end, before_user):
        return ["".join(shared.partition(eos)[:2]) if eos else shared]
    return [found[0] for text in (at_end, before_user) if (found := _MARKER.match(text.lstrip()))]


def _with_calls(layout: Layout, render: Callable[..., str], at_end: str) -> Layout:
    for form, arguments in (("objects", {"x": "y"}), ("strings", '{"x": "y"}')):
        with contextlib.suppress(jinja2.TemplateError, TypeError, ValueError):
            before = [_USER, _call(arguments)]
            called = _between(render(before), _NAME).rstrip()
            ending = next((item for item in layout.endings if item in at_end), None)
            surplus = at_end.partition(ending)[2].strip() if ending else ""
            markers = _MARKER.findall(called.removesuffix(surplus))
            layout = layout._replace(calls_as=cast(Any, form), call_ending=markers[-1] if markers else "")
            break
    with contextlib.suppress(jinja2.TemplateError, TypeError, ValueError):
        caller = {"role": "assistant", "content": _NAME} if layout.calls_as == "content" else before[1]
        layout.headers["tool"] = _header(render, [_USER, caller, _TOOL])
    return layout


def learn_layout(template: Render, tools: Any, eos: str | None) -> Layout:
    """Raises ValueError if the template does not show a question and its answer, and whatever the template raises."""

    def render(messages: list[Message], prompts: bool = False) -> str:
        return template(messages, tools, prompts)

    whole = render([_USER, _ASSISTANT])
    if _ASKED not in whole or _ANSWERED not in whole.partition(_ASKED)[2]:
        raise ValueError("it does not show the `content` of a user's message and then an assistant's")
    header, at_end = _header(render, [_USER]), _between(whole, _ANSWERED)
    before_user = _between(
        render([_USER, _ASSISTANT, {"role": "user", "content": _ASKED_AGAIN}]), _ANSWERED, _ASKED_AGAIN
    )
    certain = "".join(map("".join, _pieces(header.text)[: header.least]))
    role_header = certain[follow(_between(render([_USER]), _ASKED), certain, 0)[0] :].lstrip()
    markers = [item for item in _MARKER.findall(certain + before_user + at_end) if "think" not in item]
    layout = Layout({"user": header}, role_header, _endings(at_end, before_user, eos), "", "content", markers)
    return _with_calls(layout, render, at_end)


def shows_tools(template: Render) -> bool:
    return "instrumentum" in template([_USER, _ASSISTANT], TOOLS, False)
