"""The `files` format: each file is one row, and its content is text or bytes."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardmill import messages
from shardmill.errors import DataError
from shardmill.reasons import NOT_UTF8, Reason
from shardmill.sources.base import Chunk, ChunkSize, File, Rows, Scanned, Unreadable, Wanted
from shardmill.sources.files import ReferredFiles, changed_error
from shardmill.sources.folders.file_rows import FileRowsFormat, ScannedFiles
from shardmill.sources.textual.encodings import TextStream
from shardmill.spec.sources import FilesSource

_ABOUT_THE_DATA = re.compile(r"(?i)(readme|licen[cs]e)(\.(md|rst|txt))?")
_TYPES_OF_BYTES = ("bytes", "image", "mask", "audio")
_PIECE_BYTES = 1 << 16

NOT_TEXT = Reason(
    "is not text in UTF-8, or in the source's `encoding`",
    "To say how the files were saved, set `encoding` on the source. A `bytes` feature takes a file as it is.",
)


def _is_utf8(data: bytes) -> bool:
    with contextlib.suppress(UnicodeDecodeError):
        data.decode()
        return True
    return False


class FilesFormat(FileRowsFormat[FilesSource]):
    extensions = ()

    file_column = "content"
    gives_text = False  # A `transform` must be able to get audio.

    def pick(self, named: list[str], in_folders: list[str]) -> list[str]:
        """Chooses every file but a folder's README and licence."""
        return named + [path for path in in_folders if not _ABOUT_THE_DATA.fullmatch(os.path.basename(path))]

    def describe(self, files: Sequence[File]) -> str:
        return "The files format"

    def _too_long(self, path: str) -> DataError:
        return DataError(f"{messages.path(path)} would be one row, and is {self.limits.exceeded('row_bytes')}.")

    def scan(self, files: Sequence[File], size: ChunkSize) -> Iterator[Chunk[ScannedFiles] | Scanned]:
        for file in files:
            if file.size > self.limits.row_bytes:
                raise self._too_long(file.path)
        yield from super().scan(files, size)

    def _is_read_as_bytes(self) -> bool:
        """Checks whether any feature needs the files as they are."""
        binary = {name: feature for name, feature in self.features.items() if feature.type in _TYPES_OF_BYTES}
        resolved = self.resolve(binary, self.columns(ScannedFiles("", {})), self.describe([]))
        return any(self.file_column in columns for columns in resolved.values())

    def _wants_text(self, wanted: Wanted) -> bool:
        feature = wanted[self.file_column]
        if feature is None:  # Only a user's code reads it.
            return self.source.encoding is not None
        return feature.type not in _TYPES_OF_BYTES and not self._is_read_as_bytes()

    def _converted(self, path: str, digest: bytes) -> bytes | Reason:
        """Reads a file again, as the other text formats would: decompressed, and turned into UTF-8."""
        text = bytearray()
        with TextStream(path, self.source.encoding) as stream:
            try:
                stream.start()
                while len(text) <= self.limits.row_bytes and (piece := stream.read(_PIECE_BYTES)):
                    text += piece
            except DataError as error:
                return NOT_TEXT._replace(detail=str(error).replace(messages.path(path), "It"))
            if len(text) > self.limits.row_bytes:
                raise self._too_long(path)
            if stream.checksum != int.from_bytes(digest):
                raise changed_error(path)
        content = bytes(text)
        if b"\0" in content or not _is_utf8(content):
            return NOT_TEXT
        return content

    def _contents(self, rows: Rows, as_text: bool) -> Iterator[bytes | Reason]:
        """Reads each row's file."""
        files = ReferredFiles(rows.known_files)
        for cell in rows.columns[self.file_column].to_pylist():
            found = files.find(cell, rows.folder, fence=lambda path: None)
            if isinstance(found, Reason):
                yield found
                continue
            path, digest, read = found
            data: bytes | Reason = read()
            assert isinstance(data, bytes)
            if as_text and (self.source.encoding or b"\0" in data or not _is_utf8(data)):
                data = self._converted(path, digest)
            if as_text and isinstance(data, bytes):
                data = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            yield data

    def parse(self, chunk: Chunk[ScannedFiles], wanted: Wanted) -> Rows:
        rows = super().parse(chunk, wanted)
        faults: dict[int, Reason] = {}
        texts = set(wanted) - {self.file_column}
        if wanted.as_written:  # A user's code gets strings, which a file's name need not be.
            names = (enumerate(rows.columns[name].to_pylist()) for name in texts)
            faults = {row: Reason(NOT_UTF8.text) for cells in names for row, cell in cells if not _is_utf8(cell)}
        if self.file_column in wanted:
            as_text = self._wants_text(wanted)
            texts |= {self.file_column} if as_text else set()
            contents = list(self._contents(rows, as_text))
            faults |= {row: item for row, item in enumerate(contents) if isinstance(item, Reason)}
            cells = [item if isinstance(item, bytes) else None for item in contents]
            rows.columns[self.file_column] = pa.array(cells, pa.binary())
        if faults:
            rows.positions = np.delete(rows.positions, list(faults))
            rows.columns = {name: column.take(rows.positions) for name, column in rows.columns.items()}
            rows.unreadable = [Unreadable(row, reason) for row, reason in faults.items()]
        if wanted.as_written:
            rows.columns |= {name: rows.columns[name].cast(pa.string()) for name in texts}
        return rows
