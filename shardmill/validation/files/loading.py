"""Loads the files that cells name, and holds what a feature made of each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.codec import arrow
from shardmill.codec.data import Integers, Spans
from shardmill.reasons import NOT_THERE, Reason
from shardmill.spec.features.base import BaseFeature
from shardmill.spec.limits import Limits
from shardmill.spec.templates import split_template
from shardmill.validation import text
from shardmill.validation.files.fences import Fence, anywhere, template_fence
from shardmill.validation.findings import Fault, Findings, Notice

Found = tuple[str, bytes, Callable[[], bytes]]
"""A file's path, its digest, and a function that gives its content."""


NO_MEMORY = Reason("needs more memory to decode than there is")


class Loaded(NamedTuple):
    """What a feature made of one file."""

    stored: bytes | None = None
    shape: tuple[int, int, int] = (0, 0, 0)
    """An image's (height, width, channels) as it is stored, or a recording's (samples, channels, rate)."""
    digest: bytes | None = None
    """The digest of the source file. It stands for the file in hashes."""
    notices: tuple[str, ...] = ()
    fault: Reason | None = None
    source_size: tuple[int, int] = (0, 0)
    """The image's (width, height) when upright, and before any resizing, or a recording's own (rate, channels)."""


class Finder(Protocol):
    def find(self, cell: bytes, folder: str, fence: Callable[[str], Reason | None]) -> Found | Reason:
        """Finds the file that a cell names, or says why there is none. `fence` says why a path may not be read."""


class Memo(Protocol):
    """Remembers what a feature made of a file. Where the file is stored as it is, `stored` is None."""

    def get(self, feature: str, digest: bytes) -> Loaded | None: ...

    def put(self, feature: str, digest: bytes, loaded: Loaded) -> None: ...


class FileAccess(NamedTuple):
    finder: Finder | None = None
    cell_folder: str = ""
    """What a path in a cell is relative to."""
    template_folder: str = ""
    part_bytes: int = 1 << 25
    """Rows are validated in parts, each of which ends once its files are this large."""
    limits: Limits = Limits()
    memo: Memo | None = None
    whole_paths: Fence = anywhere
    """Where a cell that is a whole path may lead."""

    def find(self, cell: bytes, feature: BaseFeature) -> Found | Reason:
        """Finds the file that a feature's cell names, or says why there is none that it may read."""
        if self.finder is None:
            return NOT_THERE
        template = feature.path_template
        folder = self.template_folder if template else self.cell_folder
        return self.finder.find(cell, folder, template_fence(template, self.template_folder) or self.whole_paths)

    def converted(
        self, name: str, digest: bytes, read: Callable[[], bytes], convert: Callable[[bytes], Loaded]
    ) -> Loaded:
        """Converts a file, unless the memo knows the result.

        The memo holds no copy of a file that is stored as it is.
        """
        if self.memo and (known := self.memo.get(name, digest)):
            return known if known.stored or known.fault else known._replace(stored=read())
        loaded = convert(data := read())
        if self.memo and loaded.fault != NO_MEMORY:
            self.memo.put(name, digest, loaded._replace(stored=None) if loaded.stored is data else loaded)
        return loaded


def fill_template(template: str, columns: Sequence[pa.Array]) -> pa.Array:
    """Makes each row's path. It is null where any of the template's fields is empty."""
    first, *literals = (pa.scalar(literal.encode(), pa.large_binary()) for literal in split_template(template)[1])
    parts = [first]
    for column, literal in zip(columns, literals, strict=True):
        cells = text.from_any(column).cast(pa.large_binary())
        parts += [pc.if_else(text.is_empty(cells), pa.scalar(None, cells.type), cells), literal]
    return pc.binary_join_element_wise(*parts, pa.scalar(b"", pa.large_binary()))


class FileColumn:
    """The loaded files of one feature in some rows."""

    def __init__(self, loaded: Sequence[Loaded]) -> None:
        self._loaded = loaded
        joined = Spans.of([file.stored or b"" for file in loaded])  # Arrow's builder would copy them as it grew.
        absent = np.array([file.stored is None for file in loaded], np.bool_)
        self.stored = arrow.with_nulls(arrow.binary_array(joined.data, np.append(0, joined.ends)), absent)
        self.digests = pa.array([file.digest for file in loaded], pa.large_binary())
        self.shapes: Integers = np.array([file.shape for file in loaded], np.int64).reshape(-1, 3)
        self.source_sizes: Integers = np.array([file.source_size for file in loaded], np.int64).reshape(-1, 2)

    def report(self, name: str, findings: Findings) -> None:
        for reason in {file.fault for file in self._loaded if file.fault}:
            findings.reject(name, Fault(np.array([file.fault == reason for file in self._loaded]), reason))
        for notice in {notice for file in self._loaded for notice in file.notices}:
            rows = np.array([notice in file.notices for file in self._loaded], np.bool_)
            findings.notice(Notice(name, notice), rows)
