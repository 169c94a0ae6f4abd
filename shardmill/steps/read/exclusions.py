"""Reads the tables that `exclude` names, as the hashes of their runs of words."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

from shardmill import messages
from shardmill.codec import arrow
from shardmill.spec.config import Config
from shardmill.spec.features import Features
from shardmill.spec.features.strings import String
from shardmill.steps.read.columns import cells_in
from shardmill.steps.read.side_tables import as_source, read_table
from shardmill.validation import text
from shardmill.validation.lists import flatten_levels


def source_of_exclusion(name: str, config: Config) -> Config:
    exclusion = config.exclude[name]
    columns = {f"`exclude.{name}.column[{index}]`": item for index, item in enumerate(exclusion.column)}
    features: Features = {key: String(type="string", column=item) for key, item in columns.items()}
    return as_source(exclusion.table, features, config)


def excluded_texts(name: str, config: Config) -> Iterator[pa.Array]:
    """Yields the texts in pieces. Each item of a list is a text of its own."""
    own = source_of_exclusion(name, config)
    for rows in read_table(f"the table of `exclude.{name}`", own):
        for [column] in cells_in(pa.record_batch(rows.columns), own.features, messages.path(rows.path(0))).values():
            for member in arrow.union_members(column)[1] if pa.types.is_union(column.type) else [column]:
                yield text.as_string(text.from_any(flatten_levels(member)[0]))
