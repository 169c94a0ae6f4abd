"""Recognizes chats and preference pairs, from the names of the first rows' columns."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from shardmill.inference.layout import Source, format_for
from shardmill.inference.proposal import Proposal
from shardmill.inference.table import chunks_of
from shardmill.sources.base import ChunkSize

_FORMS = (("role", "content"), ("from", "value"))
_TOKENIZER = "Name your model's tokenizer, as in hf:HuggingFaceTB/SmolLM2-135M-Instruct, or its folder."
_QUESTIONS = ("prompt", "messages", "conversations", "question", "instruction")


def _chat_columns(names: Collection[str]) -> list[str]:
    """Finds the columns that hold messages, or one message."""
    parents = dict.fromkeys(name.rpartition(".")[0] for name in names)
    return [
        item.removesuffix("[]")
        for item in parents
        if item and any(all(f"{item}.{key}" in names for key in form) for form in _FORMS)
    ]


def _tokens(name: str, chat: list[str], comment: str = "", **options: Any) -> Proposal:
    return Proposal(
        name, {"type": "tokens", "chat": chat if chat[1:] else chat[0], **options, "tokenizer": None}, comment
    )


def propose_chats(source: Source) -> list[Proposal]:
    """Proposes the features of a source of chats, or none if it is something else."""
    if source["format"] not in ("json", "jsonl", "parquet", "arrow"):
        return []
    format = format_for(source)
    chunk = next(chunks_of(format, ChunkSize(1 << 20, 200), []), None)
    names = format.columns(chunk.detail) if chunk else []
    chats, outer = _chat_columns(names), list(dict.fromkeys(re.split(r"[.\[]", name)[0] for name in names))
    tools = {"tools": "tools"} if "tools" in outer else {}
    question = next(([name] for name in _QUESTIONS if name in chats or name in names), [])
    if {"chosen", "rejected"} <= {*chats, *names} and (question or "chosen" in chats):
        used = [*question, "chosen", "rejected"]
        features = [_tokens(name, [*question, name], train_on="last", **tools) for name in ("chosen", "rejected")]
    elif chats:
        used = ["prompt", "completion"] if {"prompt", "completion"} <= {*chats} else chats[:1]
        features = [_tokens("ids", used, **tools, **({"train_on": "last"} if used[1:] else {}))]
    else:
        return []
    features[0] = features[0]._replace(comment=_TOKENIZER)
    others = [
        name for name in outer if name not in (*used, *tools) and not any(item.startswith(f"{name}.") for item in used)
    ]
    return [*features, *(Proposal(name, None, "it is no part of the chat") for name in others[:10])]
