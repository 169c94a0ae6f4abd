"""An output folder: its versions, the pointers to them, and the classes that they share."""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import re
import secrets
from dataclasses import dataclass

from shardmill import messages, storage
from shardmill.errors import ConfigError, DataLossError, SupersededError
from shardmill.storage import locks
from shardmill.versions.manifest import MANIFEST, Manifest, read_manifest

LATEST = "latest"
FAILED = "failed"
CLASSES = "classes.json"
FAILED_REJECTS = "failed-rejects.jsonl"
DRAFTS = ".drafts"
CACHE = ".cache"
FITTED = ".fitted"
UNPUBLISHED = "unpublished"
"""A file in a version's folder under DRAFTS. While it is there, the version counts only if it is the latest."""

_STAMP = "%Y%m%dT%H%M%SZ"

Classes = dict[str, list[str]]


def time_of(version: str) -> datetime.datetime | None:
    """Reads from a version's name when its build started. Returns None for a name that Shardmill did not give."""
    with contextlib.suppress(ValueError):
        if re.fullmatch(r"\d{8}T\d{6}Z-[0-9a-f]{6}", version):
            return datetime.datetime.strptime(version[:-7], _STAMP).replace(tzinfo=datetime.UTC)
    return None


@dataclass(frozen=True)
class Output:
    """An output folder, on a disk or in a bucket."""

    folder: str

    def path(self, *names: str) -> str:
        return os.path.join(self.folder, *names)

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Keeps `latest` from moving, and other holders out, for a moment. A bucket has no locks."""
        return locks.locked_folder(self.folder) if os.path.isdir(self.folder) else contextlib.nullcontext()

    def target_of(self, pointer: str) -> str | None:
        return storage.of(self.folder).read_pointer(self.path(pointer))

    def require_link(self) -> None:
        latest = self.path(LATEST)
        if os.path.isdir(latest) and not os.path.islink(latest):
            raise ConfigError(f"{messages.path(latest)} must be a link to a version, and is a folder. Move it away.")

    def own_names(self, *below: str) -> list[str]:
        """Lists the names in a folder that are formed as versions' are, oldest first."""
        return [name for name in storage.names_in(self.path(*below)) if time_of(name)]

    def new_name(self) -> str:
        """Names a new version, so that it sorts after every other even if this machine's clock is behind."""
        now = datetime.datetime.now(datetime.UTC)
        suffix, newest = f"{now.microsecond * 16 + secrets.randbelow(16):06x}", max(self.own_names(), default="")
        if f"{now:{_STAMP}}-{suffix}" <= newest:
            now = (time_of(newest) or now) + datetime.timedelta(seconds=1)
        return f"{now:{_STAMP}}-{suffix}"

    def is_published(self, version: str) -> bool:
        # In this order, since whatever moves `latest` away from a version first removes that file.
        counts = self.target_of(LATEST) == version or not storage.is_file(self.path(DRAFTS, version, UNPUBLISHED))
        return counts and storage.is_file(self.path(version, MANIFEST))

    def versions(self) -> list[str]:
        """Lists the published versions, oldest first."""
        return list(filter(self.is_published, self.own_names()))

    def confirm(self, version: str | None) -> None:
        """Makes a version count whether or not it is the latest."""
        if version and time_of(version):
            storage.remove(self.path(DRAFTS, version, UNPUBLISHED))

    def manifest_of(self, version: str | None) -> Manifest | None:
        """Reads a version's manifest. Returns None if it cannot, since a build must be able to replace it."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, DataLossError):
            return read_manifest(self.path(version)) if version else None
        return None

    def _parse_classes(self, content: bytes | None) -> Classes:
        try:
            classes = {} if content is None else json.loads(content)
        except ValueError:
            classes = None
        if not isinstance(classes, dict) or not all(isinstance(names, list) for names in classes.values()):
            raise DataLossError(
                f"{messages.path(self.path(CLASSES))} is damaged. It keeps label ids stable.\n"
                "Restore it, or delete it to go on from the classes of the versions that are left."
            )
        return classes

    def known_classes(self) -> Classes:
        """Reads the inferred classes of every version so far, by feature."""
        return self._parse_classes(storage.read_if_there(self.path(CLASSES)))

    def add_classes(self, classes: Classes, scratch: str, listed: Classes | None = None) -> None:
        """Remembers classes. Raises SupersededError if another build has since given their ids other meanings.

        It forgets a label's inferred classes if a config has `listed` others in their places.
        """

        def merge(content: bytes | None) -> bytes | None:
            known = self._parse_classes(content)
            merged = known | {name: max(known.get(name, []), names, key=len) for name, names in classes.items()}
            for name, names in (*known.items(), *classes.items()):
                if merged[name][: len(names)] != names:
                    raise SupersededError(f"Another build has just added other classes to {name!r}. Build again.")
            for name, names in (listed or {}).items():
                if any(first != second for first, second in zip(known.get(name, ()), names, strict=False)):
                    del merged[name]
            return None if merged == known else json.dumps(merged, indent=2, ensure_ascii=False).encode() + b"\n"

        if classes or (listed and storage.is_file(self.path(CLASSES))):
            storage.of(self.folder).update(self.path(CLASSES), merge, scratch)
