"""Checksums of whole files."""

from __future__ import annotations

import xxhash

from shardmill import storage


def checksum_of(path: str) -> int:
    """Hashes a file's stored bytes with XXH3-128."""
    digest = xxhash.xxh3_128()
    with storage.open_file(path) as file:
        while data := file.read(1 << 20):
            digest.update(data)
    return digest.intdigest()
