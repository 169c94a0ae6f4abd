"""YAML as plain data, without YAML's guesses.

Every scalar stays the string that was written, so `no`, `01` and `1.10` mean what the config
model says that they mean. The one exception is a key with no value, or `null`, which is None.
"""

from __future__ import annotations

import re
from typing import Any

import yaml

from shardmill import messages
from shardmill.errors import ConfigError
from shardmill.spec.limits import Limits

Location = tuple[str | int, ...]

MAX_DEPTH = 32

_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"


def _declared_limit(node: Any) -> int:
    """Reads `limits.config_values` before aliases are expanded, since a few lines of them can fill the memory."""
    for key in ("limits", "config_values"):
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        node = next((value for name, value in pairs if name.value == key), None)
    declared = str(node.value) if isinstance(node, yaml.ScalarNode) else ""
    if re.fullmatch(r"[0-9]+(_[0-9]+)*", declared):
        return int(declared)
    return Limits.model_fields["config_values"].default


class Document:
    """The data of a YAML file, and the line that each part of it is on."""

    def __init__(self, content: bytes, name: str) -> None:
        self._name = name
        self._lines: dict[Location, int] = {}
        self._nodes = 0
        root = self._compose(content)
        self._most_nodes = _declared_limit(root)
        self.data = None if root is None else self._convert(root, ())

    def place(self, location: Location) -> str:
        """Gives the file and line of the deepest part of `location` that is written down."""
        while location and location not in self._lines:
            location = location[:-1]
        return f"{self._name}:{self._lines[location]}" if location else self._name

    def _error(self, line: int, problem: str) -> ConfigError:
        return ConfigError(f"{self._name}:{line + 1}: {problem}")

    def _compose(self, content: bytes) -> yaml.Node | None:
        try:
            return yaml.compose(content, Loader=yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            hint = "Check the indentation and brackets, and put quotes around a value that starts with * or {."
            if "\N{NO-BREAK SPACE}".encode() in content:
                hint = "The file has no-break spaces, as text pasted from a page may. Use plain ones."
            elif "'\\t'" in str(error.problem):
                hint = "Use spaces, since YAML allows no tabs here."
            elif "double-quoted" in str(error.context):
                hint = "Close the quotes, and use single quotes around a value with a backslash."
            line = error.problem_mark.line if error.problem_mark else 0
            raise self._error(line, f"this is not valid YAML: {error.problem}.\n{hint}") from None
        except yaml.reader.ReaderError as error:
            line = content.count(b"\n", 0, error.position)
            raise self._error(line, f"this is not UTF-8 text ({error.reason}). Save the file as UTF-8.") from None
        except RecursionError:
            raise self._error(0, f"the config is nested more than {MAX_DEPTH} deep.") from None

    def _convert(self, node: yaml.Node, location: Location) -> Any:
        self._nodes += 1
        if self._nodes > self._most_nodes:
            raise self._error(
                node.start_mark.line, f"aliases expand the config past `limits.config_values` ({self._most_nodes:,})."
            )
        if len(location) > MAX_DEPTH:
            raise self._error(node.start_mark.line, f"the config is nested more than {MAX_DEPTH} deep.")
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, location)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self._lines[(*location, index)] = item.start_mark.line + 1
            return [self._convert(item, (*location, index)) for index, item in enumerate(node.value)]
        return node.value

    def _convert_mapping(self, node: yaml.MappingNode, location: Location) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            line, key = key_node.start_mark.line, key_node.value
            if not isinstance(key_node, yaml.ScalarNode):
                raise self._error(line, "a key must be a plain name. Put quotes around a value that starts with {.")
            if node.flow_style and not key_node.style and re.match(r"\w+:[^/]", key) and value_node.value == "":
                raise self._error(line, f"{messages.quote(key)} needs a space after the colon.")
            if key in own:
                first = self._lines[(*location, key)]
                raise self._error(line, f"{messages.quote(key)} is already set on line {first}. Keep one.")
            self._lines[(*location, key)] = line + 1
            value = None if value_node.tag == _NULL else self._convert(value_node, (*location, key))
            if key_node.tag != _MERGE:
                own[key] = value
                continue
            parents = value if isinstance(value, list) else [value]
            for parent in parents:
                if not isinstance(parent, dict):
                    raise self._error(line, "`<<` merges a mapping, or a list of them.")
                inherited = parent | inherited
        return inherited | own
