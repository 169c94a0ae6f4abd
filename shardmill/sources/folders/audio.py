"""A folder of recordings for each class. Each file is one row."""

from __future__ import annotations

from collections.abc import Sequence

from shardmill.media.sound_files import EXTENSIONS, has_signature
from shardmill.sources.base import File
from shardmill.sources.files import read_start
from shardmill.sources.folders.file_rows import FileRowsFormat
from shardmill.spec.sources import AudioSource


class AudioFormat(FileRowsFormat[AudioSource]):
    extensions = (*EXTENSIONS, ".m4a", ".aac", ".wma")
    """The last few cannot be decoded, and so are rejected in plain sight."""
    file_column = "audio"

    def pick(self, named: list[str], in_folders: list[str]) -> list[str]:
        """Chooses the files that are recordings by name or by content."""
        return [
            path
            for path in named + in_folders
            if self.has_extension(path) or has_signature(read_start(path, 32) or b"")
        ]

    def describe(self, files: Sequence[File]) -> str:
        return "The audio format"
