"""DuckDB, shut off from files, extensions and the machine's settings."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

_SETTINGS = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,  # Each worker has its own connection.
    # Eight idle threads for each worker would use up glibc's arenas. The threads that sort shards would then take turns
    # in all of them, and each arena would keep its freed buffers.
    "async_threads": 0,
}
_idle: defaultdict[int, list[Any]] = defaultdict(list)
"""Connections that are not in use, by the id of their process. None belongs to a thread, since one that a thread
closes as it ends, while Python shuts down, aborts the process."""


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
    """Lends a connection, and raises SqlError for whatever is wrong with a query or its values."""
    import duckdb

    idle = _idle[os.getpid()]
    try:
        lent = idle.pop()
    except IndexError:
        lent = _connect()
    try:
        yield lent
    except duckdb.OutOfMemoryException as error:
        raise MemoryError(str(error)) from None
    except RuntimeError as error:
        if "interrupted" in str(error):  # DuckDB has taken the signal.
            raise KeyboardInterrupt from None
        raise
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except duckdb.Error as error:
        text = str(error)
        try:
            details = json.loads(text[text.index("{") :])
        except ValueError:
            details = {"exception_message": text}
        raise error_from(details, "exception_message") from None
    finally:
        idle.append(lent)


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@functools.cache
def arrow_type(sql_type: str) -> Any:
    """Gives the Arrow type in which DuckDB exports one of its own."""
    with connection() as sql:
        return sql.sql(f"SELECT NULL::{sql_type}").to_arrow_table().schema.types[0]
