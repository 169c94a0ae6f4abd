"""Reads the content of a tokenizer.json, and makes the changes to it that the library has no option for."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterator
from typing import Any

from shardmill.validation.tokens.library import Definition

_MOST_UNUSED_IDS = 1_000_000
_MATCHING = ("single_word", "lstrip", "rstrip", "normalized")
"""The options of an added token that say how it is found in a text."""


def parse_definition(content: bytes) -> Definition:
    """Parses a tokenizer.json, without its padding, truncation or random dropout. Raises ValueError."""
    definition = json.loads(content)
    if not isinstance(definition, dict) or not isinstance(definition.get("model"), dict):
        raise ValueError("it has no `model`")
    definition["model"].pop("dropout", None)
    return definition | {"padding": None, "truncation": None}


def token_ids(definition: Definition) -> dict[str, int]:
    """Gives the id of each token, whether it is the model's own or was added."""
    vocabulary = definition["model"]["vocab"]
    own = vocabulary if isinstance(vocabulary, dict) else {piece: n for n, (piece, _) in enumerate(vocabulary)}
    return own | {token["content"]: token["id"] for token in definition.get("added_tokens", ())}


def _unguessable() -> str:
    return secrets.token_hex(16)


def hide_from_model(definition: Definition, specials: dict[str, dict[str, Any]]) -> None:
    """Respells the special tokens that a model would find in its own vocabulary, as T5's finds `</s>`."""
    model = definition["model"]
    if "merges" in model and not model.get("ignore_merges"):  # BPE then joins only what its merges list.
        return
    hidden = {old: _unguessable() for old in specials if len(old) > 1 and old != model.get("unk_token")}
    if "merges" in model and not hidden.keys().isdisjoint(model["vocab"]):
        pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
        model["merges"] = [pair for pair in pairs if hidden.keys().isdisjoint([*pair, "".join(pair)])]
    if isinstance(model["vocab"], dict):
        model["vocab"] = {hidden.get(piece, piece): number for piece, number in model["vocab"].items()}
    else:
        model["vocab"] = [[hidden.get(piece, piece), score] for piece, score in model["vocab"]]
    for old, new in hidden.items():
        specials[old]["content"] = new


def add_token(definition: Definition, like: dict[str, Any]) -> str:
    """Adds an ordinary token that is found in a text as another is, and returns its spelling."""
    added = definition.setdefault("added_tokens", [])
    next_id = max([len(definition["model"]["vocab"]), *(token["id"] + 1 for token in added)])
    matching = {key: like.get(key, False) for key in _MATCHING}
    added.append({"id": next_id, "content": _unguessable(), "special": False, **matching})
    return added[-1]["content"]


def fill_gaps(definition: Definition) -> None:
    """Gives each id that the model skips a token. The library numbers added tokens from the model's count of them."""
    vocabulary = definition["model"]["vocab"]
    if not isinstance(vocabulary, dict) or (size := max(vocabulary.values(), default=0) + 1) <= len(vocabulary):
        return
    if size - len(vocabulary) > _MOST_UNUSED_IDS:
        raise ValueError(f"its ids go up to {size - 1:,}, though it has only {len(vocabulary):,} tokens")
    added = {token["id"]: token["content"] for token in definition.get("added_tokens", ())}
    for number in set(range(size)).difference(vocabulary.values()):
        vocabulary.setdefault(added.get(number) or _unguessable(), number)


def _steps(part: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """Yields the steps of a normalizer or a pre-tokenizer, which may be a sequence of them."""
    if part and part["type"] == "Sequence":
        for step in part.get("normalizers") or part.get("pretokenizers") or ():
            yield from _steps(step)
    elif part:
        yield part


def remove_leading_space(definition: Definition) -> bool:
    """Stops a tokenizer from putting a space before each text, as Llama's does. Returns whether it had done that.

    One that first takes the text's own spaces away, as T5's does, marks every word so, and is left as it is.
    """
    steps = [*_steps(definition.get("normalizer")), *_steps(definition.get("pre_tokenizer"))]
    if any(step["type"].startswith(("Whitespace", "BertPre")) or step.get("strip_left") for step in steps):
        return False
    before = json.dumps(steps)
    for step in steps:
        if step["type"] == "Prepend":
            step.clear()
            step.update(type="Sequence", normalizers=[])
        elif step["type"] == "Metaspace" and step.get("prepend_scheme") != "never":
            step.pop("add_prefix_space", None)
            step["prepend_scheme"] = "never"
        elif step["type"] == "ByteLevel" and step.get("add_prefix_space"):
            step["add_prefix_space"] = False
    return json.dumps(steps) != before
