"""The files that decide what a `transform` does, apart from its own modules."""

from __future__ import annotations

import functools
import os
import site
import sysconfig
from collections.abc import Iterator, Sequence
from types import ModuleType

import xxhash

from shardmill import messages, storage
from shardmill.errors import ConfigError
from shardmill.steps.usercode.modules import local_code
from shardmill.storage.checksums import checksum_of
from shardmill.storage.globbing import Walker

Digests = dict[str, str]
"""Something that changes with a file's content, by the file's path."""


def digest_of(entry: storage.Entry) -> str:
    """Hashes a file on a disk. In a bucket, the store's own checksum serves."""
    return entry.stamp if storage.is_url(entry.path) else f"{checksum_of(entry.path):032x}"


def watched_files(patterns: Sequence[str], folder: str, output: str) -> Digests:
    """Hashes the files that `watch` names. Their paths are from the config's folder."""
    digests = {}
    for pattern in patterns:
        walker = Walker(output)
        found = walker.find(pattern, folder)
        if not found.has_match:
            raise ConfigError(
                f"`watch` names {messages.path(storage.join(folder, pattern))}, which is not there.\n"
                "Correct the path. It is relative to the config file."
            )
        skipped = filter(None, map(storage.stat, walker.skipped))  # A source has no use for `.env`, but code may.
        hidden = [entry for entry in skipped if not entry.is_folder and not entry.is_special]
        for entry in (*found.named, *found.in_folders, *hidden):
            if "__pycache__" not in entry.path.split("/"):
                digests[storage.relative(entry.path, folder)] = digest_of(entry)
    return dict(sorted(digests.items()))


@functools.cache
def _library_folders() -> tuple[str, ...]:
    ours = os.path.dirname(os.path.dirname(storage.__file__))
    folders = [ours, sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.join(folder, "") for folder in folders)


def files_behind(module: ModuleType) -> Iterator[tuple[str, str]]:
    """Hashes a module that is no installed library, and those from the same folder that it imports."""
    path = getattr(module, "__file__", None)
    if not path or path.startswith(_library_folders()):
        return
    root = os.path.abspath(path)
    for _ in range(module.__name__.count(".") + (2 if hasattr(module, "__path__") else 1)):
        root = os.path.dirname(root)
    for file, source in local_code(module.__name__, root).items():
        yield os.path.join(root, file), xxhash.xxh3_128_hexdigest(source)
