"""MinHash sketches, from which the Jaccard similarity of two texts' shingles is estimated.

In each round, every shingle lands in one of 256 bins, and a bin keeps the least that reached it in the earliest round.
A text is done once no bin is empty. So the cost is a few hashes for each shingle, and not one for each bin. This is the
method of "Fast Similarity Sketching", by Dahlgaard, Knudsen and Thorup.
"""

from __future__ import annotations

import numpy as np

from shardmill import codec
from shardmill.codec.data import Array, Column, Hashes, Kind
from shardmill.steps.words.shingles import Shingles

BINS, BANDS = 256, 16
SKETCH = np.dtype(("<u8", BINS // 16))
"""Four bits of each bin."""
_EMPTY = np.uint64(2**64 - 1)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def min_hashes(shingles: Shingles, count: int) -> Hashes:
    """Gives a matrix of [texts, BINS]. That of a text with no shingles stays empty."""
    bins, (hashes, texts) = np.full((count, BINS), _EMPTY), shingles
    waiting, firsts = np.flatnonzero(np.bincount(texts, minlength=count)), texts * BINS
    for turn in range(2 * BINS):
        hashes = (hashes ^ hashes >> np.uint64(31)) * _MULTIPLIERS[turn % 2] + np.uint64(1)
        places = (hashes >> np.uint64(56)).view(np.int64) if turn < BINS else turn - BINS
        np.minimum.at(
            bins.reshape(-1), firsts + places, (hashes << np.uint64(8) >> np.uint64(24)) | np.uint64(turn << 40)
        )
        if turn < 8 or turn % 8 == 0:
            is_open = bins[waiting].max(axis=1, initial=0) == _EMPTY
            if not is_open.any():
                break
            if not is_open.all():
                waiting = waiting[is_open]
                going_on = np.isin(texts, waiting, kind="table")
                hashes, texts, firsts = hashes[going_on], texts[going_on], firsts[going_on]
    return bins


def band_hashes(bins: Hashes, threshold: float) -> Hashes:
    """Gives a matrix of [texts, BANDS]. Texts that are 0.1 above the threshold share a band 998 times in 1,000."""
    similar = min(threshold + 0.1, 0.95)
    width = max(size for size in range(1, BINS // BANDS + 1) if (1 - similar**size) ** BANDS <= 0.002)
    values = np.ascontiguousarray(bins.reshape(-1, BINS // BANDS)[:, :width]).view(np.int64)
    bands = Column(b"", Kind.INT64, values.reshape(-1), None, np.arange(len(values) + 1) * width)
    hashes = codec.hash_rows([bands], len(values), 0).reshape(-1, BANDS)
    hashes += np.arange(BANDS, dtype=np.uint64)
    return hashes


def sketches_of(bins: Hashes) -> Array:
    low = bins.astype(np.uint8) & 15
    return np.ascontiguousarray(low[:, ::2] | low[:, 1::2] << 4).view("<u8")


def similarity(one: Array, other: Array) -> Array:
    """Estimates that of each pair of sketches. One in 16 of the bins that differ agree in their four bits by chance."""
    unequal: Array = one ^ other
    unequal |= unequal >> np.uint64(1)
    unequal |= unequal >> np.uint64(2)
    return 1 - np.bitwise_count(unequal & np.uint64(0x1111111111111111)).sum(axis=1) / BINS * 16 / 15
