"""The process that renders chats. A template is code from elsewhere, so it runs here, under limits on time and memory.

It reads pickled requests from its input, and answers each on its output. `process.py` starts it.
"""

from __future__ import annotations

import contextlib
import datetime
import json
import pickle
import re
import resource
import signal
import sys
from collections.abc import Callable
from typing import Any

import jinja2

from shardmill.validation.chats.layout import TOOLS, Layout, learn_layout, shows_tools
from shardmill.validation.chats.sandbox import compile_template
from shardmill.validation.chats.template import SECONDS, ChatTemplate, Message, Refusal, Rendered, RenderJob, any_of
from shardmill.validation.chats.turns import Unsure, assistant_spans, locate_contents

_MEMORY = 1 << 30
"""The memory that the process may add to what it starts with."""
_MOST_ADDED = 1 << 20
"""The characters that a template may add beyond a large multiple of a chat's own."""

_UNSURE = Refusal("has turns that cannot be found for sure in what its template renders")
_FORGES = Refusal("has text that its template turns into a special token")


def _in_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _in_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_in_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _with_calls_as(form: str, message: Message) -> Message:
    if form == "objects" or "tool_calls" not in message:
        return message
    calls = message["tool_calls"]
    if form == "strings":
        spelt = (
            item["function"] | {"arguments": json.dumps(item["function"]["arguments"], ensure_ascii=False)}
            for item in calls
        )
        return message | {"tool_calls": [item | {"function": own} for item, own in zip(calls, spelt, strict=True)]}
    functions = [item["function"] for item in calls]
    said = json.dumps(functions if functions[1:] else functions[0], ensure_ascii=False)
    others = {key: value for key, value in message.items() if key != "tool_calls"}
    return others | {"content": "\n".join(filter(None, [message["content"], said]))}


class _Renderer:
    def __init__(self, template: ChatTemplate, date: datetime.date) -> None:
        self._eos = template.variables.get("eos_token")
        sources = {False: template.default, True: template.tool_use or template.default}
        compiled = {source: compile_template(source, template.variables, date) for source in set(sources.values())}
        self._templates = {has_tools: compiled[source] for has_tools, source in sources.items()}
        self._layouts: dict[bool, Layout] = {}

    def _layout(self, has_tools: bool) -> Layout:
        if has_tools not in self._layouts:
            self._layouts[has_tools] = learn_layout(self._templates[has_tools], TOOLS if has_tools else None, self._eos)
        return self._layouts[has_tools]

    def ignores_tools(self, has_tools: bool) -> bool:
        self._layout(has_tools)
        return has_tools and not shows_tools(self._templates[True])

    def markers(self, has_tools: bool) -> list[str]:
        return self._layout(has_tools).markers

    def _chat(
        self, messages: list[Message], tools: Any, job: RenderJob, specials: re.Pattern[str]
    ) -> Rendered | Refusal:
        layout, template = self._layout(bool(tools)), self._templates[bool(tools)]
        messages = [_with_calls_as(layout.calls_as, message) for message in messages]

        def render(some: list[Message]) -> str:
            return template(some, tools, job.generates)

        text = render(messages)
        if (
            any(item["role"] != "assistant" and item["content"].strip() not in text for item in messages)
            and job.specials
        ):
            openings = dict.fromkeys((ord(spelling[0]) for spelling in job.specials), "_")
            inert = [
                item if item["role"] == "assistant" else item | {"content": item["content"].translate(openings)}
                for item in messages
            ]
            if len(specials.findall(text)) > len(specials.findall(render(inert))):
                return _FORGES
        if job.generates or job.train_on == "all":
            return Rendered(text, [(0, len(text))])
        spans = assistant_spans(text, messages, locate_contents(text, messages, render), layout)
        last = max((index for index, item in enumerate(messages) if item["role"] == "assistant"), default=0)
        chosen = (
            index for index in spans if messages[index].get("weight") != 0 and (job.train_on != "last" or index == last)
        )
        return Rendered(text, [spans[index] for index in chosen])

    def render(self, job: RenderJob) -> list[Rendered | Refusal]:
        specials, results = any_of(job.specials), list[Rendered | Refusal]()

        def spelt_out(value: str) -> str:
            return specials.sub(lambda found: job.separator.join(found[0]), value)

        for index, chat in enumerate(job.chats):
            signal.setitimer(signal.ITIMER_PROF, SECONDS)
            messages, tools = map(json.loads, chat)
            if index in job.spelling_specials:
                messages, tools = _in_strings([messages, tools], spelt_out)
            try:
                result = self._chat(messages, tools, job, specials)
            except Unsure:
                result = _UNSURE
            except MemoryError:
                raise
            except Exception as error:
                result = Refusal("makes its template fail", f"The template says: {str(error)[:300]}")
            if isinstance(result, Rendered) and len(result.text) > _MOST_ADDED + 8 * len(job.separator) * sum(
                map(len, chat)
            ):
                raise MemoryError
            results.append(result)
        return results


def _limit_memory() -> None:
    with contextlib.suppress(OSError, ValueError), open("/proc/self/statm") as sizes:  # Only Linux enforces the limit.
        most = int(sizes.read().split()[0]) * resource.getpagesize() + _MEMORY
        resource.setrlimit(resource.RLIMIT_AS, (most, most))


def serve() -> None:
    """Answers each request with its result, or with what is wrong with the template. Past its time, it is killed."""
    _limit_memory()
    renderers: dict[tuple[bytes, datetime.date], _Renderer] = {}
    with contextlib.suppress(EOFError):
        while True:
            content, date, task, argument = pickle.load(sys.stdin.buffer)
            signal.setitimer(signal.ITIMER_PROF, SECONDS)
            try:
                if (content, date) not in renderers:
                    renderers = dict(list(renderers.items())[-7:])
                    renderers[content, date] = _Renderer(ChatTemplate.from_json(content), date)
                answer: tuple[object, str | None] = getattr(renderers[content, date], task)(argument), None
            except MemoryError:
                answer = None, "it makes far more text than the chat has, or needs over 1 GB of memory"
            except Exception as error:
                line = f"on line {error.lineno}: " if isinstance(error, jinja2.TemplateSyntaxError) else ""
                answer = None, f"{line}{str(error)[:300]}".rstrip(".")
            signal.setitimer(signal.ITIMER_PROF, 0)
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()
