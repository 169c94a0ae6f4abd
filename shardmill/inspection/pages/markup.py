"""HTML in which text stays text: every string is escaped unless `tag` made it."""

from __future__ import annotations

import base64
import hashlib
import html
import importlib.resources
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from shardmill import messages

_VOID = ("img", "input", "meta")


class Markup(str):
    """HTML that is already escaped."""

    __slots__ = ()


Content: TypeAlias = "str | Iterable[Content] | None"


def _render(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else html.escape(messages.printable(content))
    return "".join(map(_render, content or ()))


def tag(name: str, *children: Content, **attributes: object) -> Markup:
    """Makes an element. `tag("p.note", ...)` has the class `note`, and `_` in an attribute's name becomes `-`."""
    name, *classes = name.split(".")
    given = {"class": " ".join(filter(None, classes)) or None} | attributes
    pairs = (f' {key.replace("_", "-")}="{_render(str(value))}"' for key, value in given.items() if value is not None)
    opening = f"<{name}{''.join(pairs)}>"
    return Markup(opening if name in _VOID else f"{opening}{_render(children)}</{name}>")


def with_code(text: str) -> Content:
    """Sets what is between backticks as code. It is not for text in which a user could have put one."""
    return [tag("code", part) if number % 2 else part for number, part in enumerate(text.split("`"))]


def table(headings: Sequence[Content], rows: Iterable[Sequence[Content]], numeric: Iterable[int] = ()) -> Markup:
    """Makes a table, which scrolls by itself if it is too wide."""
    classes = dict.fromkeys(numeric, "number")
    head = tag("tr", (tag(f"th.{classes.get(column, '')}", text) for column, text in enumerate(headings)))
    body = (tag("tr", (tag(f"td.{classes.get(column, '')}", cell) for column, cell in enumerate(row))) for row in rows)
    return tag("div.scroll", tag("table", tag("thead", head), tag("tbody", body)))


def folded(items: Sequence[Content], shown: int, wrapper: str) -> Content:
    """Shows the first few items, and the others on request."""
    if len(items) <= shown + 2:
        return tag(wrapper, items)
    rest = tag("details", tag("summary", f"{len(items) - shown:,} more"), tag(wrapper, items[shown:]))
    return [tag(wrapper, items[:shown]), rest]


def document(title: str, *body: Content) -> str:
    """Makes a whole page, whose policy lets the browser fetch nothing, and run no script but its own."""
    style, script = (importlib.resources.files(__package__).joinpath(n).read_text() for n in ("page.css", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    )
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'),
        tag("title", title),
        tag("style", Markup(style)),
    ]
    page = tag("html", tag("head", head), tag("body", tag("main", body), tag("script", Markup(script))), lang="en")
    return f"<!doctype html>\n{page}\n"
