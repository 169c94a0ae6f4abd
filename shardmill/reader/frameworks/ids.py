"""Turns a column of ids back into the values or the text that they stand for."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from shardmill.codec import arrow
from shardmill.errors import ConfigError
from shardmill.reader.nodes import Node
from shardmill.reader.ops.stored import loads_of
from shardmill.spec.features import AnyFeature, Tokens
from shardmill.versions.ids import Vocabulary
from shardmill.versions.tokenizers import read_stored


def _values(ids: pa.Array, vocabulary: Vocabulary) -> pa.Array:
    if arrow.is_list(ids.type):
        items, row_splits = arrow.unpack_lists(ids)
        return arrow.with_nulls(arrow.list_array(_values(items, vocabulary), row_splits), arrow.flags(ids.is_null()))
    if ids.type != pa.int64():  # A map has made something else of them.
        return ids
    distinct, places = np.unique(ids.fill_null(0).to_numpy(), return_inverse=True)
    kind = pa.int64() if vocabulary.holds_numbers else pa.large_string()
    return pa.array(list(map(vocabulary.value_of, distinct.tolist())), kind).take(places)


def _texts(ids: pa.Array, feature: Tokens, folder: str) -> pa.Array:
    from shardmill.validation.tokens.definitions import parse_definition
    from shardmill.validation.tokens.library import LibraryTokenizer

    if not arrow.is_list(ids.type) or not pa.types.is_integer(ids.type.value_type):
        return ids
    decode = LibraryTokenizer(parse_definition(read_stored(folder, feature.checksum))).decode
    rows = (row.as_py() for row in ids)
    return pa.array([row if row is None else decode([n for n in row if n >= 0]) for row in rows], pa.large_string())


def _file_of(feature: AnyFeature) -> str | None:
    """Gives the checksum of the vocabulary or the tokenizer that a feature's ids come from."""
    return feature.checksum if isinstance(feature, Tokens) else feature.fitted_values.checksum


def with_values_for_ids(table: pa.Table, node: Node) -> pa.Table:
    """Decodes the vocabularies and tokens of a pipeline's table. An unknown value becomes null."""
    versions = [load.reader.version for load in loads_of(node)]
    for index, name in enumerate(table.column_names):
        found = [(item.manifest.features[name], item.folder) for item in versions if name in item.manifest.features]
        if len({_file_of(feature) for feature, _ in found}) > 1:
            raise ConfigError(f"The ids of {name!r} differ among the datasets that were loaded. Make a table of each.")
        for feature, folder in found[:1]:
            if isinstance(feature, Tokens):
                table = table.set_column(index, name, _texts(arrow.whole(table[name]), feature, folder))
            elif feature.vocabulary_options:
                vocabulary = Vocabulary.read(folder, feature)
                table = table.set_column(index, name, _values(arrow.whole(table[name]), vocabulary))
    return table
