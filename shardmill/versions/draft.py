"""A version that is being built.

Its files appear whole and always with the same bytes, so every step may be repeated, even at the
same moment. Moving `latest` publishes it, and only if `latest` is still where the build found it.
"""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

import xxhash

from shardmill import errors, messages, storage
from shardmill.errors import ConfigError, ShardmillError, SupersededError
from shardmill.storage import disk, locks
from shardmill.versions import tfds, tokenizers, vocabularies
from shardmill.versions.manifest import INDEXES, INPUTS, MANIFEST, REJECTS, RUN, STATISTICS
from shardmill.versions.output import CACHE, DRAFTS, FAILED, FAILED_REJECTS, LATEST, UNPUBLISHED, Output, time_of
from shardmill.versions.stored_config import CONFIG, LOOKUP_FILE

_FAILURE = "failure.json"
_ALIVE = "alive"
"""A file that is there until the build ends. It says whether the build holds a lock on it, or was abandoned."""
_ABANDONED = b"abandoned"
_STOPPED = "This build was stopped, or taken for dead, and its files are gone. Build again."

_OVERTAKEN_FOR = datetime.timedelta(hours=1)
_LONGEST_BUILD = datetime.timedelta(days=7)
_OWN_FILES = (MANIFEST, CONFIG, INPUTS, REJECTS, RUN, STATISTICS, tfds.INFO, tfds.FEATURES)
_OWN_NAME = re.compile(
    rf"\w+-\d{{5}}-of-\d{{5}}\.(index|lengths|lineage|members|tfrecord(\.gz|\.zz)?)|.+{re.escape(tfds.LABELS)}"
    rf"|{LOOKUP_FILE}|{tokenizers.NAME_PATTERN}|{vocabularies.NAME_PATTERN}"
)


def _remove_own_files(folder: str) -> None:
    """Removes a version's files. Anything else that was put in its folder stays, and so does the folder."""
    storage.remove(os.path.join(folder, MANIFEST))
    for place in (os.path.join(folder, INDEXES), folder):
        own = [name for name in storage.names_in(place) if name in _OWN_FILES or _OWN_NAME.fullmatch(name)]
        storage.remove(*(os.path.join(place, name) for name in own))
        storage.remove(place)


def _remove_empty_folders(output: Output) -> None:
    with output.locked():
        storage.remove(output.path(DRAFTS), output.path(CACHE))


