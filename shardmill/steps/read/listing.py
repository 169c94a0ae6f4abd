"""Lists every source of a config. It needs no Beam, so that a build can be skipped without it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from shardmill import messages, storage
from shardmill.errors import ConfigError
from shardmill.sources import format_of
from shardmill.sources.base import File
from shardmill.sources.listing import check_days, list_files
from shardmill.spec.config import Config
from shardmill.spec.sources import LakeSource
from shardmill.storage.globbing import Listings, Walker, split_glob

_THREADS = 16
Sizes = dict[str, int]
"""The size of each file, by its path."""
SHARE_IT = "Put it in a bucket (s3:// or gs://), or on a disk that every worker has at the same path."


class Branch(NamedTuple):
    """Folders that one worker can list."""

    root: storage.Entry
    rest: list[str]
    listed: Listings


class Listed(NamedTuple):
    """The files of one source."""

    files: list[File]
    warnings: list[str]
    empty_days: set[str]


def is_slow_to_list(config: Config) -> bool:
    return any(storage.is_url(config.locate(path)) for source in config.sources for path in source.paths)


def find_branches(config: Config) -> Iterator[Branch]:
    """Divides the listing: by the days of a window, and otherwise by the folders where a pattern starts."""
    for source in config.sources:
        for day, pattern in () if isinstance(source, LakeSource) else source.patterns(config.date):
            if day:
                yield Branch(*split_glob(pattern, config.folder), {})
                continue
            walker = Walker(config.output_folder)
            yield from (Branch(*branch, {}) for branch in walker.branches(pattern, config.folder))
            yield Branch(storage.Entry(pattern), [], walker.listings)


def list_branch(branch: Branch, config: Config) -> Listings:
    walker = Walker(config.output_folder, branch.listed)
    walker.below(branch.root, branch.rest)
    return walker.listings


def list_sources(config: Config, listings: Iterable[Listings]) -> Iterator[Listed]:
    """Finds each source's files, without those that an earlier one has. A folder not in `listings` is listed now."""
    known = {folder: entries for listing in listings for folder, entries in listing.items()}
    owners: dict[str, int] = {}
    for index, source in enumerate(config.sources):
        format = format_of(config, index)
        listing = list_files(format, config.folder, config.output_folder, config.date, known)
        missing_days = check_days(source, listing.empty_days, config.date)
        files, repeated = [], []
        for file in listing.files:
            identity = format.identify(file.path)
            is_new = identity not in owners
            owner = owners.setdefault(identity, index)
            if config.sources[owner].split != source.split:
                raise ConfigError(
                    f"{messages.path(file.path)} is matched by sources[{owner}] and sources[{index}], for "
                    "different splits.\nNarrow their `paths`, so that each file is in one split."
                )
            if is_new:
                files.append(file)
            else:
                repeated.append(file.path)
        if not files:
            raise ConfigError(f"Every file of sources[{index}] is matched by an earlier source. Remove it.")
        warnings = list(listing.warnings(source.format))
        if repeated:
            skipped = messages.paths(repeated)
            warnings.append(f"Skipped {skipped}: the same file is already read, by another path or source.")
        if missing_days:
            warnings.append(f"sources[{index}] has no data for {messages.listing(missing_days)}.")
        yield Listed(files, warnings, listing.empty_days)


def list_here(config: Config) -> list[Listed]:
    """Lists the sources in this process, with threads in place of workers."""
    branches = find_branches(config) if is_slow_to_list(config) else ()
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(list_sources(config, pool.map(lambda branch: list_branch(branch, config), branches)))


def unseen_error(key: str, path: str, fix: str = SHARE_IT) -> ConfigError:
    return ConfigError(
        f"A worker cannot see {messages.path(path)} as this machine does, and needs it for `{key}`.\n{fix}"
    )


def require_listed(index: int, listed: Sequence[File], expected: Sizes) -> None:
    """Raises ConfigError if a worker's list of a source lacks a file that the launcher saw, or has another size."""
    sizes = {file.path: file.size for file in listed} if expected else {}
    for path, size in expected.items():
        if sizes.get(path) != size:
            raise ConfigError(f"{unseen_error(f'sources[{index}]', path)} If it has only just changed, build again.")
