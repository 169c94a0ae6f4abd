"""The cache in which a build leaves its work for the next: bytes by key.

Each block writes one *pack*, a file of entries end to end. An entry is some bytes, and then a checksum of them and of
their key. The index is an Arrow file that says where each key's entry is. A build writes only a folder of its own, and
never changes a file. So any file may be lost or damaged at any time, which only costs the work again.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import secrets
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from shardmill import storage
from shardmill.codec import arrow
from shardmill.codec.data import Array, Buffer
from shardmill.steps.stash import InFile
from shardmill.versions.draft import Draft
from shardmill.versions.output import CACHE, Output

_INDEX = "index"
_ENTRY = np.dtype([("key", "<u8"), ("pack", "<u8"), ("offset", "<i8"), ("size", "<i8")])
_CHECKSUM_BYTES = 16
_ALIGNMENT = 16
_READ_BYTES = 1 << 18


class DamagedEntry(Exception):
    """The index has a key, but its bytes are lost or wrong."""


def newest_cache(output: Output) -> str | None:
    """Finds the folder of the last build that kept its work. The work is sound even if that was rolled back."""
    folders = (output.path(CACHE, name) for name in reversed(output.own_names(CACHE)))
    return next((folder for folder in folders if storage.is_file(os.path.join(folder, _INDEX))), None)


@functools.lru_cache(1)
def _read_index(folder: str, version: str) -> list[Array]:
    """Reads the columns of an index, once in each process for each version that is built."""
    with contextlib.suppress(OSError, pa.ArrowException, KeyError):
        content = storage.read(os.path.join(folder, _INDEX))
        batch = pa.ipc.open_file(_verified(b"", memoryview(content))).get_batch(0)
        return [arrow.numbers(batch[name]) for name in _ENTRY.names or ()]
    return [np.zeros(0, np.uint64)]


def _verified(key: bytes, entry: memoryview) -> memoryview:
    """Takes the checksum off an entry. Raises KeyError if it does not fit."""
    body = entry[:-_CHECKSUM_BYTES]
    if _checksum(key, xxhash.xxh3_128(body)) != entry[-_CHECKSUM_BYTES:]:
        raise KeyError(key)
    return body


def _checksum(key: bytes, of_body: xxhash.xxh3_128) -> bytes:
    return xxhash.xxh3_128_digest(key + of_body.digest())


def _chunks_of(path: str) -> Iterator[bytes]:
    with storage.open_file(path) as file:
        yield from iter(functools.partial(file.read, _READ_BYTES), b"")


def _link_or_copy(source: str, target: str, scratch: str) -> None:
    if not storage.is_url(source) and not storage.is_url(target):
        with contextlib.suppress(OSError):  # Not every file system has hard links.
            os.link(source, target)
            return
    storage.write(target, _chunks_of(source), scratch, durable=False)


def write_index(entries: Iterable[bytes], room: float, draft: Draft) -> None:
    """Indexes the packs of a build, from each one's `Pack.entries`. It keeps as many as fit in `room` bytes."""
    found, folder = (
        np.sort(np.frombuffer(b"".join(entries), _ENTRY), order="key"),
        draft.output.path(CACHE, draft.version),
    )
    packs, which = np.unique(found["pack"], return_inverse=True)
    fits = np.cumsum(np.bincount(which, found["size"] + _ENTRY.itemsize, len(packs))) <= room
    with contextlib.suppress(OSError):
        storage.remove(*(os.path.join(folder, f"{pack:016x}") for pack in packs[~fits].tolist()))
        if fits.any():
            batch = pa.record_batch({name: found[name][fits[which]] for name in _ENTRY.names or ()})
            content = arrow.to_file(batch)
            parts = [content, _checksum(b"", xxhash.xxh3_128(content))]
            storage.write(os.path.join(folder, _INDEX), parts, draft.scratch(), durable=False)


