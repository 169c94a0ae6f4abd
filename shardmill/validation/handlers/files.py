"""The handlers of features whose values are whole files."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from shardmill.codec.data import Array
from shardmill.reasons import MISSING, Reason
from shardmill.spec.features import Image, shape_name
from shardmill.validation.files.images import load_image
from shardmill.validation.files.loading import FileAccess, FileColumn, Loaded
from shardmill.validation.fitted.vocabulary import Vocabularies
from shardmill.validation.handlers.base import FeatureT, Handler
from shardmill.validation.handlers.values import shapes_array
from shardmill.validation.validated import Validated


def own_type(column: pa.Array, row: int) -> pa.Array:
    """Gives the member of a union that has one row's value. Any other column stays as it is."""
    return column.field(column[row].type_code) if pa.types.is_union(column.type) else column


class FileHandler(Handler[FeatureT]):
    """Loads a file for each row. Rows are compared by the digests of their source files, whatever is stored."""

    def load(self, columns: Sequence[pa.Array], row: int, access: FileAccess) -> Loaded:
        """Reads the file that one cell names, to be stored as it is."""
        path = columns[0][row].as_py()
        if path is None:
            return Loaded(fault=None if self.feature.optional else MISSING)
        found = access.find(path, self.feature)
        if isinstance(found, Reason):
            return Loaded(fault=found)
        _, digest, read = found
        return Loaded(read(), digest=digest)

    def convert(self, columns: Sequence[pa.Array], part: Validated) -> pa.Array:
        files = part.files[self.name]
        files.report(self.name, part.findings)
        part.extras[self.name] = {"digest": files.digests}
        if self.feature.stores_shape:
            part.extras[self.name]["shape"] = shapes_array(files.shapes, files.stored)
        return files.stored

    def stored(self, part: Validated, vocabularies: Vocabularies) -> dict[str, pa.Array]:
        shapes = {shape_name(self.name): part.extras[self.name]["shape"]} if self.feature.stores_shape else {}
        return {self.name: part.converted[self.name]} | shapes

    def identity(self, part: Validated) -> pa.Array:
        return part.extras[self.name]["digest"]

    def measured(self, files: FileColumn, wanted: str) -> Array:
        """Gives one of the feature's `properties` for each file."""
        raise NotImplementedError


class ImageHandler(FileHandler[Image]):
    def load(self, columns: Sequence[pa.Array], row: int, access: FileAccess) -> Loaded:
        return load_image(self.name, own_type(columns[0], row), row, self.feature, access)

    def measured(self, files: FileColumn, wanted: str) -> Array:
        return files.shapes[:, list(self.feature.properties).index(wanted)].copy()
