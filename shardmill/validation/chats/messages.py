"""Reads the columns of a chat, in any of the forms that chats are published in, as one list of messages."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from shardmill import messages
from shardmill.codec.objects import MARK
from shardmill.validation.chats.template import Message

_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython", "function_call")}
_ROLES |= {"human": "user", "observation": "tool", "function": "tool", "function_response": "tool"}
_ROLES |= dict.fromkeys(("gpt", "chatgpt", "bot", "model"), "assistant")
_OWN_KEYS = ("role", "content", "from", "value", "tool_calls", "function_call")


class BadChat(Exception):
    """Its argument says what is wrong with a row, as the end of a sentence about the feature."""


def _parsed(value: Any, what: str) -> Any:
    """Parses JSON that is in a string."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise BadChat(f"has {what} that are not valid JSON") from None


def _calls(value: Any) -> Iterator[dict[str, Any]]:
    calls = _parsed(value, "tool calls")
    for call in calls if isinstance(calls, list) else [calls]:
        call = _parsed(call, "tool calls")
        outer = call if isinstance(call, dict) and "function" in call else {"type": "function", "function": call}
        function = outer["function"]
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise BadChat("has a tool call with no `name`")
        yield outer | {"function": function | {"arguments": _parsed(function.get("arguments") or {}, "arguments")}}


def _content(value: Any) -> str:
    if isinstance(value, str) or value is None:
        return value or ""
    if isinstance(value, list) and all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in value):
        return "".join(part["text"] for part in value)
    raise BadChat("has a message whose content is not text")


def _message(given: Any) -> Message:
    if not isinstance(given, dict) or not isinstance(written := given.get("role") or given.get("from"), str):
        raise BadChat("has a message with no `role` or `from`")
    if (role := _ROLES.get(written.strip().lower())) is None:
        raise BadChat(f"has a message with the unknown role {messages.quote(written)}")
    content = given["content"] if given.get("content") is not None else given.get("value")
    calls = given.get("tool_calls") or given.get("function_call")
    if role == "function_call":
        role, content, calls = "assistant", None, content
    if content is None and not calls:
        raise BadChat("has a message with no `content` or `value`")
    is_result = role == "tool" and not isinstance(content, str)
    message = {"role": role, "content": json.dumps(content, ensure_ascii=False) if is_result else _content(content)}
    message |= {key: given[key] for key in sorted(given) if key not in _OWN_KEYS and given[key] is not None}
    return message | {"tool_calls": found} if calls and (found := list(_calls(calls))) else message


def _value_of(cell: bytes) -> Any:
    return json.loads(cell[1:]) if cell.startswith(MARK) else cell.decode()


def _turns(chat: list[Message]) -> list[tuple[str, str]]:
    return [(item["role"], item["content"].strip()) for item in chat if item["role"] != "system"]


def read_messages(cells: Sequence[bytes | None], takes_text: bool) -> list[Message]:
    """Joins the columns of one row. Raises BadChat or UnicodeError.

    >>> read_messages([b"Hi", MARK + b'{"from": "gpt", "value": "Hello"}'], takes_text=True)
    [{'role': 'user', 'content': 'Hi'}, {'role': 'assistant', 'content': 'Hello'}]
    """
    chat: list[Message] = []
    for index, cell in enumerate(cells):
        if not cell:
            raise BadChat("lacks one of the columns of its `chat`")
        value = _value_of(cell)
        if isinstance(value, str) and takes_text:
            value = {"role": ("user", "assistant")[index], "content": value}
        value = _parsed(value, "messages")
        more = list(map(_message, value if isinstance(value, list) else [value]))
        if (so_far := _turns(chat)) and _turns(more)[: len(so_far)] == so_far:
            chat = (
                []
                if more[0]["role"] == "system"
                else list(itertools.takewhile(lambda item: item["role"] == "system", chat))
            )
        elif chat and not so_far and more[:1] == chat:
            chat = []
        chat += more
    return chat


def read_tools(cell: bytes | None) -> list[Any] | None:
    value = _parsed(_value_of(cell), "tools") if cell and cell.strip() else None
    tools = [_parsed(item, "tools") for item in (value if isinstance(value, list) else filter(None, [value]))]
    if not all(isinstance(item, dict) for item in tools):
        raise BadChat("has tools that are not objects")
    return tools or None
