"""Compares a version with what a build would now give."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from shardmill import machine, messages, storage
from shardmill.errors import DataLossError
from shardmill.sources.base import File
from shardmill.sources.files import fault_of_file
from shardmill.spec.config import Config
from shardmill.steps.fit.classes import ClassFitter
from shardmill.steps.freshness.folders import divide_by_folder, look_up_together
from shardmill.steps.freshness.recipe import Recipe, differing_keys
from shardmill.steps.usercode.watching import Digests, digest_of
from shardmill.storage.checksums import checksum_of
from shardmill.versions import tfds
from shardmill.versions.history import History
from shardmill.versions.inputs import FROM_PYTHON, InputFile
from shardmill.versions.locate import Version
from shardmill.versions.manifest import REJECTS
from shardmill.versions.output import CLASSES, Output
from shardmill.versions.sizes import check_sizes
from shardmill.versions.tokenizers import TOKENIZERS
from shardmill.versions.vocabularies import file_names

_PARTS = {
    "config": "the config has changed at",
    "implied": "the config has changed at",
    "transform": "the transform has changed in",
    "lookups": "a look-up or an excluded table has changed in",
    "fit_from": "other values have been fitted in",
    TOKENIZERS: "the tokenizer has changed in",
    "date": "there is another date for",
    "encoder": "there is another version of",
}
_AT_ONCE, _BUCKET_THREADS = 4096, 32
_TASK_FILES, _TASK_BYTES = 128, 1 << 20
"""How much of a disk a thread hashes at a time. Handing it one small file would cost more than hashing that."""


def _recipe_changes(old: Recipe, new: Recipe) -> Iterator[str]:
    for part, text in _PARTS.items():
        if part == "implied" and (part not in old or part not in new or old.get("config") != new["config"]):
            continue  # An older release did not record it, or the reason has been given.
        if part == "date" and part in old and part in new and old[part] != new[part]:
            yield f"{text} '_date': {new[part]['_date']}, in place of {old[part]['_date']}"
        elif keys := list(differing_keys(old.get(part, {}), new.get(part, {}))):
            named = [key for key in keys if key != "feature_order"] or ["features"]
            yield f"{text} {messages.listing(named, 3)}"


def changed_settings(reasons: Iterable[str]) -> list[str]:
    """Picks out the reasons for a build that are about its settings, and not about its sources."""
    return [reason for reason in reasons if reason.startswith(tuple(_PARTS.values()))]


def _import_changes(imported: Digests, folder: str) -> Iterator[str]:
    """Compares the modules that the `transform` imported from elsewhere than the config's folder."""
    entries = {path: storage.stat(storage.join(folder, path)) for path in imported}
    if changed := [path for path, entry in entries.items() if not entry or digest_of(entry) != imported[path]]:
        yield f"{_PARTS['transform']} {messages.listing(changed, 3)}"


def _folder_changes(earlier_folder: str, config: Config, sources: Sequence[Sequence[File]]) -> Iterator[str]:
    """Notices a renamed class folder that holds the config, and so is not in the paths from there."""
    if earlier_folder == config.folder:
        return
    for source, files in zip(config.sources, sources, strict=True):
        if not source.has_class_folders:
            continue
        for folder in sorted({os.path.dirname(file.path) for file in files}):
            earlier = os.path.join(earlier_folder, storage.relative(folder, config.folder))
            if os.path.basename(os.path.normpath(earlier)) != os.path.basename(folder):
                yield f"the folder {messages.quote(os.path.basename(folder))} has been renamed"


def class_changes(version: Version, config: Config) -> list[str]:
    """Notices an edit of the output folder's classes. Those that a rolled-back version added are none."""
    output, changes = Output(config.output_folder), []
    inferred = [
        name for name, feature in config.features.items() if ClassFitter.is_needed(feature) and not config.fit_from
    ]
    listed = output.known_classes() if inferred else {}
    for name in inferred:
        used, known = list(version.manifest.features[name].class_names or ()), listed.get(name, [])
        has_moved = known[: len(used)] != used[: len(known)]
        if has_moved or (len(known) > len(used) and not History(output).rolled_back()):
            changes.append(f"{CLASSES} has changed for {name!r}")
    return changes


def _about(names: Sequence[str], one: str, many: str) -> Iterator[str]:
    if names:
        yield f"{messages.listing(names, 2)} {one if len(names) == 1 else many}"


def _checksum_on_disk(path: str) -> str | None:
    """Gives a file's checksum as inputs.jsonl has it, which is None for one that cannot be read."""
    try:
        return f"{checksum_of(path):032x}"
    except OSError as error:
        if fault_of_file(path, error) is None:
            raise
        return None


