"""Checks that a cluster's workers see the files that its launcher does.

A worker on another disk would otherwise take a day for missing or an image for a reject, or write where nobody looks.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from shardmill import storage
from shardmill.spec.config import Config
from shardmill.spec.templates import fixed_folder
from shardmill.steps.fit.memory import Memory
from shardmill.steps.read.listing import SHARE_IT, Sizes, list_here, unseen_error
from shardmill.steps.usercode.transform import UserTransform
from shardmill.storage.globbing import is_hidden
from shardmill.versions.draft import Draft
from shardmill.versions.output import UNPUBLISHED

_SHARE_THE_STORE = "Give every worker this machine's endpoint and credentials for the bucket."
_OR_STOPPED = "If that is so already, this build was stopped or taken for dead, and its files are gone. Build again."


def _sources_on_disk(config: Config) -> dict[int, Sizes]:
    if all(storage.is_url(config.locate(path)) for source in config.sources for path in source.paths):
        return {}
    return {
        index: {file.path: file.size for file in listed.files if not storage.is_url(file.path)}
        for index, listed in enumerate(list_here(config))
    }


def _other_paths(config: Config, memory: Memory, transform: UserTransform | None) -> Iterator[tuple[str, str]]:
    """Lists what else a worker opens, by the key that names it. Look-ups, tokenizers and code are sent to it."""
    for index, source in enumerate(config.sources):
        yield from ((f"sources[{index}]", config.locate(path)) for path in source.other_paths)
    for name, feature in config.features.items():
        if feature.path_template and (folder := fixed_folder(feature.path_template)):
            yield f"features.{name}.path", config.locate(folder)
    for name, exclusion in config.exclude.items():
        yield from ((f"exclude.{name}", config.locate(path)) for path in exclusion.table.paths)
    yield from (("limits.files_under", config.locate(folder)) for folder in config.limits.files_under or ())
    if config.fit_from:
        yield from (("fit_from", folder) for folder in memory.vocabulary_folders.values())
    if transform:
        yield from (("watch", config.locate(path)) for path in transform.watched)


def _sample_of(path: str) -> str | None:
    """Picks a path that a worker has only if it has this one. For a folder it is an entry: a mount point is empty."""
    if storage.is_url(path) or (entry := storage.stat(path)) is None:
        return None
    if archive := storage.archive_of(path):
        return archive
    names = [name for name in storage.names_in(path) if not is_hidden(name)] if entry.is_folder else []
    return storage.join(path, names[0]) if names else path


@dataclass(frozen=True)
class WorkerCheck:
    """What each worker process must see before its first step: the draft, and a sample of each path on a disk."""

    draft: Draft
    samples: tuple[tuple[str, str], ...] = ()
    """Each is a key of the config, and a path."""

    def require_seen(self) -> None:
        """Raises ConfigError, with the path and the fix, unless this process sees them all."""
        _require_seen(self)


@functools.lru_cache(64)
def _require_seen(check: WorkerCheck) -> None:
    draft, folder = check.draft, check.draft.output.folder
    if not storage.is_file(draft.scratch(UNPUBLISHED)) and not draft.is_published:
        raise unseen_error(
            "output", folder, f"{_SHARE_THE_STORE if storage.is_url(folder) else SHARE_IT}\n{_OR_STOPPED}"
        )
    for key, path in check.samples:
        if storage.stat(path) is None:
            raise unseen_error(key, path)


def survey(
    config: Config, draft: Draft, memory: Memory, transform: UserTransform | None
) -> tuple[WorkerCheck, dict[int, Sizes]]:
    """Notes what the launcher sees on its disk: a check for each worker, and each source's files, by its index."""
    sources = _sources_on_disk(config)
    paths = [(f"sources[{index}]", next(iter(sizes))) for index, sizes in sources.items() if sizes]
    paths += _other_paths(config, memory, transform)
    samples = tuple((key, sample) for key, path in paths if (sample := _sample_of(path)))
    return WorkerCheck(draft, samples), sources
