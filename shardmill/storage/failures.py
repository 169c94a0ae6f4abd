"""Words for the errors that a system gives about files."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Iterator

from shardmill import messages

_FREE_ROOM = "Free some room there, or write elsewhere."
_MORE_FILES = "Raise the limit on open files, as with `ulimit -n 4096`."
_CHECK_PATH = "Check the path and its permissions."
_ADVICE = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], _FREE_ROOM),
    **dict.fromkeys([errno.EMFILE, errno.ENFILE], _MORE_FILES),
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], _CHECK_PATH),
    **dict.fromkeys([errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST], _CHECK_PATH),
}


def describe_os_error(error: OSError, otherwise: str | None = None) -> str:
    """Gives the path, what went wrong and what to do. `otherwise` is the path to name if the error has none."""
    path = error.filename if isinstance(error.filename, str) else otherwise
    text = f"{error.strerror or error}."
    if path:
        text = f"{messages.path(path)}: {text}"
    advice = _ADVICE.get(error.errno or 0)
    is_in_bucket = "://" in (path or "")
    return f"{text}\n{advice}" if advice and not (is_in_bucket and advice == _CHECK_PATH) else text


@contextlib.contextmanager
def blaming(path: str) -> Iterator[None]:
    """Names a path in any error that has none, as that of a write to a full disk has not."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = path
        raise
