"""A folder of images for each class. Each file is one row."""

from __future__ import annotations

from collections.abc import Sequence

from shardmill.media import images
from shardmill.sources.base import File
from shardmill.sources.files import read_start
from shardmill.sources.folders.file_rows import FileRowsFormat
from shardmill.spec.sources import ImagesSource


def _holds_an_image(path: str) -> bool:
    return images.has_signature(read_start(path, 32) or b"")


class ImagesFormat(FileRowsFormat[ImagesSource]):
    extensions = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".heic", ".avif")

    file_column = "image"

    def pick(self, named: list[str], in_folders: list[str]) -> list[str]:
        """Chooses the files that are images by name or by content. A misnamed one is then rejected in plain sight."""
        return [path for path in named + in_folders if self.has_extension(path) or _holds_an_image(path)]

    def describe(self, files: Sequence[File]) -> str:
        return "The images format"
