"""Decides which files a cell may name."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable

from shardmill import messages, storage
from shardmill.reasons import Reason
from shardmill.spec.templates import fixed_folder

Fence = Callable[[str], Reason | None]
"""Says why a path may not be read, unless it may."""

_NOT_LISTED = Reason("names a file outside `limits.files_under`", "If it may be read, add its folder to that list.")


def _as_prefix(folder: str) -> str:
    return folder.rstrip("/") + "/"


def _is_within(path: str, folder: str) -> bool:
    """Checks whether a path is a folder or lies below it, once the links in both are followed."""
    return _as_prefix(storage.real(path)).startswith(_as_prefix(storage.real(folder)))


def _in_template(written: str, folder: str, path: str) -> Reason | None:
    """Keeps a path from climbing out of a folder. Links in the folder are its owner's, and may lead anywhere."""
    only_descends = path.startswith(folder) and os.pardir not in path[len(folder) :].split("/")
    if only_descends or _is_within(os.path.dirname(path), folder):
        return None
    return Reason(f"names a file outside {messages.quote(written)}, the folder of its `path`")


def _in_any(folders: list[str], path: str) -> Reason | None:
    return None if any(_is_within(path, folder) for folder in folders) else _NOT_LISTED


@functools.lru_cache(256)
def fence_of(template: str | None, files_under: tuple[str, ...] | None, config_folder: str) -> Fence:
    """Makes a feature's fence: the fixed folder of its template or, where cells are whole paths, `files_under`."""
    written = fixed_folder(template) if template else None
    if written is not None:
        literal = f"./{written}" if written.startswith("~") else written  # As in a cell, it is not the home folder.
        return functools.partial(_in_template, written, _as_prefix(storage.join(config_folder, literal)))
    if files_under is not None:
        return functools.partial(_in_any, [storage.join(config_folder, folder) for folder in files_under])
    return lambda path: None
