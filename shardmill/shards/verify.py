"""Checks every checksum, count and record of a dataset."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np

from shardmill import messages, storage
from shardmill.codec.data import BadRecord, Integers, Parsed
from shardmill.codec.streams import read_checked_frames, record_error
from shardmill.errors import AGAIN, DataLossError
from shardmill.shards.files import Checksums
from shardmill.shards.lengths import lengths_of, read_lengths
from shardmill.shards.lineage import Lineage
from shardmill.shards.members import read_members
from shardmill.shards.records import RecordParser
from shardmill.shards.seals import mismatch_error
from shardmill.spec import features as spec
from shardmill.versions.locate import Version
from shardmill.versions.manifest import INDEX_DTYPE, INDEXES, MANIFEST, REJECTS, STATISTICS, Shard, fingerprint
from shardmill.versions.sizes import check_shard_sizes
from shardmill.versions.stored_config import read_checked
from shardmill.versions.vocabularies import read_values


def _check_values(name: str, feature: spec.AnyFeature, parsed: Parsed) -> None:
    low, high = feature.stored_range
    values, outside = parsed.values, np.zeros(len(parsed.values), np.bool_)
    with np.errstate(over="ignore"):
        if low is not None:
            outside |= values < low
        if high is not None:
            outside |= values > high
    if outside.any():
        outside &= ~np.isin(values, np.array(feature.range_exceptions, values.dtype))
    if outside.any():
        first = int(outside.argmax())
        record = int(np.searchsorted(np.cumsum(parsed.counts.clip(0)), first, side="right"))
        raise BadRecord(record, f"feature {name!r} holds {values[first]}, which is outside its range.")


def _read_offsets(index: BinaryIO, count: int) -> Integers:
    return np.frombuffer(index.read(count * INDEX_DTYPE.itemsize), INDEX_DTYPE)


def verify_shard(version: Version, shard: Shard) -> None:
    """Checks a shard's records, checksums, index, lengths and lineage. Raises DataLossError for the first fault."""
    path, index_path, features = (version.path(shard.path), version.path(shard.index_path), version.manifest.features)
    check_shard_sizes(version, shard)
    lengths = read_lengths(version.path(shard.lengths_path), shard) or {}
    lengths_agree = True
    parse, records = RecordParser(features), 0
    with storage.open_file(index_path) as index:
        index_agrees = not _read_offsets(index, 1).any()
        for part in read_checked_frames(path):
            try:
                parsed = parse(part.frames.payloads())
                for name, feature in features.items():
                    _check_values(name, feature, parsed[name])
            except BadRecord as bad:
                raise record_error(path, part.first + bad.index, bad.problem) from None
            ends = _read_offsets(index, part.frames.size)
            index_agrees &= np.array_equal(ends, part.frames.ends + part.offset)
            for name, stored_lengths in lengths.items():
                expected = stored_lengths[records : records + part.frames.size]
                lengths_agree &= name in parsed and np.array_equal(
                    expected, lengths_of(part.frames.payloads(), name, version.manifest.features[name])
                )
            records += part.frames.size
    checksums = Checksums()
    with storage.open_file(path) as stored:
        while data := stored.read(1 << 20):
            checksums.update(data)
    for field, value in checksums.describe(shard.path, records):
        if value != getattr(shard, field):
            claim = getattr(shard, field)
            raise DataLossError(f"{messages.path(path)}: `{field}` is {value}, but the manifest says {claim}. {AGAIN}")
    if not index_agrees:
        raise DataLossError(f"{messages.path(index_path)} does not match its shard. {AGAIN}")
    if not lengths_agree:
        raise mismatch_error(version.path(shard.lengths_path))
    read_members(version.path(shard.members_path), shard.xxh3_128)
    if version.manifest.lineage:
        Lineage(version.path(shard.lineage_path), shard).check()


def _missing_lengths(version: Version) -> list[str]:
    """Finds the shards that have lost their lengths. A version may have none at all."""
    present = {entry.path for entry in storage.entries(version.path(INDEXES))}
    paths = [version.path(shard.lengths_path) for split in version.manifest.splits.values() for shard in split.shards]
    missing = [path for path in paths if path not in present]
    return missing if len(missing) < len(paths) else []


def _manifest_problems(version: Version) -> Iterator[str]:
    manifest, place = version.manifest, messages.path(version.path(MANIFEST))
    if manifest.fingerprint != fingerprint(manifest.features, manifest.splits):
        yield f"{place}: the fingerprint does not match the features and shards."
    for name, split in manifest.splits.items():
        if split.records != sum(shard.records for shard in split.shards):
            yield f"{place}: the records of split {name!r} are not the sum of its shards'."
    counts = {name: split.records for name, split in manifest.splits.items()}
    if manifest.rows_read != manifest.rejected + sum(manifest.dropped.values()) + (
        manifest.rows_kept or sum(counts.values())
    ):
        yield f"{place}: `rows_read` is not the records plus the rejected and dropped rows."
    try:
        if {name: split.records for name, split in version.statistics().splits.items()} != counts:
            yield f"{messages.path(version.path(STATISTICS))} does not have the manifest's counts."
    except DataLossError:
        yield f"{messages.path(version.path(STATISTICS))} is missing or damaged."
    listed = {shard.path for split in manifest.splits.values() for shard in split.shards}
    for name in sorted(set(storage.names_in(version.folder)) - listed):
        if ".tfrecord" in name and not name.startswith("."):
            yield f"{messages.path(version.path(name))} is not in the manifest, but a glob would read it."
    try:
        with storage.open_file(version.path(REJECTS)) as file:
            rejects = sum(1 for _ in file)
    except FileNotFoundError:
        rejects = 0
    if rejects != manifest.rejected:
        yield f"{messages.path(version.path(REJECTS))} lists {rejects:,} rows, not {manifest.rejected:,}."


def verify_version(version: Version, on_progress: Callable[[int], None] = lambda records: None) -> list[str]:
    """Checks a version against its manifest. Returns its problems, of which a whole one has none."""
    problems = [f"{problem} {AGAIN}" for problem in _manifest_problems(version)]
    for feature in version.manifest.features.values():
        if feature.vocabulary_options:
            try:
                read_values(version.folder, feature)
            except DataLossError as error:
                problems.append(str(error))
    for name in version.manifest.files:
        try:
            read_checked(version, name)
        except DataLossError as error:
            problems.append(str(error))
    problems += [f"{messages.path(path)} is missing. {AGAIN}" for path in _missing_lengths(version)]
    done = 0
    for split in version.manifest.splits.values():
        for shard in split.shards:
            try:
                verify_shard(version, shard)
            except DataLossError as error:
                problems.append(str(error))
            done += shard.records
            on_progress(done)
    return problems
