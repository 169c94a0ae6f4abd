"""An output folder, and the draft of a version that is being built in it.

A draft is out of sight until one rename publishes it, and `latest` moves after that. Every step
may be repeated, even at the same moment, since files appear whole and always with the same bytes.
"""

from __future__ import annotations

import contextlib
import datetime
import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from shardmill import messages
from shardmill.errors import ConfigError, DataError, DataLossError
from shardmill.store.manifest import MANIFEST, Manifest, read_manifest

LATEST = "latest"
CLASSES = "classes.json"
FAILED_REJECTS = "failed-rejects.jsonl"
DRAFTS = ".drafts"


def _sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    """The system lets go of the lock if the process dies."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class Output:
    folder: str

    def path(self, *names: str) -> str:
        return os.path.join(self.folder, *names)

    def latest_manifest(self) -> Manifest | None:
        """None if there is no version, or none that can be read: a build must be able to replace that."""
        with contextlib.suppress(FileNotFoundError, DataLossError):
            return read_manifest(self.path(LATEST))
        return None

    def known_classes(self) -> dict[str, list[str]]:
        """The inferred classes of every version so far, by feature."""
        try:
            with open(self.path(CLASSES), "rb") as file:
                classes = json.load(file)
        except FileNotFoundError:
            return {}
        except ValueError:
            classes = None
        if not isinstance(classes, dict) or not all(isinstance(names, list) for names in classes.values()):
            raise DataLossError(
                f"{messages.path(self.path(CLASSES))} is damaged. It keeps label ids stable.\n"
                "Restore it from the classes in the latest manifest, or delete it to number them afresh."
            )
        return classes

    def new_draft(self) -> Draft:
        latest = self.path(LATEST)
        if os.path.exists(latest) and not os.path.islink(latest):
            raise ConfigError(f"{messages.path(latest)} must be a link to a version. Move it, or change `output`.")
        now = datetime.datetime.now(datetime.UTC)
        draft = Draft(self, f"{now:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}")
        os.makedirs(draft.scratch("version", "index"))
        return draft


@dataclass(frozen=True)
class Draft:
    output: Output
    version: str

    def scratch(self, *names: str) -> str:
        """A path that lasts until the draft is discarded."""
        return self.output.path(DRAFTS, self.version, *names)

    def unique_scratch(self) -> str:
        return self.scratch(secrets.token_hex(12))

    @contextlib.contextmanager
    def write_whole(self, path: str) -> Iterator[BinaryIO]:
        """The file appears at `path` only when it is complete and on the disk."""
        with open(self.unique_scratch(), "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)

    def create(self, name: str) -> contextlib.AbstractContextManager[BinaryIO]:
        """A file of the version."""
        return self.write_whole(self.scratch("version", name))

    @property
    def published_folder(self) -> str:
        return self.output.path(self.version)

    @property
    def is_published(self) -> bool:
        return os.path.exists(os.path.join(self.published_folder, MANIFEST))

    def add_classes(self, classes: dict[str, list[str]]) -> None:
        """Refuses ids that another build has given other meanings since this one read them."""
        if not classes:
            return
        with _locked(self.output.folder):
            known = self.output.known_classes()
            merged = known | {name: max(known.get(name, []), names, key=len) for name, names in classes.items()}
            for name, names in (*known.items(), *classes.items()):
                if merged[name][: len(names)] != names:
                    raise DataError(f"Another build has just added other classes to {name!r}. Build again.")
            if merged != known:
                with self.write_whole(self.output.path(CLASSES)) as file:
                    file.write(json.dumps(merged, indent=2, ensure_ascii=False).encode() + b"\n")

    def publish(self) -> None:
        try:
            _sync_folder(self.scratch("version", "index"))
            _sync_folder(self.scratch("version"))
            os.rename(self.scratch("version"), self.published_folder)
        except FileNotFoundError:
            if not self.is_published:
                raise
        _sync_folder(self.output.folder)
        link = self.unique_scratch()
        os.symlink(self.version, link)
        os.replace(link, self.output.path(LATEST))
        _sync_folder(self.output.folder)
        with contextlib.suppress(FileNotFoundError):
            os.remove(self.output.path(FAILED_REJECTS))

    def discard(self) -> None:
        """Removes the scratch files and, unless it was published, the version. Call it once the run is over."""
        shutil.rmtree(self.scratch(), ignore_errors=True)
        with contextlib.suppress(OSError):  # Another build may be using it.
            os.rmdir(self.output.path(DRAFTS))
