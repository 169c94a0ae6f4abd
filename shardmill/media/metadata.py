"""Takes out of image files the metadata that would keep Pillow from their pixels."""

from __future__ import annotations

import struct
import zlib

from PIL import PngImagePlugin

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_METADATA = (b"iCCP", b"tEXt", b"zTXt", b"iTXt")
_JPEG_METADATA = (0xE1, 0xE2, 0xED)
"""The markers of EXIF and XMP, of profiles and previews, and of Photoshop's records."""
_START_OF_SCAN = 0xDA


def _unpacked_size(kind: bytes, body: bytes) -> int | None:
    """Measures the content of a PNG's chunk. Returns None if it is compressed, and too large for Pillow to unpack."""
    after_keyword = body.partition(b"\0")[2]
    if kind == b"tEXt" or (kind == b"iTXt" and after_keyword.startswith(b"\0")):
        return len(body)
    packed = after_keyword[2:].split(b"\0", 2)[-1] if kind == b"iTXt" else after_keyword[1:]
    inflater = zlib.decompressobj()
    try:
        size = len(inflater.decompress(packed, PngImagePlugin.MAX_TEXT_CHUNK))
    except zlib.error:  # Pillow passes over it.
        return 0
    return None if inflater.unconsumed_tail else size


def without_large_chunks(data: bytes) -> bytes:
    """Drops the profiles and text of a PNG that are beyond Pillow's limits. Any other file comes back as it is."""
    if not data.startswith(_PNG_SIGNATURE):
        return data
    kept, kept_from = [], 0
    at, room = len(_PNG_SIGNATURE), PngImagePlugin.MAX_TEXT_MEMORY
    while at + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        end = at + length + 12
        if kind == b"IEND":
            break
        if kind in _PNG_METADATA:
            size = _unpacked_size(kind, data[at + 8 : end - 4])
            if size is None or size > room:
                kept.append(data[kept_from:at])
                kept_from = end
            else:
                room -= size
        at = end
    return b"".join([*kept, data[kept_from:]]) if kept else data


def split_jpeg(data: bytes) -> tuple[bytes, bytes | None]:
    """Parts a JPEG into a file with no metadata, and its EXIF block if it has one."""
    kept, exif, at = [data[:2]], None, 2
    while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] != _START_OF_SCAN:
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        if data[at + 1] not in _JPEG_METADATA:
            kept.append(data[at:end])
        elif data.startswith(b"Exif\0\0", at + 4):
            exif = exif or data[at + 4 : end]
        at = end
    return b"".join([*kept, data[at:]]), exif
