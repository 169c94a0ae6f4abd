"""Decides which files a cell may name."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator

from shardmill import messages, storage
from shardmill.reasons import Reason
from shardmill.spec.config import Config
from shardmill.spec.templates import fixed_folder

Fence = Callable[[str], Reason | None]
"""Says why a path may not be read, unless it may."""

_NOT_LISTED = Reason("names a file outside `limits.files_under`", "If it may be read, add its folder to that list.")
_NOT_NEARBY = Reason(
    "names a file outside the config's folder and the sources' folders",
    "If you trust the table, list the folders that it may name, as in `limits: {files_under: [/data/photos]}`.",
)


def anywhere(path: str) -> None:
    """The fence that allows every path."""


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


@functools.lru_cache(256)
def template_fence(template: str | None, config_folder: str) -> Fence | None:
    """Makes the fence of a template's fixed folder. It is None where there is none, and so cells are whole paths."""
    written = fixed_folder(template) if template else None
    if written is None:
        return None
    literal = f"./{written}" if written.startswith("~") else written  # As in a cell, it is not the home folder.
    return functools.partial(_in_template, written, _as_prefix(storage.join(config_folder, literal)))


def fence_around(folders: Iterable[str], reason: Reason) -> Fence:
    """Makes a fence that follows links. It remembers where each folder leads, so make one for each block of rows."""
    real_folder = functools.cache(lambda folder: _as_prefix(storage.real(folder)))
    allowed = functools.cache(lambda: tuple(map(real_folder, folders)))

    def fence(path: str) -> Reason | None:
        folder, name = os.path.split(path)
        is_plain = name != os.pardir and not os.path.islink(path)
        return None if (real_folder(folder) if is_plain else storage.real(path)).startswith(allowed()) else reason

    return fence


def _folder_of(pattern: str) -> str:
    """Finds the last folder that a source's path names, before any file's name, wildcard or date."""
    start = re.split(r"[*?]|\{date", pattern)[0]
    return start if start == pattern and storage.is_folder(start) else os.path.dirname(start)


def _source_folders(config: Config, table_folder: str) -> Iterator[str]:
    yield from (config.folder, table_folder)
    for source in (*config.sources, *(lookup.table for lookup in config.lookups.values())):
        yield from (_folder_of(config.locate(path)) for path in (*source.paths, *source.other_paths))


def whole_path_fence(config: Config, table_folder: str | None) -> Fence:
    """Makes the fence for whole paths in a table that lies in some folder, or in the user's own data if it is None."""
    if config.limits.files_under is not None:
        return fence_around(map(config.locate, config.limits.files_under), _NOT_LISTED)
    return anywhere if table_folder is None else fence_around(_source_folders(config, table_folder), _NOT_NEARBY)
