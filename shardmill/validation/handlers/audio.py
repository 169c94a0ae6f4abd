"""The handler of recordings."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.codec.data import Array
from shardmill.reasons import MISSING, Reason
from shardmill.spec.features.audio import Audio
from shardmill.validation.files.loading import FileAccess, FileColumn, Found, Loaded
from shardmill.validation.files.sounds import Segment, convert_sound
from shardmill.validation.handlers.files import FileHandler

_NO_RATE = Reason("is samples with no rate", "Give a file's bytes, or (samples, rate).")
_BAD_SEGMENT = Reason("has a segment that is not a start and a later end, in seconds")


class AudioHandler(FileHandler[Audio]):
    _last: tuple[bytes, Found | Reason] | None = None
    """The file that the last cell named, since the segments of one recording mostly follow each other."""

    def _find(self, cell: bytes, access: FileAccess) -> Found | Reason:
        if self._last is None or self._last[0] != cell:
            self._last = None  # One recording in memory at a time.
            found = access.find(cell, self.feature)
            self._last = cell, found if isinstance(found, Reason) else (*found[:2], functools.cache(found[2]))
        return self._last[1]

    def _segment(self, columns: Sequence[pa.Array], row: int) -> Segment | None:
        """Raises ValueError or TypeError."""
        if not self.feature.segment:
            return None
        start, end = (float(column[row].as_py()) for column in columns[1:])
        end += start if self.feature.segment[1].startswith("+") else 0
        if not 0 <= start < end < math.inf:
            raise ValueError
        return start, end

    def load(self, columns: Sequence[pa.Array], row: int, access: FileAccess) -> Loaded:
        cell = columns[0][row].as_py()
        if isinstance(cell, list):
            if cell[1:]:
                return Loaded(fault=_NO_RATE)
            cell = cell[0] if cell else None
        data = cell if cell is None or isinstance(cell, bytes) else str(cell).encode()
        if not data or data.isspace():
            return Loaded(fault=None if self.feature.optional else MISSING)
        try:
            segment = self._segment(columns, row)
        except (ValueError, TypeError):
            return Loaded(fault=_BAD_SEGMENT)
        found = ("", xxhash.xxh3_128_digest(data), lambda: data) if b"\0" in data else self._find(data, access)
        if isinstance(found, Reason):
            return Loaded(fault=found)
        digest = xxhash.xxh3_128_digest(found[1] + struct.pack("<2d", *segment)) if segment else found[1]
        return access.converted(
            self.name, digest, found[2], lambda file: convert_sound(file, digest, segment, self.feature, access.limits)
        )

    def measured(self, files: FileColumn, wanted: str) -> Array:
        """The length is the stored one, and the rate and the channels are the source's."""
        samples, _, rates = files.shapes.T
        own = {"seconds": samples / np.maximum(rates, 1), "samples": samples} | dict(
            zip(("rate", "channels"), files.source_sizes.T, strict=True)
        )
        return np.ascontiguousarray(own[wanted])