class Pack:
    """One block's use of the cache. It reads the `earlier` build's entries, and keeps entries for the next build.

    Its file is in a folder on a local disk until `close`, and stays there too, so that elements can refer to it.
    """

    def __init__(self, earlier: str | None, draft: Draft, local_folder: str) -> None:
        self._earlier, self._draft, self._folder = earlier, draft, local_folder
        self._number = secrets.randbits(64)
        self._path = os.path.join(local_folder, secrets.token_hex(12))
        self._file: BinaryIO | None = None
        self._hash, self._is_kept = xxhash.xxh3_128(), False
        self._entries: list[tuple[int, ...]] = []

    @property
    def entries(self) -> bytes:
        """Its part of the next index."""
        return np.array(self._entries, _ENTRY).tobytes()

    def _find(self, key: bytes) -> tuple[str, int, int]:
        """Gives the file, the offset and the size of an earlier entry. Raises KeyError."""
        keys, *columns = _read_index(self._earlier, self._draft.version) if self._earlier else [np.zeros(0)]
        short = np.uint64(xxhash.xxh3_64_intdigest(key))
        index = int(keys.searchsorted(short))
        if index == len(keys) or keys[index] != short:
            raise KeyError(key)
        pack, offset, size = (int(column[index]) for column in columns)
        return os.path.join(str(self._earlier), f"{pack:016x}"), offset, size

    def append(self, data: Buffer) -> InFile:
        """Adds bytes that belong to no entry but the last, which `close` makes."""
        self._file = self._file or open(self._path, "xb")  # noqa: SIM115
        written, padding = InFile.append(self._file, data), bytes(-len(data) % _ALIGNMENT)
        self._file.write(padding)
        self._hash.update(data)
        self._hash.update(padding)
        return written

    def put(self, key: bytes, body: bytes) -> None:
        _, offset, size = dataclasses.astuple(self.append(body + _checksum(key, xxhash.xxh3_128(body))))
        self._entries.append((xxhash.xxh3_64_intdigest(key), self._number, offset, size))

    def get(self, key: bytes) -> bytes | None:
        """Reads what the earlier build `put` under a key, and keeps it for the next."""
        with contextlib.suppress(KeyError, OSError):
            self.put(key, body := bytes(_verified(key, memoryview(storage.read(*self._find(key))))))
            return body
        return None

    def fetch_whole(self, key: bytes) -> InFile:
        """Fetches the pack that the earlier build closed with a key. Raises KeyError or DamagedEntry."""
        path, fetched = self._find(key)[0], os.path.join(self._folder, secrets.token_hex(12))
        try:
            _link_or_copy(path, fetched, self._folder)
            whole = InFile(fetched, 0, os.path.getsize(fetched))
            return whole.part(0, len(_verified(key, whole.view())))
        except (OSError, KeyError, ValueError):
            raise DamagedEntry from None

    def adopt(self, key: bytes, whole: InFile, entries: bytes) -> None:
        """Becomes a pack that was fetched whole, and that had these `entries` before it was closed."""
        self._path, self._entries = whole.path, np.frombuffer(entries, _ENTRY).tolist()
        self._number = self._entries[0][1] if self._entries else self._number
        self._entries.append((xxhash.xxh3_64_intdigest(key), self._number, 0, whole.size + _CHECKSUM_BYTES))

    def close(self, key: bytes | None = None) -> None:
        """Puts it in this build's folder, if it can. With a key, all of it becomes one more entry."""
        if self._file:
            with self._file as file:
                if key:
                    file.write(_checksum(key, self._hash))
                    self._entries.append((xxhash.xxh3_64_intdigest(key), self._number, 0, file.tell()))
            self._file = None
        if self._entries and not self._is_kept:
            self._is_kept = True
            path = self._draft.output.path(CACHE, self._draft.version, f"{self._number:016x}")
            with contextlib.suppress(OSError):
                storage.make_folders(os.path.dirname(path))
                _link_or_copy(self._path, path, self._draft.scratch())
