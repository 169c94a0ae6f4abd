"""`--set KEY=VALUE`: replaces one key of a config, at any depth."""

from __future__ import annotations

import re
from typing import Any

from shardmill import messages
from shardmill.errors import ConfigError
from shardmill.spec.document import Document, Location


def parse_override(argument: str) -> tuple[str, Any]:
    """Splits KEY=VALUE. The value is YAML, as it would be in the file."""
    key, equals, text = argument.partition("=")
    if not equals or not key.strip():
        raise ConfigError(f"--set takes KEY=VALUE, such as seed=7, and not {messages.quote(argument)}.")
    if text.strip().lower() in ("", "null", "~"):
        return key.strip(), None
    is_plain = not text.lstrip().startswith(("[", "{", '"', "'")) or text.lstrip().startswith("{date")
    return key.strip(), text if is_plain else Document(text.encode(errors="surrogateescape"), f"--set {key}").data


def _next_key(mapping: dict[str, Any], rest: str) -> str:
    """Takes the first key off a dotted path. A feature's name may itself hold dots or brackets."""
    present = [key for key in mapping if rest == key or rest.startswith((f"{key}.", f"{key}["))]
    return max(present, key=len, default=re.split(r"[.\[]", rest)[0] or rest)


def apply_override(data: dict[str, Any], key: str, value: Any) -> Location:
    """Sets a key of `data` in place, or removes it if the value is None. Returns its location."""
    holder: Any = data
    location: Location = ()
    rest = key
    while True:
        part: Any
        if isinstance(holder, list):
            match = re.match(r"\[?(\d+)\]?(?=[.\[]|$)", rest)
            if not match or int(match[1]) >= len(holder):
                raise ConfigError(f"--set {key}: that is a list of {len(holder)}, so give a place in it, from 0.")
            part, rest = int(match[1]), rest[match.end() :]
        else:
            part = _next_key(holder, rest)
            rest = rest[len(part) :]
        location, rest = (*location, part), rest.removeprefix(".")
        if not rest:
            break
        child = holder[part] if isinstance(holder, list) else holder.get(part)
        if location == ("sources",) and isinstance(child, dict) and re.match(r"\[?\d", rest):
            child = [child]
        elif location[0] == "features" and isinstance(child, str) and len(location) == 2:
            child = {"type": child}
        elif location[0] == "checks" and isinstance(child, str):
            child = {"*": child}
        if not isinstance(child, dict | list):
            child = {}
        holder[part] = child
        holder = child
    if value is not None:
        holder[part] = value
    elif isinstance(holder, list) or part in holder:
        del holder[part]
    return location
