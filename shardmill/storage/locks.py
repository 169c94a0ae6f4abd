"""Locks among processes, on a disk. The system lets go of a lock if its holder dies.

Some file systems have no locks, and nor has a Python without `fcntl`. There, the holder goes on without one.
"""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Iterator

_FOLDER_LOCK = ".shardmill-lock"


def are_supported() -> bool:
    """Checks whether this Python can lock at all, as it can on Unix."""
    try:
        importlib.import_module("fcntl")
    except ImportError:
        return False
    return True


def _lock(descriptor: int) -> bool:
    """Waits for an exclusive lock. Returns False if there is none to be had."""
    try:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except (ImportError, OSError):
        return False
    return True


def _open_to_lock(path: str) -> int:
    """Opens or makes a file. NFS gives an exclusive lock only on one that is open for writing."""
    try:
        return os.open(path, os.O_CREAT | os.O_RDWR, 0o666)
    except PermissionError:  # It is another user's. A local disk locks it all the same.
        return os.open(path, os.O_CREAT | os.O_RDONLY, 0o666)


def _is_at(path: str, descriptor: int) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except OSError:
        return False


@contextlib.contextmanager
def locked_file(path: str) -> Iterator[bool]:
    """Holds an exclusive lock on a file, which it makes if need be. Gives whether it got the lock."""
    while True:
        descriptor = _open_to_lock(path)
        try:
            is_held = _lock(descriptor)
            if _is_at(path, descriptor):  # Or else the last holder removed it, and others will lock a new one.
                yield is_held
                return
        finally:
            os.close(descriptor)


def _remove_if_possible(path: str) -> None:
    with contextlib.suppress(OSError):
        os.remove(path)


@contextlib.contextmanager
def locked_folder(folder: str) -> Iterator[None]:
    """Holds an exclusive lock on a folder, and leaves nothing in it.

    A lock on the folder itself keeps out this machine's processes, even those that may not write there. On NFS it
    does not reach other machines, so a file in the folder is locked too.
    """
    with contextlib.ExitStack() as held:
        if are_supported():
            descriptor, file = os.open(folder, os.O_RDONLY), os.path.join(folder, _FOLDER_LOCK)
            held.callback(os.close, descriptor)
            _lock(descriptor)
            with contextlib.suppress(OSError):  # A folder that is read-only or full can still be read or cleared.
                held.enter_context(locked_file(file))
                held.callback(_remove_if_possible, file)
        yield


def is_locked(path: str) -> bool | None:
    """Checks whether anyone holds a file's lock. Returns None where that cannot be told."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (ImportError, OSError):
        return None
    finally:
        os.close(descriptor)
    return False


def share(path: str) -> int | None:
    """Takes a shared lock on a file. Returns the descriptor that holds it, or None if there is no lock to be had."""
    try:
        import fcntl

        descriptor = os.open(path, os.O_RDONLY)
    except (ImportError, OSError):
        return None
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


def is_shared(path: str) -> bool:
    """Checks whether anyone holds a lock on a file, even a shared one. Where that cannot be told, nobody does."""
    if not are_supported() or not os.path.isfile(path):
        return False
    import fcntl

    descriptor = _open_to_lock(path)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False