@dataclass(frozen=True)
class Draft:
    """A version from the start of its build until it is published or cleared."""

    output: Output
    version: str
    base: str | None = None
    """Where `latest` pointed when the build began."""

    @classmethod
    def following(cls, output: Output, base: str | None) -> Draft:
        if not locks.are_supported():
            raise ConfigError("Building needs Unix, for `fcntl`. Build on Linux, macOS or WSL, and read the data here.")
        output.require_link()
        return cls(output, output.new_name(), base)

    @property
    def _is_on_disk(self) -> bool:
        return not storage.is_url(self.output.folder)

    def scratch(self, *names: str) -> str:
        """Gives a path for scratch files, which lasts until the draft is cleared."""
        return self.output.path(DRAFTS, self.version, *names)

    @property
    def published_folder(self) -> str:
        return self.output.path(self.version)

    @property
    def folder(self) -> str:
        """Where its files are written: out of sight on a disk, and in place in a bucket, which cannot rename."""
        return self.scratch(self.version) if self._is_on_disk else self.published_folder

    @property
    def is_published(self) -> bool:
        return self.output.is_published(self.version)

    def is_surely_published(self) -> bool:
        """Checks for publication after a failure, when the store may be out of reach. In doubt, says no."""
        with contextlib.suppress(OSError, ShardmillError):
            return self.is_published
        return False

    def _is_alive(self) -> bool:
        return storage.read_if_there(self.scratch(_ALIVE)) not in (None, _ABANDONED)

    def create(self, name: str) -> contextlib.AbstractContextManager[BinaryIO]:
        """Opens a file of the version for writing.

        A job that outlives its draft cannot write the manifest, with which the folder would count as published.
        """
        if name == MANIFEST and not self._is_alive() and not self.is_published:
            raise ShardmillError(_STOPPED)
        return storage.create(os.path.join(self.folder, name), self.scratch())

    def save_part(self, content: bytes) -> str:
        """Saves a scratch file under a name taken from its content, so that a retry changes nothing."""
        path = self.scratch(xxhash.xxh3_128_hexdigest(content))
        storage.write(path, [content], durable=False)
        return path

    def save_failure(self, error: Exception) -> None:
        """Saves an error for the launcher, to which a runner would pass only a traceback as text."""
        if isinstance(error, ShardmillError):
            with contextlib.suppress(OSError, ShardmillError):
                self._mark(_FAILURE, json.dumps([type(error).__name__, str(error)]).encode())

    def saved_failure(self) -> ShardmillError | None:
        if content := storage.read_if_there(self.scratch(_FAILURE)):
            kind, message = json.loads(content)
            return getattr(errors, kind, ShardmillError)(message)
        return None

    def _mark(self, name: str, content: bytes = b"") -> None:
        storage.write(self.scratch(name), [content], durable=False)

    def begin(self, attendant: contextlib.ExitStack | None = None) -> None:
        """Makes the draft's folders. On a disk, `attendant` holds a lock that tells other builds this one lives."""
        storage.make_folders(self.output.folder)
        with self.output.locked():
            storage.make_folders(os.path.join(self.folder, INDEXES))
            will_lock = attendant is not None and self._is_on_disk
            self._mark(_ALIVE, b"locked" if will_lock else b"unlocked")
            self._mark(UNPUBLISHED)
            if attendant and will_lock and not attendant.enter_context(locks.locked_file(self.scratch(_ALIVE))):
                self._mark(_ALIVE, b"unlocked")  # Or another build would take the free lock for this one's death.

    def _move_into_place(self) -> None:
        if self._is_on_disk and not os.path.isdir(self.published_folder):
            disk.sync_folder(os.path.join(self.folder, INDEXES))
            disk.sync_folder(self.folder)
            os.rename(self.folder, self.published_folder)
            disk.sync_folder(self.output.folder)

    def publish(self) -> None:
        """Moves `latest` to this version. Raises SupersededError if `latest` has moved since the build began."""

        def choose(current: str | None) -> str | None:
            if self.is_published:
                return None
            if current != self.base:
                raise SupersededError(f"`latest` was moved to {current} while this build ran. Build again.")
            if not self._is_alive():
                raise ShardmillError(_STOPPED)
            self._move_into_place()
            self.output.confirm(current)
            return self.version

        storage.of(self.folder).move_pointer(self.output.path(LATEST), choose, self.scratch())
        self.output.confirm(self.version)
        storage.remove(self.output.path(FAILED_REJECTS))

    def set_aside(self) -> str:
        """Keeps it to be looked at, until the next build. Returns its path."""
        pointer = self.output.path(FAILED)
        if not storage.is_url(pointer) and os.path.exists(pointer) and not os.path.islink(pointer):
            raise ConfigError(f"{messages.path(pointer)} is in the way of a version that failed its checks. Move it.")
        target = self.folder[len(self.output.folder) + 1 :]
        storage.of(pointer).move_pointer(pointer, lambda _: target, self.scratch())
        return pointer

    @property
    def is_set_aside(self) -> bool:
        return os.path.basename(self.output.target_of(FAILED) or "") == self.version

    def is_dead(self) -> bool:
        """Checks whether its build is over.

        It is if it has failed and a later build has overtaken it. Otherwise its lock tells or, without one, its age.
        """
        is_overtaken = self.version < (self.output.target_of(LATEST) or "")
        if is_overtaken and storage.is_file(self.scratch(_FAILURE)):
            return True
        with self.output.locked():
            alive = storage.read_if_there(self.scratch(_ALIVE))
            if alive is None:
                return True
            if alive == b"locked" and self._is_on_disk:
                held = locks.is_locked(self.scratch(_ALIVE))
                if held is not None:
                    return not held
        now = datetime.datetime.now(datetime.UTC)
        longest = _OVERTAKEN_FOR if is_overtaken or self.is_published else _LONGEST_BUILD
        return self.is_set_aside or now - (time_of(self.version) or now) > longest

    def _end(self) -> bool:
        """Ends the build, so that the draft can no longer be published. Returns whether it was."""
        with self.output.locked():
            storage.remove(self.scratch(_ALIVE))
            return self.output.target_of(LATEST) == self.version or not storage.is_file(self.scratch(UNPUBLISHED))

    def clear(self) -> None:
        """Removes the scratch files and, unless it was published, the version."""
        if not self._end():
            if self.is_set_aside:
                storage.remove(self.output.path(FAILED))
            _remove_own_files(self.published_folder)
            storage.remove_tree(self.output.path(CACHE, self.version))
        storage.remove_tree(self.scratch())
        _remove_empty_folders(self.output)

    def close(self) -> None:
        """Clears the draft, but keeps a version that was set aside."""
        if not self.is_set_aside:
            self.clear()
            return
        self._end()
        storage.remove(*(e.path for e in storage.entries(self.scratch()) if e.path != self.scratch(UNPUBLISHED)))

    def abandon(self) -> None:
        """Stops a job that may still be running from publishing, and leaves its files until the draft is dead."""
        with self.output.locked():
            self._mark(_ALIVE, _ABANDONED)

    def retract(self, is_wanted: Callable[[], bool]) -> bool:
        """Removes a published version, unless it is wanted after all. If interrupted, any build finishes that."""
        with self.output.locked():
            if is_wanted():
                return False
            storage.make_folders(self.scratch())
            self._mark(UNPUBLISHED)
        self.clear()
        return True


def clear_leftovers(output: Output) -> None:
    """Clears the drafts of builds that are over, however they ended."""
    for version in output.own_names(DRAFTS):
        draft = Draft(output, version)
        if draft.is_dead():
            draft.clear()
    if not storage.is_url(output.folder):  # A night with nothing to do writes nothing to a bucket.
        _remove_empty_folders(output)
