"""Renders a template in Jinja's sandbox, with the names and the options that Transformers gives it."""

from __future__ import annotations

import datetime
import json
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import jinja2.ext
import jinja2.sandbox

from shardmill.validation.chats.template import Message


class _Generation(jinja2.ext.Extension):
    """Accepts `{% generation %}`, by which some templates mark the assistant's turns. It changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


Render = Callable[[list[Message], Any, bool], str]
"""Takes messages, tools, and whether to end with the prompt for the assistant's next turn."""


def compile_template(source: str, variables: Mapping[str, str], date: datetime.date) -> Render:
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, "jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = _to_json
    del sandbox.filters["random"], sandbox.globals["lipsum"]  # They would give another dataset each time.
    sandbox.globals.update(variables, raise_exception=_refuse, strftime_now=date.strftime, documents=None)
    template = sandbox.from_string(source)
    return lambda messages, tools, prompts: template.render(
        messages=messages, tools=tools, add_generation_prompt=prompts
    )
