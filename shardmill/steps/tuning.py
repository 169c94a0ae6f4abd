"""Sizes that decide a build's speed and memory, and never its output."""

from __future__ import annotations

from dataclasses import dataclass

from shardmill.sources.base import ChunkSize
from shardmill.spec.choosing.dependencies import framed
from shardmill.spec.features import Features

_WIDE = 2000
_LISTED_VALUES, _LIKELY_FRAME = 50, 400
"""A chunk has fewer rows if frames add more values than the first to each. The second is a guess where none is set."""


@dataclass(frozen=True)
class Tuning:
    chunk_bytes: int = 6 << 20
    wide_chunk_bytes: int = 18 << 20
    """The bytes of a chunk where there are thousands of features, since each has a fixed cost in each chunk."""
    chunk_rows: int = 1 << 16
    image_chunk_rows: int = 128
    """The rows of a chunk where each names a file, which is far more work than the row's bytes suggest."""
    file_bytes: int = 32 << 20
    """The bytes of images and other files that are validated at once."""
    join_bytes: int = 32 << 20
    """The bytes of small runs that are joined into one."""
    merge_bytes: int = 16 << 20
    """The bytes of records that are sorted at once."""
    piece_bytes: int = 32 << 10
    """A run whose pieces would be smaller than this is first joined with others."""
    groups: int = 512
    """The most groups that a split's shards are written in, and so the most pieces of one run."""

    def chunk_size(self, features: Features) -> ChunkSize:
        reads_files = any(feature.reads_files for feature in features.values())
        most_bytes = max(self.chunk_bytes, self.wide_chunk_bytes if len(features) > _WIDE else 0)
        listed = sum(
            frame.most_rows or _LIKELY_FRAME for name, frame in framed(features).items() if features[name].dimensions
        )
        rows = self.image_chunk_rows if reads_files else self.chunk_rows
        return ChunkSize(most_bytes, min(rows, max(rows * _LISTED_VALUES // max(listed, 1), 1)))


CLUSTER = Tuning(
    chunk_bytes=64 << 20, chunk_rows=1 << 20, image_chunk_rows=512, file_bytes=64 << 20, join_bytes=64 << 20
)