def _is_unchanged(config: Config, listed: Mapping[str, File | storage.Entry], record: InputFile) -> bool:
    """Compares a file with its record: by the store's own checksum in a bucket, and by content on a disk."""
    path = config.locate(record.path)
    found = listed.get(record.path) or (storage.stat(path) if record.source is None else None)
    if found is None or getattr(found, "is_folder", False) or getattr(found, "is_special", False):
        return record.bytes is None
    was_unreadable = record.source is not None and record.bytes is None
    if found.size != record.bytes and not was_unreadable:
        return False
    if record.path == FROM_PYTHON:
        return found.stamp == record.xxh3_128
    if storage.is_url(path):
        return found.stamp == record.stamp or storage.has_stamp(path, record.stamp)
    return _checksum_on_disk(path) == record.xxh3_128


def _without_members(config: Config, records: Iterable[InputFile]) -> list[InputFile]:
    """Leaves out repeats, and the members of archives, since each archive has a record of its own."""
    distinct = {record.path: record for record in records}
    archive_of = functools.cache(lambda folder: storage.archive_of(f"{config.locate(folder)}/"))
    return [record for path, record in distinct.items() if not archive_of(os.path.dirname(path))]


def _tasks(records: Iterable[InputFile]) -> Iterator[list[InputFile]]:
    task: list[InputFile] = []
    held = 0
    for record in records:
        if len(task) >= _TASK_FILES or held >= _TASK_BYTES:
            yield task
            task, held = [], 0
        task.append(record)
        held += record.bytes or 0
    yield task


def _first_changed(config: Config, listed: dict[str, File], distinct: Sequence[InputFile]) -> list[str]:
    """Looks at files one by one. It finds the first few that have changed, and reads no further."""
    is_remote = any(storage.is_url(config.locate(record.path)) for record in distinct[-1:])

    def changed_among(task: list[InputFile]) -> list[str]:
        return [record.path for record in task if not _is_unchanged(config, listed, record)]

    pool = ThreadPoolExecutor(_BUCKET_THREADS if is_remote else machine.cores())
    try:
        for start in range(0, len(distinct), _AT_ONCE):
            some = distinct[start : start + _AT_ONCE]
            tasks = ([record] for record in some) if is_remote else _tasks(some)
            if changed := [path for paths in pool.map(changed_among, tasks) for path in paths]:
                return changed
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for a huge file.
    return []


def _in_doubt(config: Config, folders: Iterable[list[InputFile]]) -> list[InputFile]:
    """Leaves out the files that a listing of their folder shows to be unchanged."""

    def among(records: list[InputFile]) -> list[InputFile]:
        found = look_up_together(config, records)
        return [record for record in records if record.path not in found or not _is_unchanged(config, found, record)]

    pool = ThreadPoolExecutor(_BUCKET_THREADS)
    try:
        return [record for records in pool.map(among, folders) for record in records]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _changed_files(config: Config, listed: dict[str, File], records: Iterable[InputFile]) -> list[str]:
    """Finds the first few files that have changed."""
    apart, folders = divide_by_folder(config, _without_members(config, records), listed)
    return _first_changed(config, listed, apart) or _first_changed(config, listed, _in_doubt(config, folders))


def _input_changes(config: Config, sources: Sequence[Sequence[File]], records: list[InputFile]) -> Iterator[str]:
    now = {(storage.relative(f.path, config.folder), index): f for index, files in enumerate(sources) for f in files}
    before = {(record.path, record.source): record for record in records if record.source is not None}
    resized = [key[0] for key, file in now.items() if key in before and before[key].bytes not in (None, file.size)]
    resized += [key[0] for key, file in now.items() if key in before and before[key].view != file.view_digest]
    listed = {path: file for (path, _), file in now.items()}
    if now.keys() == before.keys() and not resized:
        resized = _changed_files(config, listed, records)
    old_paths = {path for path, _ in before}
    yield from _about([path for path in listed if path not in old_paths], "is new", "are new")
    yield from _about([path for path, _ in before if path not in listed], "is no longer read", "are no longer read")
    moved = [path for path, source in now if path in old_paths and (path, source) not in before]
    yield from _about(moved, "is now in another source", "are now in other sources")
    yield from _about(resized, "has changed", "have changed")


def _is_whole(version: Version) -> bool:
    """Checks a version's files, as far as that can be done without reading the shards."""
    try:
        check_sizes(version)
        version.statistics()
    except DataLossError:
        return False
    named = {*version.manifest.files, *file_names(version.manifest.features), *tfds.metadata(version.manifest)}
    return {REJECTS, *named} <= set(storage.names_in(version.folder))


def changes_since(version: Version, config: Config, recipe: Recipe, sources: Sequence[Sequence[File]]) -> list[str]:
    """Says in a few phrases why a build would give something else. The list is empty if it would not."""
    if not _is_whole(version) or (records := version.inputs()) is None:
        return ["the latest version has missing or damaged files"]
    made = version.run_record()
    if not made.get("recipe"):
        return ["the latest version does not record how it was made"]
    changes = [
        *_recipe_changes(made["recipe"], recipe),
        *_import_changes(made.get("imported", {}), config.folder),
        *_folder_changes(made.get("folder", config.folder), config, sources),
    ]
    return changes or list(_input_changes(config, sources, records))
