"""Finds the held-out records that are copies of training records.

Equal features are encoded as equal bytes, so records are compared by a 64-bit hash of their frames, and never parsed.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardmill import codec, messages, storage
from shardmill.codec.data import Column, Hashes, Kind, Spans
from shardmill.codec.streams import read_frames
from shardmill.errors import AGAIN, DataLossError
from shardmill.inspection.subject import Subject

TRAIN = "train"


class Budget(NamedTuple):
    """The most that is read of `train`, and again of the other splits together."""

    records: int
    """Each of those in `train` takes 8 bytes of memory."""
    bytes: int
    """They are counted after decompression."""

    def divided_by(self, parts: int) -> Budget:
        return Budget(max(self.records // parts, 1), max(self.bytes // parts, 1))


QUICK = Budget(records=1_000_000, bytes=64_000_000)
THOROUGH = Budget(records=20_000_000, bytes=4_000_000_000)

_BUCKET_SLOWDOWN = 16


class Overlap(NamedTuple):
    """How many records of one held-out split are also in `train`."""

    split: str
    copies: int
    compared: int
    """How many of the split's first records were looked for."""
    compared_in_train: int
    """How many of the first records of `train` they were looked for among."""
    is_exact: bool
    """Whether both splits were read whole. If not, there may be more copies."""


def _hash_frames(frames: Spans) -> Hashes:
    """Hashes frames that lie end to end."""
    offsets = np.append(frames.starts, frames.ends[-1])
    column = Column(b"", Kind.BYTES, np.frombuffer(frames.data, np.uint8), offsets)
    return codec.hash_rows([column], frames.size, 0)


def _first_hashes(subject: Subject, split: str, budget: Budget) -> Iterator[Hashes]:
    """Yields the hashes of a split's records in parts, until the budget is spent. There is at least one record."""
    records_left, bytes_left = min(budget.records, subject.splits[split].records), budget.bytes
    for file in subject.files[split]:
        for part in read_frames(file.path, subject.compression):
            frames = part.frames.select(slice(records_left))
            yield _hash_frames(frames)
            records_left -= frames.size
            bytes_left -= int(frames.ends[-1] - frames.starts[0])
            if records_left <= 0 or bytes_left <= 0:
                return
    raise DataLossError(f"{messages.path(subject.place)} lacks some records of {split}. {AGAIN}")


def _sorted_training_hashes(subject: Subject, budget: Budget) -> Hashes:
    hashes, filled = np.empty(min(budget.records, subject.splits[TRAIN].records), np.uint64), 0
    for part in _first_hashes(subject, TRAIN, budget):
        hashes[filled : filled + len(part)] = part
        filled += len(part)
    hashes[:filled].sort()
    return hashes[:filled]


def _copies_in(subject: Subject, split: str, training: Hashes, budget: Budget) -> Overlap:
    copies = compared = 0
    for part in _first_hashes(subject, split, budget):
        wanted = np.sort(part)  # Searches in order find what they need in the processor's cache.
        nearest = training.take(np.searchsorted(training, wanted), mode="clip")
        copies += int(np.count_nonzero(nearest == wanted))
        compared += len(wanted)
    is_exact = (compared, len(training)) == (subject.splits[split].records, subject.splits[TRAIN].records)
    return Overlap(split, copies, compared, len(training), is_exact)


def find_copies(subject: Subject, budget: Budget) -> list[Overlap]:
    """Counts the copies in each split but `train`, reading no more than a budget, or a part of it in a bucket.

    Raises DataLossError or OSError for a shard that cannot be read.
    """
    held_out = [split for split in subject.filled if split != TRAIN]
    if TRAIN not in subject.filled or not held_out:
        return []
    if storage.is_url(subject.place):
        budget = budget.divided_by(_BUCKET_SLOWDOWN)
    training = _sorted_training_hashes(subject, budget)
    return [_copies_in(subject, split, training, budget.divided_by(len(held_out))) for split in held_out]
