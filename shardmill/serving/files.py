"""Files in rows that come from a server's clients: given whole, or opened from the folders that are allowed."""

from __future__ import annotations

import os
from collections.abc import Sequence

import pyarrow as pa

from shardmill import messages, storage
from shardmill.codec import arrow
from shardmill.errors import ConfigError
from shardmill.reasons import Reason
from shardmill.serving.faults import NO_PATHS, RowFault, first_value
from shardmill.serving.rows import Given
from shardmill.sources.files import ReferredFiles
from shardmill.spec.features import AnyFeature, Features
from shardmill.spec.limits import Limits
from shardmill.validation.files.fences import Fence, fence_around
from shardmill.validation.files.loading import FileAccess, Found
from shardmill.validation.table import Cells, with_paths

Folders = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_OUTSIDE = Reason("names a file outside `files_under`")


class _FencedFiles:
    """Opens only what lies in some folders, whatever a template or the config's `limits` would allow."""

    def __init__(self, folders: tuple[str, ...]) -> None:
        self._folders = folders

    def find(self, cell: bytes, folder: str, fence: Fence) -> Found | Reason:
        if not self._folders:
            return NO_PATHS
        outer = fence_around(self._folders, _OUTSIDE)
        return ReferredFiles({}).find(cell, folder, lambda path: outer(path) or fence(path))


def file_access(files_under: Folders | None, limits: Limits) -> FileAccess:
    """Allows the files under some folders, or none. A relative path starts from the first."""
    given = [files_under] if isinstance(files_under, str | os.PathLike) else files_under or ()
    folders = tuple(storage.absolute(os.fspath(folder)) for folder in given)
    for written, folder in zip(given, folders, strict=True):
        if not written or not storage.is_folder(folder):
            raise ConfigError(f"files_under names {messages.quote(written)}, which is not a folder. Correct it.")
    start = folders[0] if folders else ""
    return FileAccess(_FencedFiles(folders), start, start, limits=limits)


def _is_content(array: pa.Array, feature: AnyFeature) -> bool:
    return array.type in (pa.binary(), pa.large_binary()) or (feature.is_media and arrow.is_list(array.type))


def contents_in(given: Given, templated: Features) -> Cells:
    """Finds the files that rows hold under a feature's name, in place of those that its `path` would name."""
    found = {name: [item for item in given.arrays[name] if _is_content(item, templated[name])] for name in templated}
    return {name: arrays for name, arrays in found.items() if arrays}


def with_files(cells: Cells, templated: Features, contents: Cells) -> tuple[Cells, Features]:
    """Fills in each `path` template, unless the rows hold that feature's files. Then the feature loses its `path`."""
    fields = {name: cells[name] for name in templated if name not in contents}
    for name, columns in fields.items():
        for column in columns:
            if arrow.is_list(column.type):
                raise RowFault(first_value(column), f"feature {name!r} cannot put a list into its `path`.")
    given = {
        name: [*own, *cells[name][len(cells[name]) - len(templated[name].extra_columns) :]]
        for name, own in contents.items()
    }
    held = {name: templated[name].model_copy(update={"path": None}) for name in contents}
    return cells | with_paths(fields, templated) | given, templated | held
