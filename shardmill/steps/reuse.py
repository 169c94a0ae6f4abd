"""Keeps the work done on each image, so that the next build need not repeat it.

An entry is named by its image's content and options, and holds nothing else. Each build writes
packs of all the entries that it used, and then an index of them. Any of it may be lost or damaged
at any time, which only costs the work again.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Iterable

import numpy as np
import xxhash

from shardmill import storage
from shardmill.codec.data import Array
from shardmill.reasons import Reason
from shardmill.spec.features import Features
from shardmill.steps.job import Job
from shardmill.steps.recipe import resolved
from shardmill.validation.files import Loaded
from shardmill.versions.output import CACHE, Output

_INDEX = "index"
_PLACE = np.dtype([("key", "<u8"), ("pack", "<u8"), ("offset", "<i8"), ("size", "<i8")])
_CHECKSUM = 8


def newest_cache(output: Output) -> str | None:
    folders = (output.path(CACHE, name) for name in reversed(output.own_names(CACHE)))
    return next((folder for folder in folders if storage.is_file(os.path.join(folder, _INDEX))), None)


@functools.lru_cache(1)
def _read_index(folder: str, token: str) -> tuple[Array, Array]:
    """Once in each process, for each build."""
    content = b""
    with contextlib.suppress(OSError):
        content = storage.read(os.path.join(folder, _INDEX))
    places = np.frombuffer(content, _PLACE, len(content) // _PLACE.itemsize)
    return places["key"].copy(), places


def _checksum(key: bytes, body: bytes) -> bytes:
    return xxhash.xxh3_64_digest(body, xxhash.xxh3_64_intdigest(key))


class ImageCache:
    """For one chunk."""

    def __init__(self, features: Features, job: Job) -> None:
        common = [job.recipe["encoder"], job.config.limits.image_pixels]
        self._options = {
            name: json.dumps([*common, resolved(feature), "exif" in feature.model_fields_set]).encode()
            for name, feature in features.items()
            if feature.is_image
        }
        self._job = job
        self._folder = job.draft.output.path(CACHE, job.draft.version)
        self._entries: dict[int, bytes] = {}
        self.hits = 0
        self.places = b""

    def get(self, feature: str, digest: bytes) -> Loaded | None:
        if self._job.cache is None:
            return None
        key = digest + self._options[feature]
        short, (keys, places) = xxhash.xxh3_64_intdigest(key, 1), _read_index(self._job.cache, self._job.token)
        if (index := int(keys.searchsorted(np.uint64(short)))) == len(keys) or keys[index] != short:
            return None
        _, pack, offset, size = places[index].tolist()
        entry = b""
        with contextlib.suppress(OSError, ValueError, OverflowError):
            entry = storage.read(os.path.join(self._job.cache, f"{pack:016x}"), offset, min(max(size, 0), 1 << 31))
        body = entry[_CHECKSUM:]
        if entry[:_CHECKSUM] != _checksum(key, body):
            return None
        self._entries[short], self.hits = entry, self.hits + 1
        header, _, stored = body.partition(b"\n")
        shape, notices, fault, source_size = json.loads(header)
        return Loaded(
            stored or None,
            tuple(shape),
            None if fault else digest,
            tuple(notices),
            Reason(fault) if fault else None,
            tuple(source_size),
        )

    def put(self, feature: str, digest: bytes, loaded: Loaded) -> None:
        key = digest + self._options[feature]
        header = json.dumps(
            [loaded.shape, loaded.notices, loaded.fault and loaded.fault.text, loaded.source_size],
            separators=(",", ":"),
        )
        body = header.encode() + b"\n" + (loaded.stored or b"")
        self._entries[xxhash.xxh3_64_intdigest(key, 1)] = _checksum(key, body) + body

    def flush(self) -> None:
        entries, self._entries = self._entries, {}
        places = np.zeros(len(entries), _PLACE)
        places["key"], places["size"] = np.fromiter(entries, np.uint64), list(map(len, entries.values()))
        places["offset"] = np.cumsum(places["size"]) - places["size"]
        places["pack"] = pack = xxhash.xxh3_64_intdigest(places["key"].tobytes())
        if entries:
            with contextlib.suppress(OSError):
                storage.make_folders(self._folder)
                path = os.path.join(self._folder, f"{pack:016x}")
                storage.write(path, entries.values(), self._job.draft.scratch(), durable=False)
                self.places += places.tobytes()


def write_index(parts: Iterable[bytes], room: int, job: Job) -> None:
    """Keeps as many packs as fit in `room` bytes."""
    places, folder = np.frombuffer(b"".join(parts), _PLACE), job.draft.output.path(CACHE, job.draft.version)
    places = np.unique(places)  # By key. Two chunks of the same images wrote the same pack.
    packs, which = np.unique(places["pack"], return_inverse=True)
    fits = np.cumsum(np.bincount(which, places["size"] + _PLACE.itemsize, len(packs))) <= room
    if len(places):
        with contextlib.suppress(OSError):
            storage.remove(*(os.path.join(folder, f"{pack:016x}") for pack in packs[~fits].tolist()))
            index = places[fits[which]].tobytes()
            storage.write(os.path.join(folder, _INDEX), [index], job.draft.scratch(), durable=False)
