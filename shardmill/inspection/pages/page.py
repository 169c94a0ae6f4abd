"""A finished page, which can be saved or shown in a notebook."""

from __future__ import annotations

import html
import os
from dataclasses import dataclass

from shardmill import messages, storage
from shardmill.errors import ConfigError


@dataclass(frozen=True, repr=False)
class Page:
    """A report or a diff, as one HTML page that fetches nothing. A notebook shows it inline."""

    html: str
    """The whole page."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page to a file. It replaces an earlier page, and refuses to replace any other file."""
        path = os.fspath(path)
        old = storage.stat(path)
        if old and (old.is_folder or storage.read(path, 0, 9).lower() not in (b"", b"<!doctype")):
            raise ConfigError(f"{messages.path(path)} is there already, and is no page. Name another file.")
        storage.make_folders(os.path.dirname(path) or os.curdir)
        storage.write(path, [self.html.encode()], durable=False)

    def __repr__(self) -> str:
        return f"<Page of {messages.size(len(self.html))}: show it in a notebook, or call save(FILE)>"

    def _repr_html_(self) -> str:
        """Puts the page in a frame, so that its styles and the notebook's stay apart."""
        framed = self.html.replace("<head>", '<head><base href="about:srcdoc">', 1)  # For its links to itself.
        style = "width:100%;height:48rem;border:0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(framed)}"></iframe>'
