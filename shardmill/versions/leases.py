"""Keeps a version on a disk from being pruned while a reader has it open.

A lease is a shared lock on the version's manifest, so the system ends it when its process dies.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable
from typing import Any

from shardmill import storage
from shardmill.storage import locks
from shardmill.versions.manifest import MANIFEST
from shardmill.versions.output import time_of


class Lease:
    """Lasts until the last reference to it is dropped. A pickle takes it again in the process that loads it."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        if (descriptor := locks.share(os.path.join(folder, MANIFEST))) is not None:
            weakref.finalize(self, os.close, descriptor)

    def __reduce__(self) -> tuple[Any, ...]:
        return lease, (self._folder,)


_taken: weakref.WeakValueDictionary[str, Lease] = weakref.WeakValueDictionary()
"""One lease serves all of a process's readers of a version, so that they take one file descriptor."""


def lease(folder: str) -> Lease | None:
    """Takes a lease on a version. There is none for a bucket, or for a folder that no build would prune."""
    if storage.is_url(folder) or not time_of(os.path.basename(folder)):
        return None
    return _taken.get(folder) or _taken.setdefault(folder, Lease(folder))


def leases_on_files(paths: Iterable[str | bytes]) -> list[Lease]:
    """Takes a lease on each version that some files are in."""
    folders = {os.path.dirname(os.fsdecode(path)) for path in paths}
    return list(filter(None, (lease(os.path.realpath(folder)) for folder in folders if not storage.is_url(folder))))


def is_leased(folder: str) -> bool:
    return not storage.is_url(folder) and locks.is_shared(os.path.join(folder, MANIFEST))
