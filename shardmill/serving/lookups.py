"""Look-ups that a server gives in place of those that a version keeps, such as today's prices."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill import messages, storage
from shardmill.errors import ConfigError, DataError
from shardmill.serving.absences import Absences
from shardmill.serving.columns import source_batch
from shardmill.serving.faults import RowFault
from shardmill.serving.rows import ColumnPicker
from shardmill.sources.base import Rows
from shardmill.spec.config import Config
from shardmill.steps.read.lookup_table import LookupTable
from shardmill.steps.read.lookups import Lookups
from shardmill.validation import text
from shardmill.versions.stored_config import TEXT


def require_lookups(names: Iterable[str], config: Config) -> None:
    for name in names:
        if name not in config.lookups:
            raise ConfigError(
                f"The dataset has no look-up {messages.quote(name)}. {messages.suggest(name, config.lookups)}"
            )


def _from_path(name: str, path: str, config: Config) -> LookupTable:
    """Reads files as the build read the look-up's own, with the same format and dialect."""
    lookup = config.lookups[name]
    table = lookup.table.model_copy(update={"paths": (storage.absolute(path),), "days": None})
    lookups = Lookups.of(config.model_copy(update={"lookups": {name: lookup.model_copy(update={"table": table})}}))
    lookups.check()
    return lookups.table(name)


def _from_memory(name: str, table: Any, schema: pa.Schema, config: Config) -> LookupTable:
    needed = dict.fromkeys(schema.names, ())
    absences = Absences(
        needed, dict.fromkeys(needed, "Give it the columns that the build's had."), {}, (), knows_all=False
    )
    try:
        given = ColumnPicker(needed, (), absences).pick(table)
        types = {field.name: TEXT if config.transform and text.is_text(field.type) else None for field in schema}
        batch = source_batch(given, types)
    except RowFault as fault:
        raise DataError(f"The table for the look-up {name!r}: {fault.problem}") from None
    if not given.size:
        raise DataError(f"The table for the look-up {name!r} has no rows.")
    columns, positions = dict(zip(batch.schema.names, batch.columns, strict=True)), np.arange(given.size)
    rows = Rows(columns, positions, lambda _: name, positions + 1, lambda _: b"", "")
    return LookupTable.of_parts(name, config.lookups[name], [rows])


def replacement(name: str, table: Any, schema: pa.Schema, config: Config) -> LookupTable:
    """Reads a path, a frame or a table. `schema` has the columns that the version's own has."""
    if isinstance(table, str | os.PathLike):
        return _from_path(name, os.fspath(table), config)
    return _from_memory(name, table, schema, config)
