"""Files in a bucket. It has no folders, links, renames or locks, but it replaces a file in one step."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, BinaryIO, cast

from shardmill.storage.base import Entry, RangeFile, Store
from shardmill.storage.clients import Info, client_for, lasting_error, provider_of, request

PART_BYTES = 16 << 20
"""The most that one request carries. S3 allows a file 10,000 parts, and R2 wants all but the last to be equal."""

_FIRST_FETCH, _LARGEST_FETCH = 256 << 10, 8 << 20
_THREADS = 16
_DISCARD_SECONDS = 2


def _info(path: str) -> Info | None:
    try:
        return request(path, lambda client, seconds: client.info(path, timeout=seconds))
    except FileNotFoundError:
        return None


def _entry(path: str, info: Info) -> Entry:
    is_file = info["type"] == "file"
    return Entry(path, info["size"], provider_of(path).stamps(info)[0]) if is_file else Entry(path, is_folder=True)


def _size(path: str) -> int:
    info = _info(path)
    if info is None or info["type"] != "file":
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    return info["size"]


def _read_part(path: str, offset: int, size: int) -> bytes:
    """Reads a range of the stored bytes, which are those that the listed size counts."""

    def attempt(client: Any, seconds: float) -> bytes:
        data = client_for(path, as_stored=True).cat_file(path, start=offset, end=offset + size, timeout=seconds)
        if len(data) > size:  # A ValueError is not retried.
            raise ValueError("the store sent more than the range asked for. Upload it with no Content-Encoding")
        if len(data) != size and len(data) != min(size, max(client.size(path, timeout=seconds) - offset, 0)):
            raise OSError(f"{len(data):,} bytes came in place of {size:,}")
        return data

    try:
        return request(path, attempt)
    except OSError:
        if size and offset >= _size(path):  # A range that starts at the end is refused.
            return b""
        raise


def _read_range(path: str, offset: int, size: int) -> bytes:
    starts = range(offset, offset + size, PART_BYTES)
    return b"".join([_read_part(path, start, min(PART_BYTES, offset + size - start)) for start in starts])


class _Download:
    """Reads ranges of a file. While reads follow one another, it fetches ever larger ones, the next ahead of time.

    fsspec's caches have one block size, which either slows a long read or makes a look at a header fetch megabytes.
    """

    def __init__(self, path: str) -> None:
        self.size, self._pool, self._path = _size(path), ThreadPoolExecutor(1, "shardmill-read-ahead"), path
        self._fetched: list[tuple[int, bytes]] = []
        self._ahead: Future[bytes] | None = None

    def _fetch(self, start: int, size: int) -> bytes:
        size = min(size, self.size - start)
        data = _read_range(self._path, start, size)
        if len(data) != size:
            raise OSError(errno.EIO, "it was replaced while it was being read", self._path)
        return data

    def _load(self, start: int, wanted: int) -> tuple[int, bytes]:
        ahead, self._ahead = self._ahead, None
        last_start, last = self._fetched[-1] if self._fetched else (-1, b"")
        follows = start == last_start + len(last)
        data = ahead.result() if follows and ahead else self._fetch(start, max(wanted, _FIRST_FETCH))
        if follows and start + len(data) < self.size:
            self._ahead = self._pool.submit(self._fetch, start + len(data), min(4 * len(data), _LARGEST_FETCH))
        self._fetched = [*self._fetched[-1:], (start, data)]
        return start, data

    def read(self, offset: int, size: int) -> bytes:
        held = ((start, data) for start, data in self._fetched if start <= offset < start + len(data))
        start, data = next(held, None) or self._load(offset, size)
        return data[offset - start : offset - start + size]

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


class _Upload:
    """Writes a small file in one request, and a larger one in parts, which the client retries, as they fill."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._held = bytearray()
        self._file: Any = None

    def _send(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:
            failure = OSError(errno.EIO, f"its upload failed ({error}).\nCheck the network and try again", self._path)
            raise lasting_error(error, self._path) or failure from error

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        self._held += view
        while len(self._held) >= PART_BYTES:
            self._file = self._file or client_for(self._path).open(self._path, "wb", block_size=PART_BYTES)
            self._send(lambda: self._file.write(self._held[:PART_BYTES]))
            del self._held[:PART_BYTES]
        return len(view)

    def finish(self) -> None:
        if self._file is None:
            request(
                self._path, lambda client, seconds: client.pipe_file(self._path, bytes(self._held), timeout=seconds)
            )
        else:
            self._send(lambda: self._file.write(self._held))
            self._send(self._file.close)

    def abandon(self) -> None:
        """Discards the parts so far, which the client's own `close`, and so its finalizer, would publish."""

        def discard() -> None:
            with contextlib.suppress(Exception):
                self._file.discard()

        if self._file is not None:
            self._file.closed = True
            attempt = threading.Thread(target=discard, daemon=True)
            attempt.start()
            attempt.join(_DISCARD_SECONDS)  # The store may be why it failed.


class Bucket(Store):
    def open(self, path: str) -> io.BufferedReader:
        download = _Download(path)
        return io.BufferedReader(RangeFile(download.size, download.read, download.close))

    def read(self, path: str, offset: int = 0, size: int | None = None) -> bytes:
        if size is None and not offset:  # In one request, so that it is all of one content.
            return request(path, lambda client, seconds: client.cat_file(path, timeout=seconds))
        return _read_range(path, offset, _size(path) - offset if size is None else size)

    def stat(self, path: str) -> Entry | None:
        info = _info(path)
        return None if info is None else _entry(path, info)

    def has_stamp(self, path: str, stamp: str | None) -> bool:
        info = _info(path)
        return info is not None and info["type"] == "file" and stamp in provider_of(path).stamps(info)

    def entries(self, folder: str) -> list[Entry]:
        try:
            # With no limit on the whole, since it takes a request for each page of 1,000.
            found = request(folder, lambda client, _: client.ls(folder, detail=True))
        except FileNotFoundError:
            return []
        paths = [(f"{folder.partition('://')[0]}://{info['name'].rstrip('/')}", info) for info in found]
        # Keys with two slashes in a row are in a folder with no name. An object named as the folder only marks it.
        entries = [_entry(path, info) for path, info in paths if os.path.dirname(path) == folder]
        if any(path == folder and not {"ETag", "generation"} & info.keys() for path, info in paths):
            entries.append(Entry(f"{folder}//"))
        return entries

    def real(self, path: str) -> str:
        return path

    @contextlib.contextmanager
    def create(self, path: str, scratch: str, durable: bool) -> Iterator[BinaryIO]:
        upload = _Upload(path)
        try:
            yield cast(BinaryIO, upload)
            try:
                upload.finish()
            except FileNotFoundError:
                raise OSError(errno.ENXIO, "there is no such bucket", "/".join(path.split("/")[:3])) from None
        except BaseException:
            upload.abandon()
            raise

    def remove(self, paths: Sequence[str]) -> None:
        def remove_one(path: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                request(path, lambda client, seconds: client.rm_file(path, timeout=seconds))

        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(remove_one, [path for path in paths if path.count("/") > 2]))  # Never the bucket itself.

    def remove_tree(self, folder: str) -> None:
        entries = self.entries(folder)
        self.remove([entry.path for entry in entries if not entry.is_folder])
        for entry in entries:
            if entry.is_folder:
                self.remove_tree(entry.path)
        self.remove([folder])  # SeaweedFS has real folders, and goes on listing one that has been emptied.

    def _current(self, path: str) -> tuple[Info | None, bytes | None]:
        """Reads a file's information, and then its content.

        If the content is the newer of the two, an upload that depends on the information fails.
        """
        info = _info(path)
        return (info, self.read(path)) if info and info["type"] == "file" else (None, None)

    def _replace(self, path: str, content: bytes, old: Info | None) -> bool:
        """Uploads content unless the file is no longer `old`. Returns whether the file now holds it."""
        condition = provider_of(path).only_if(old)
        try:
            request(path, lambda client, seconds: client.pipe_file(path, content, timeout=seconds, **condition))
        except FileExistsError:
            return self._current(path)[1] == content  # It may be our own upload, whose answer was lost.
        return True

    def update(self, path: str, change: Callable[[bytes | None], bytes | None], scratch: str) -> None:
        while True:
            info, old = self._current(path)
            new = change(old)
            if new is None or self._replace(path, new, info):
                return

    def read_pointer(self, path: str) -> str | None:
        with contextlib.suppress(FileNotFoundError):
            return os.fsdecode(self.read(path)).strip()
        return None

    def move_pointer(self, path: str, choose: Callable[[str | None], str | None], scratch: str) -> None:
        def change(content: bytes | None) -> bytes | None:
            target = choose(None if content is None else os.fsdecode(content).strip())
            return None if target is None else f"{target}\n".encode()

        self.update(path, change, scratch)
