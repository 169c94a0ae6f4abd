"""DuckDB, shut off from files, extensions and the machine's settings."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any

_SETTINGS = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,  # Each worker has its own connection.
}
_connections = threading.local()


class SqlError(ValueError):
    """An error that DuckDB gave."""

    def __init__(self, message: str, position: int | None = None) -> None:
        super().__init__(message)
        self.position = position
        """The byte of the query that it is about."""


def _connect() -> Any:
    import duckdb

    made = duckdb.connect(config=dict(_SETTINGS))
    made.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET errors_as_json = true")
    made.execute("SET lock_configuration = true")
    return made


def error_from(details: Mapping[str, Any], key: str) -> SqlError:
    """Makes an error from DuckDB's details of one, without the list of candidates that may follow its message."""
    message = " ".join(str(details[key]).partition("\n\tCandidate")[0].split())
    return SqlError(message, int(details["position"]) if "position" in details else None)


@contextlib.contextmanager
def connection() -> Iterator[Any]:
    """Gives this thread's connection, and raises SqlError for whatever is wrong with a query or its values."""
    import duckdb

    if getattr(_connections, "process", None) != os.getpid():
        _connections.own, _connections.process = _connect(), os.getpid()
    try:
        yield _connections.own
    except duckdb.OutOfMemoryException as error:
        raise MemoryError(str(error)) from None
    except duckdb.Error as error:
        text = str(error)
        try:
            details = json.loads(text[text.index("{") :])
        except ValueError:
            details = {"exception_message": text}
        raise error_from(details, "exception_message") from None


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
